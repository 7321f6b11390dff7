import pytest
import torch

from tests.support.commands import Shell

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def private_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("RBI_BASE_DIR", str(tmp_path / "base"))
    monkeypatch.setenv("RBI_STORE_DIR", str(tmp_path / "shm"))


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell
