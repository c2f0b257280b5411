from pathlib import Path

import pytest
from helpers import (
    import_rows,
    invoke_cli,
    make_age_features,
    make_portrait,
    read_artifact_files,
    read_config,
)


@pytest.mark.parametrize(
    ("name_format", "options", "message"),
    [
        ("{index}.png", "", "--labels"),
        ("{index}_2{index}.png", r"--pattern '_(?P<age>\d+)\.png'", "too few"),
    ],
)
def test_run_without_usable_labels_replaces_nothing(pipeline_copy, name_format, options, message):
    before = read_artifact_files()
    Path("other").mkdir()
    for index in range(4):
        make_portrait(index).save(Path("other", name_format.format(index=index)))
    assert message in invoke_cli(f"run other {options}", status=1).err
    assert read_artifact_files() == before
    assert invoke_cli("align other --json").json["processed"] == 0  # the detections were kept


def test_run_without_faces_replaces_nothing(pipeline_copy):
    before = read_artifact_files()
    Path("other").mkdir()
    Path("other/a.jpg").write_text("not an image")
    assert "nothing was changed" in invoke_cli("run other", status=1).err
    assert read_artifact_files() == before


def test_run_uses_imported_features_until_images_are_named(pipeline_copy):
    import_rows(*make_age_features(90))
    assert invoke_cli("run --folds 2 -R 8 --json").json["n"] == 90
    assert invoke_cli("run images --folds 2 -R 8 --json").json["n"] == 120
    assert read_config("artifacts/model.h5")["extractor"] == "bif"
