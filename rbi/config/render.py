"""A config as commented TOML, which `--config` reads back."""

import itertools
from typing import Any

import tomlkit

from rbi.config.config import Config, all_keys


def to_toml(config: Config) -> str:
    """Return the config as TOML, with each key's help as a comment above it."""
    keys, values = all_keys(config.algorithm), config.values()
    lines = [
        f"# {ascii(config.algorithm)[1:-1]} on {ascii(config.game)[1:-1]}",
        "",
        "# The preset, which supplies every value that is not given.",
        tomlkit.dumps({"preset": config.preset}).strip(),
    ]
    # In TOML, the keys outside any table must come first, and no table may come twice.
    sections = ["", *(key.rpartition(".")[0] for key in keys)]
    ordered = sorted(keys, key=lambda key: sections.index(key.rpartition(".")[0]))
    for section, members in itertools.groupby(ordered, lambda key: key.rpartition(".")[0]):
        for position, key in enumerate(members):
            if section and position == 0:
                summary = keys[key].section_description.partition("\n")[0]
                lines += ["", f"[{section}]  # {summary}"]
            lines += [f"# {line}" for line in keys[key].description.splitlines()]
            lines.append(f"{key.rpartition('.')[2]} = {_inline(values[key])}")
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    """Return a value as TOML on one line. Within an array, tomlkit writes tables inline too."""
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]
