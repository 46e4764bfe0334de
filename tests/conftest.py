import shlex
import shutil
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import relay_qext as qext
from relay_qext.driver.cli import main
from tests.support import tiny_models

# Every run tries the same examples. Each may compile a model, so there are few of them and no deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def chain_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("chain") / "chain.tflite"
    path.write_bytes(tiny_models.chain())
    return path


@pytest.fixture(scope="session")
def chain_model(chain_path):
    return qext.compile(chain_path)


@pytest.fixture(scope="session")
def chain_archive(chain_path, chain_model):
    path = chain_path.with_suffix(".tar")
    chain_model.save(path)
    return path


@pytest.fixture(scope="session")
def pair_model():
    return qext.compile(tiny_models.pair())


@pytest.fixture
def tvmc(tmp_path, monkeypatch, capfd, chain_path, chain_archive):
    """Runs a command line in a folder that holds chain.tflite, chain.tar and x.npz."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(chain_path, ".")
    shutil.copy(chain_archive, ".")
    np.savez("x.npz", **{tiny_models.CHAIN_INPUT: tiny_models.noise()})

    def run_command(line):
        capfd.readouterr()
        status = main(shlex.split(line))
        return SimpleNamespace(status=status, **capfd.readouterr()._asdict())

    return run_command


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """No test sees the user's compile cache, or another test's. The folder is made on first use."""
    home = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "relay_qext"
