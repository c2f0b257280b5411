"""The plug-in package of `docs/development.md` works exactly as printed there."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, read_code_blocks, read_dataset, run_cli_subprocess


@pytest.fixture
def plugin_environment(tmp_path):
    """The environment variables of a process in which the package is installed."""
    blocks = {
        block.language: block.source
        for block in read_code_blocks(REPOSITORY_ROOT / "docs/development.md")
    }
    project = tomllib.loads(blocks["toml"])["project"]
    metadata_directory = tmp_path / "site" / f"{project['name']}-{project['version']}.dist-info"
    metadata_directory.mkdir(parents=True)
    (tmp_path / "site" / f"{project['name']}.py").write_text(blocks["python"])
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\n")
    (metadata_directory / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in project["entry-points"].items()
        )
    )
    search_path = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}


def test_plugin_adds_method_and_extractor(pipeline_copy, plugin_environment):
    def run_with_plugin(command):
        return run_cli_subprocess(command, env=plugin_environment)

    assert "pixels" in run_with_plugin("features --help").out
    assert run_with_plugin("features pixels --json").json["columns"] == 18 * 18
    expected = read_dataset("artifacts/faces.h5", "images")[:, ::8, ::8].mean(3).reshape(120, -1)
    np.testing.assert_allclose(read_dataset("artifacts/features.h5", "features"), expected, 1e-6)

    scores = run_with_plugin("compare --methods sce-ldl,ridge --reduce pca --folds 3 --json").json[
        "methods"
    ]
    assert scores["ridge"]["mae"] < scores["ridge"]["median_mae"]
    assert "Ridge" in Path("artifacts/compare/table.tex").read_text()

    run_with_plugin("train --method ridge --reduce pca")
    command = "predict images/portrait-000000.jpg --model artifacts/model.h5 --json"
    assert 0 <= run_with_plugin(command).json["age"] <= 100
    assert "install the plug-in" in run_cli_subprocess(command, status=1).err
