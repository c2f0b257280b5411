import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
from helpers import invoke_cli, make_portrait, run_cli_subprocess
from PIL import Image

import agecli

ASTRONAUT = skimage.data.astronaut()


def test_works_with_nothing_but_an_image(empty_directory):
    Image.fromarray(ASTRONAUT).save("a.png")
    run = run_cli_subprocess("predict a.png --json --over 18 --distribution")
    (face,) = run.lines
    assert "bundled" in run.err and os.listdir() == ["a.png"]
    assert 20 < face["age"] < 50 and face["low"] < face["age"] < face["high"]
    assert face["p_over"] > 0.8
    assert sum(face["distribution"].values()) == pytest.approx(1, abs=1e-3)
    for image in ("a.png", Path("a.png"), Image.open("a.png"), ASTRONAUT, ASTRONAUT / 255):
        assert agecli.predict(image)[0]["age"] == face["age"]
    (narrow,) = invoke_cli("predict a.png --json --coverage 50").lines
    assert narrow["high"] - narrow["low"] < 0.7 * (face["high"] - face["low"])


def test_many_faces_of_many_sizes(detector):
    canvas = Image.new("RGB", (1500, 700), "gray")
    head = Image.fromarray(ASTRONAUT).crop((125, 20, 325, 220))
    for left, side in ((0, 56), (100, 110), (300, 250), (700, 700)):
        canvas.paste(head.resize((side, side)), (left, 0))
    tiny, *larger = agecli.predict(canvas, detector=detector)
    assert tiny["age"] is None and "too small" in tiny["reason"]
    assert len(larger) == 3 and all(20 < face["age"] < 50 for face in larger)


def test_csv_rows_and_annotated_images(empty_directory):
    for name in ("in/a/x.png", "in/b/x.png", "in/b/=x.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        make_portrait().save(name)
    Path("in/broken.jpg").write_text("no")
    for _ in range(2):
        rows = list(
            csv.DictReader(invoke_cli("predict in --csv --annotate in/out").out.splitlines())
        )
        assert [bool(row["age"]) for row in rows] == [True, True, True, False] and rows[3]["reason"]
    assert sorted(str(p) for p in Path("in/out").rglob("*.jpg")) == [
        "in/out/a/x.png.jpg",
        "in/out/b/=x.jpg",
        "in/out/b/x.png.jpg",
    ]
    assert "did not write" in invoke_cli("predict in --annotate in", status=1).err
    assert "\n./=x.jpg," in invoke_cli("predict =x.jpg --csv", cwd="in/b").out
    assert "broken.jpg: not an image" in invoke_cli("predict in").out


def test_two_thousand_names_on_one_command_line(empty_directory):
    names = [f"a-rather-long-name-for-an-image-{i:04}.jpg" for i in range(2000)]
    for name in names:
        Path(name).touch()
    make_portrait().save(names[-1])
    rows = run_cli_subprocess("predict --json", *names).lines
    assert [row["path"] for row in rows] == names and rows[-1]["age"] is not None


def test_prediction_imports_no_large_library_and_disables_telemetry(empty_directory, yunet):
    make_portrait().save("a.png")
    script = (
        "import os, sys, agecli; assert agecli.predict('a.png')[0]['age'] is not None;"
        "heavy = {'numba', 'sklearn', 'scipy', 'matplotlib', 'torch', 'dask', 'av'};"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1 set()"


def test_a_model_of_synthetic_faces_is_never_implicit(pipeline_copy):
    run = invoke_cli("predict images/portrait-000000.jpg --json")
    assert run.json["model"] == "bundled" and "--model artifacts/model.h5" in run.err
    named = invoke_cli("predict images/portrait-000000.jpg --csv --model artifacts/model.h5")
    assert next(csv.DictReader(named.out.splitlines()))["model"] == "artifacts/model.h5"


def test_a_new_training_image_does_not_block_prediction(data, yunet, empty_directory):
    Path("images").mkdir()
    *training_paths, new_path = sorted((data / "fgnet/images").iterdir())[::30]
    for path in training_paths:
        path.copy_into("images")
    for command in ("align", "features cnn", "train"):
        invoke_cli(command)
    expected = invoke_cli("predict --json", new_path).json
    new_path.copy_into("images")
    run = invoke_cli("predict --json", new_path)
    assert run.json == expected and expected["model"] == "artifacts/model.h5"
    assert "out of date" in run.err
