import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from helpers import PROGRAM, invoke_cli, make_portrait, read_dataset


def list_stale_artifacts():
    files = invoke_cli("info --json").json["files"]
    return [artifact_type for artifact_type, file in files.items() if file["out_of_date"]]


def test_incremental_run_processes_only_added_images_and_equals_full_run(pipeline_copy):
    for index in range(5):
        make_portrait(index).save(f"images/portrait-0000{index}0b.png")
    assert "was added; run `agecli align`" in invoke_cli("train", status=1).err
    assert invoke_cli("align --json").json["processed"] == 5
    assert invoke_cli("features bif --json").json["processed"] == 5
    invoke_cli("--workdir full align")
    invoke_cli("--workdir full features bif")
    for file, name in (("faces", "images"), ("faces", "landmarks"), ("features", "features")):
        expected = read_dataset(f"full/{file}.h5", name)
        assert np.array_equal(read_dataset(f"artifacts/{file}.h5", name), expected)


def test_changed_label_skips_detection_and_makes_later_artifacts_stale(pipeline_copy):
    table = Path("images/labels.csv")
    table.write_text(table.read_text().replace("portrait-000000.jpg,", "portrait-000000.jpg,0.", 1))
    assert "labels.csv changed" in invoke_cli("train", status=1).err
    assert invoke_cli("align --json").json["processed"] == 0
    assert list_stale_artifacts() == ["features", "reduced", "normalized", "model", "evaluation"]
    assert "Running `features bif`" in invoke_cli("train").err
    assert read_dataset("artifacts/normalized.h5", "age")[0] < 1


def test_image_content_makes_artifacts_stale_and_modification_time_does_not(pipeline_copy):
    os.utime("images/portrait-000003.jpg", (1, 1))
    assert list_stale_artifacts() == []
    make_portrait().save("images/portrait-000003.jpg")
    assert "portrait-000003.jpg changed" in invoke_cli("evaluate", status=1).err


def test_changed_setting_makes_later_artifacts_stale(pipeline_copy):
    invoke_cli("reduce --dims 20")
    assert list_stale_artifacts() == ["normalized", "model"]


def test_work_directory_and_model_are_relocatable(pipeline_copy, tmp_path):
    command = "predict images/portrait-000000.jpg --json --model"
    expected_age = invoke_cli(command, "artifacts/model.h5").json["age"]
    new_root = shutil.move("artifacts", tmp_path / "a" / "b")
    assert "out of date" not in invoke_cli("info", new_root).out
    model_path = shutil.copy(Path(new_root) / "model.h5", tmp_path / "m.h5")
    assert invoke_cli(command, model_path).json["age"] == expected_age
    assert not any(text in model_path.read_bytes() for text in (b"portrait-", b"s0-p", b"images"))


def test_concurrent_commands_are_serialized(pipeline_copy):
    processes = [
        subprocess.Popen([*PROGRAM, *command.split()], stderr=subprocess.DEVNULL)
        for command in ("features bif --pool max", "train -R 9", "align")
    ]
    assert [process.wait(timeout=300) for process in processes] == [0, 0, 0]
    assert invoke_cli("train --json").json["held_out_mae"] < 12
