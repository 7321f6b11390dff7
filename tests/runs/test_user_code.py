"""Which code counts as a run's own, and which edits change its digest."""

import functools
import importlib
import linecache
import subprocess
import sys
from importlib import metadata

import gymnasium
import pytest

from rbi.runs.provenance import repositories_of
from rbi.runs.user_code.collect import collect_code
from rbi.runs.user_code.digest import source_digest
from rbi.runtime.launch.objects import reference_to
from tests.support.commands import ENVS

SOURCE = """
class Mine:
    scale: float = 2.0

    def loss(self, x):
        return {**x, "a": -x[1:]}

    def reset(self):
        pass

if __name__ == "__main__":
    def make():
        return 1
    train(seed=0)
"""


@pytest.fixture(autouse=True)
def private_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__spec__")):
            del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    importlib.invalidate_caches()


@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("class Mine:", 'class Mine:  # Mine.\n    """A docstring."""', False),
        ("2.0", '2.00\n    """The help of a setting."""', False),
        ('{**x, "a": -x[1:]}', "({\n**x,\n'a': (-x[1 :]),\n})", False),
        ("pass", '"""Do nothing."""', False),
        ("seed=0", "seed=1", False),
        ("-x", "+x", True),
        ("[1:]", "[:1]", True),
        ("2.0", "2", True),
        ('"a"', '"b"', True),
        ("return 1", "return 2", True),
        ("    def reset(self):\n    ", "def reset(self):\n", True),
    ],
)
def test_only_an_edit_of_the_code_changes_the_digest(old, new, counts):
    assert old in SOURCE
    edited = SOURCE.replace(old, new)
    compile(edited, "edited", "exec")
    assert (source_digest(edited.encode()) != source_digest(SOURCE.encode())) == counts


def test_the_digest_is_the_same_in_every_release_and_version_of_python():
    assert source_digest(SOURCE.encode()) == "a6f3981f767a"


def test_imports_are_followed_through_the_users_files_and_no_further(tmp_path):
    lazy = "def later():\n    import lazy, missing, broken\n"
    files = {
        "mine.py": f"import json, numpy, rbi, tomlkit\nfrom parts.base import Base\n{lazy}",
        "parts/__init__.py": "",
        "parts/base.py": "from . import helper\nclass Base: ...",
        "parts/helper.py": "import parts.base",
        "lazy.py": "raise SystemExit('imported')\nregister('A-v0', entry_point='loose.env:A')",
        "loose/env.py": "A = 1",
        "broken.py": "print 1",
    }
    write(tmp_path / "project", files | {"unused.py": "", "parts/unused.py": ""})
    code, sources = collect_code([f"{tmp_path}/project/mine.py:Base", "CartPole-v1", "pong"])
    assert sources == {name: text.encode() for name, text in files.items()}
    assert (code.packages, code.imported) == ({}, {"tomlkit": metadata.version("tomlkit")})


def test_a_module_is_copied_unless_it_is_installed(tmp_path):
    write(tmp_path, {"lab/__init__.py": "", "lab/envs.py": "Env = 1"})
    code, sources = collect_code(["lab.envs:Env", "tomlkit:dumps"])
    assert (set(sources), list(code.packages)) == ({"__init__.py", "envs.py"}, ["tomlkit"])
    assert code.digest != collect_code(["lab.envs:Env"]).code.digest
    assert collect_code(["CartPole-v1", "gymnasium.wrappers:TimeLimit"]) is None


def test_files_are_told_by_their_code_and_not_by_their_paths(tmp_path):
    write(tmp_path, {"a/x.py": "X = 1", "b/x.py": "X = 2", "moved/y.py": "X = 1  # Moved."})
    a, b, moved = (f"{tmp_path}/{name}.py:X" for name in ("a/x", "b/x", "moved/y"))
    both = collect_code([a, b])
    assert both.sources == {"a/x.py": b"X = 1", "b/x.py": b"X = 2"}
    assert collect_code([b, moved]).code.digest == both.code.digest
    assert collect_code([a]).code.differences(collect_code([b]).code) == ["x.py"]


NOTEBOOK = """
import gymnasium
SIGN, seed, unused, history = 1, 0, 0, []

def bonus(scale=2):
    return SIGN * scale

class Base(gymnasium.Env):
    length = 5

    @property
    def reward(self):
        history.append(seed)
        return bonus()

class Env(Base):
    def __init__(self, size=0):
        self.size = size

other, make = lambda: 7, lambda: Env(3)
"""


def in_notebook(text, expression, keeps_source=True):
    """Run a cell as IPython does, and return the code of the object that `expression` gives."""
    name, namespace = f"<cell-{hash((text, keeps_source))}>", {"__name__": "__main__"}
    if keeps_source:
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace)
    return collect_code([reference_to(eval(expression, namespace))])


@pytest.mark.parametrize("keeps_source", [True, False])
@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("1, 0, 0, []", "1, 1, 1, [1]", False),
        ("lambda: 7", "lambda: 8", False),
        ("    return SIGN * scale", '    """The bonus."""\n\n    return (SIGN * scale)', False),
        ("1, 0, 0, []", "-1, 0, 0, []", True),
        ("SIGN * scale", "SIGN / scale", True),
        ("scale=2", "scale=3", True),
        ("length = 5", "length = 6", True),
        ("Env(3)", "Env(4)", True),
    ],
)
def test_an_object_from_a_notebook_counts_with_what_it_reaches(old, new, counts, keeps_source):
    before, after = (
        in_notebook(text, "make", keeps_source).code.digest
        for text in (NOTEBOOK, NOTEBOOK.replace(old, new))
    )
    assert (before != after) == counts


def test_an_instance_is_recorded_by_the_source_of_its_classes():
    wrapped = "gymnasium.wrappers.TimeLimit(Env({}), 5)"
    code, sources = in_notebook(NOTEBOOK, wrapped.format(1))
    assert b"return SIGN * scale" in sources["given-objects.txt"]
    assert code.digest == in_notebook(NOTEBOOK, wrapped.format(2)).code.digest


def test_a_registered_id_leads_to_its_file(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "tests.support.envs:Countdown")
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    for name in ("Mine-v0", reference_to(functools.partial(gymnasium.make, "Mine-v0"))):
        assert str(ENVS) in [file.origin for file in collect_code([name]).code.files]


def test_the_commit_and_the_state_of_the_users_repository_are_described(tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *author, *arguments], text=True).strip()

    def state(name="src/mine.py"):
        (found,) = repositories_of([tmp_path / name])
        return found.path, found.commit, found.dirty

    write(tmp_path, {"src/mine.py": "", "notes.md": "", "untracked.py": ""})
    git("init", "-q")
    assert state() == (str(tmp_path), None, True)
    git("add", "src", "notes.md")
    git("commit", "-q", "--no-gpg-sign", "-m", "Start")
    assert state() == state(".") == (str(tmp_path), git("rev-parse", "HEAD"), False)
    assert state("untracked.py")[2]
    write(tmp_path, {"notes.md": "Edited."})
    assert state()[2]
