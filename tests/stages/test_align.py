import os
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, make_portrait, read_dataset
from PIL import Image

from agecli.faces.geometry import TEMPLATE

CLEAN = make_portrait()


def test_a_directory_with_links_and_invalid_files(empty_directory):
    for directory in ("images/__MACOSX", "elsewhere"):
        os.makedirs(directory)
    valid = ["Zoë 顔.JPG", "really-a-png.jpg", "no-extension", "linked/far.png"]
    os.symlink("../elsewhere", "images/linked")
    os.symlink("../elsewhere", "images/linked-again")
    os.symlink(".", "images/loop")
    for index, name in enumerate([*valid, "._junk.jpg", "__MACOSX/a.jpg"]):
        make_portrait(index).save(f"images/{name}", "PNG")
    CLEAN.save("whole.jpg")
    Image.new("RGB", (200, 200), "gray").save("images/wall.png")
    invalid = {
        "cut.jpg": Path("whole.jpg").read_bytes()[:2000],
        "empty.jpg": b"",
        "text.png": b"hello",
    }
    for name, content in (invalid | {".DS_Store": b"x", "a.txt": b"x", "b.pdf": b"x"}).items():
        Path("images", name).write_bytes(content)
    for _ in range(2):  # the second time, agecli's own output is among the images
        result = invoke_cli("--workdir images/work align --json")
        assert (result.json["found"], result.json["skipped"]) == (4, 4)
    assert read_dataset("images/work/faces.h5", "path") == sorted(valid)
    for expected in (
        "cut.jpg: truncated",
        "empty file",
        "not an image",
        "no face",
        "2 non-image files",
        "agecli predict",
    ):
        assert expected in result.err
    assert len(invoke_cli("predict images --json").lines) == 8


@pytest.mark.parametrize("form", ["table", "columns", "pts"])
def test_given_landmarks(empty_directory, form):
    os.mkdir("images")
    landmarks = TEMPLATE + [30, 40]
    for name in ("a.png", "b.png"):
        CLEAN.save(f"images/{name}")
    source = "images" if form == "pts" else "points.csv"
    if form == "pts":
        Path("images/A.pts").write_text(
            "version: 1\nn_points: 5\n{\n" + "".join(f"{x} {y}\n" for x, y in landmarks) + "}"
        )
    else:
        header = "file;x1;x2;x3;x4;x5;y1;y2;y3;y4;y5\n" if form == "columns" else ""
        Path(source).write_text(
            header + ";".join(map(str, ["a.png", *(landmarks.T if header else landmarks).ravel()]))
        )
    assert "b.png: no landmarks" in invoke_cli("align --landmarks", source).err
    assert np.array_equal(
        read_dataset("artifacts/faces.h5", "images")[0], np.array(CLEAN)[40:184, 30:174]
    )


def test_aligned_crops_are_taken_as_they_are(pipeline_copy):
    os.mkdir("crops")
    crops, ages = (
        read_dataset("artifacts/faces.h5", "images")[:30],
        read_dataset("artifacts/faces.h5", "age"),
    )
    for i, crop in enumerate(crops):
        Image.fromarray(crop).save(f"crops/{i:03}A{ages[i]:02.0f}.png")
    invoke_cli("--workdir w run crops --aligned --folds 2")
    assert np.array_equal(read_dataset("w/faces.h5", "images"), crops)
    assert "--aligned" in invoke_cli("--workdir w predict crops", status=1).err
    assert len(invoke_cli("--workdir w predict crops --aligned --json").lines) == 30


def test_sets_with_and_without_a_table(empty_directory):
    for index, name in enumerate(["a/001A05.png", "b/002A30.png", "c/x.png"]):
        Path(name).parent.mkdir()
        make_portrait(index).save(name)
    Path("c.csv").write_text("path,age\nx.png,44\n")
    invoke_cli("align --set train a --set test c c.csv --aligned --set valid b")
    assert invoke_cli("align --json").json["processed"] == 0  # repeats the stored arguments
    assert read_dataset("artifacts/faces.h5", "split") == ["train", "test", "valid"]
    assert read_dataset("artifacts/faces.h5", "age").tolist() == [5, 44, 30]
    assert "in both" in invoke_cli("align --set train a --set test a", status=1).err
    assert "SPLIT and DIR" in invoke_cli("align --set train", status=2).err


def test_the_first_page_with_a_face_is_aligned(empty_directory):
    Image.new("RGB", (300, 300), "white").save(
        "a.tif", save_all=True, append_images=[make_portrait()] * 2
    )
    CLEAN.save("b.png")
    assert "1 file with several pages" in invoke_cli("align a.tif b.png").err
    assert np.array_equal(*read_dataset("artifacts/faces.h5", "images"))
    assert read_dataset("artifacts/faces.h5", "frame").tolist() == [[1, 3], [0, 1]]
