"""The parts of the docs that are derived from the source, or that must agree with it."""

import re
import runpy

from rbi.algorithms.registry import ALL_NAMES
from rbi.aliases import RENAMED_KEYS
from rbi.config.config import all_keys
from tests.support.commands import CHECKOUT

REFERENCE = CHECKOUT / "docs/reference"


def test_the_generated_reference_is_up_to_date():
    pages = runpy.run_path(str(CHECKOUT / "scripts/generate_reference.py"))["pages"]()
    assert len(pages) == 4
    for path, text in pages.items():
        assert path.read_text() == text, "Run `python scripts/generate_reference.py`."


def test_the_config_reference_has_every_key_and_repeats_no_row():
    rows = re.findall(r"^\| `(\S+)` (.*)", (REFERENCE / "config.md").read_text(), re.MULTILINE)
    assert {key for key, _ in rows} == {key for name in ALL_NAMES for key in all_keys(name)}
    assert len(rows) == len(set(rows))


def test_every_attribute_of_the_api_for_algorithms_is_explained():
    assert "|  |" not in (REFERENCE / "algorithm-api.md").read_text()


def test_the_table_of_aliases_has_every_renamed_key():
    text = (REFERENCE / "stability.md").read_text()
    for former, current in RENAMED_KEYS.items():
        assert f"| `{current}` | `{former}` |" in text


def test_the_links_of_the_pages_outside_the_site_lead_to_files():
    for page in ("README.md", "CONTRIBUTING.md"):
        links = re.findall(r"\]\((?!https:)([^)#]+)", (CHECKOUT / page).read_text())
        assert links
        assert [link for link in links if not (CHECKOUT / link).exists()] == []
