"""A config as commented TOML, which `--config` reads back."""

import itertools
from typing import Any

import tomlkit

from rbi.config.config import Config, all_keys


def to_toml(config: Config) -> str:
    keys, values = all_keys(config.algorithm), config.values()
    lines = [
        f"# {ascii(config.algorithm)[1:-1]} on {ascii(config.game)[1:-1]}",
        "",
        "# Supplies every value that is not given.",
        tomlkit.dumps({"preset": config.preset}).strip(),
    ]
    # TOML wants the keys outside any table first.
    ordered = sorted(keys, key=lambda key: "." in key)
    for section, members in itertools.groupby(ordered, lambda key: key.rpartition(".")[0]):
        for position, key in enumerate(members):
            if section and position == 0:
                lines += ["", f"[{section}]  # {keys[key].section_description}"]
            lines += [f"# {line}" for line in keys[key].description.splitlines()]
            lines.append(f"{key.rpartition('.')[2]} = {_inline(values[key])}")
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    """On one line: within an array, tomlkit writes tables inline too."""
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]
