import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support.commands import Shell

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A GPU would change the default device and preset.
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("RBI_BASE_DIR", str(tmp_path / "base"))
    monkeypatch.setenv("RBI_STORE_DIR", str(tmp_path / "shm"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts rbi in processes of its own is always slow."""
    for item in items:
        if "shell" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
