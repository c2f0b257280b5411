import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, read_config, read_dataset

from agecli.store.model import open_model


def test_adapted_model_is_stored_and_leaves_other_files_alone(pipeline_copy):
    invoke_cli("train --epochs 2")
    features = Path("artifacts/features.h5").read_bytes()
    summary = invoke_cli("train --from bundled --json").json
    adapted, bundled = open_model("artifacts/model.h5")[0], open_model("bundled")[0]
    assert summary["held_out_mae"] < summary["bundled_mae"]
    assert adapted.age_range == bundled.age_range and adapted.is_synthetic

    ages = read_dataset("artifacts/faces.h5", "age")
    inputs = bundled.extractor.extract(read_dataset("artifacts/faces.h5", "images"))
    before, after = (np.abs(m.predict(inputs, 0.9).ages - ages).mean() for m in (bundled, adapted))
    assert before == pytest.approx(summary["bundled_mae"], abs=0.01) and after < before
    assert Path("artifacts/features.h5").read_bytes() == features
    assert "out of date" not in invoke_cli("info artifacts/model.h5").out

    invoke_cli("train")
    config = read_config("artifacts/model.h5")
    assert [config[name] for name in ("extractor", "reduce", "epochs")] == ["bif", "mfa", 2]


def test_stored_cnn_features_give_the_same_adaptation(pipeline_copy):
    expected = invoke_cli("train --from bundled --json").json
    invoke_cli("features cnn")
    assert invoke_cli("train --from bundled --json").json == expected


def test_settings_and_a_single_subject_are_rejected(pipeline_copy):
    assert "got --epochs" in invoke_cli("train --from bundled --epochs 3", status=2).err
    Path("one").mkdir()
    for age, path in enumerate(sorted(Path("images").glob("*.jpg"))[:12], 10):
        shutil.copy(path, f"one/001A{age}.jpg")
    invoke_cli("align one --workdir single")
    assert (
        "at least 2 subjects" in invoke_cli("train --from bundled --workdir single", status=1).err
    )
