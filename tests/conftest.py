import os
import shutil
from pathlib import Path

import pytest
from helpers import SHARED, invoke_cli
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def offline_environment(tmp_path_factory):
    """Isolate tests from the network and the user's caches; the default detector is the cascade."""
    os.environ["AGECLI_MODELS"] = str(tmp_path_factory.mktemp("no-models"))
    os.environ["HF_HUB_CACHE"] = str(tmp_path_factory.mktemp("hub-cache"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real faces in ../shared/data")
    return SHARED / "data"


@pytest.fixture
def yunet(monkeypatch):
    if not (SHARED / "models").is_dir():
        pytest.skip("needs YuNet's weights in ../shared/models")
    monkeypatch.setenv("AGECLI_MODELS", str(SHARED / "models"))
    return SHARED / "models"


@pytest.fixture(params=["cascade", "yunet"])
def detector(request):
    if request.param == "yunet":
        request.getfixturevalue("yunet")
    return request.param


@pytest.fixture(scope="session")
def completed_pipeline(tmp_path_factory, offline_environment) -> Path:
    """120 synthetic faces in images/, and the artifacts of the four commands. Read-only."""
    root = tmp_path_factory.mktemp("completed-pipeline")
    for command in ("sample -n 120", "align", "features bif", "train", "evaluate --folds 3"):
        invoke_cli(command, cwd=root)
    return root


@pytest.fixture
def pipeline_copy(completed_pipeline, tmp_path, monkeypatch) -> Path:
    """A copy of `completed_pipeline`, as the current directory."""
    root = shutil.copytree(completed_pipeline, tmp_path / "project")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def empty_directory(tmp_path, monkeypatch) -> Path:
    monkeypatch.chdir(tmp_path)
    return tmp_path
