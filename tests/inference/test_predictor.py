import dataclasses
import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import agecli
from agecli import AgecliError, AgePredictor
from agecli.media.image import DecodedImage


class ShortReader(io.RawIOBase):
    """Returns at most 1,000 bytes from each read, as a socket may."""

    def __init__(self, content):
        self._file = io.BytesIO(content)

    def read(self, size=-1):
        return self._file.read(1000)


def test_every_image_type_gives_the_same_prediction(predictor, portrait, portrait_png, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(portrait_png)
    (expected,) = predictor.predict(portrait)
    assert 20 < expected.age < 50 and expected.low < expected.age < expected.high
    in_memory = [
        portrait_png,
        bytearray(portrait_png),
        memoryview(portrait_png),
        io.BytesIO(portrait_png),
        ShortReader(portrait_png),
        Image.fromarray(portrait),
        portrait / 255,
    ]
    for image in in_memory:
        assert predictor.predict(image) == [expected]
    for image in (path, str(path)):
        assert predictor.predict(image) == [dataclasses.replace(expected, path=str(path))]
    assert agecli.predict(portrait_png, detector="cascade") == [expected.to_dict()]


def test_a_prediction_is_immutable(predictor, portrait):
    (face,) = predictor.predict(portrait)
    with pytest.raises(dataclasses.FrozenInstanceError):
        face.age = 1
    with pytest.raises(ValueError, match="read-only"):
        face.distribution[0] = 1
    assert face.distribution.sum() == pytest.approx(1) and len({face, face}) == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_batch_keeps_order_and_reports_bad_images(
    predictor, portrait, portrait_png, two_faces, jobs
):
    blank = np.zeros((50, 50, 3), np.uint8)
    images = [portrait, b"text", "missing.jpg", two_faces, portrait_png[:900], None, blank]
    results = predictor.predict_batch(iter(images), jobs=jobs)
    assert [[face.reason_code for face in faces] for faces in results] == [
        [None],
        ["not_an_image"],
        ["not_found"],
        [None, None],
        ["damaged"],
        ["not_an_image"],
        ["no_face"],
    ]
    assert results[0] == predictor.predict(portrait) and results[3] == predictor.predict(two_faces)
    assert len({tuple(face.to_dict()) for faces in results for face in faces}) == 1
    assert results[6][0].probability_over(18) is None
    assert predictor.predict_batch([]) == []


def test_largest_selects_the_widest_face(predictor, two_faces):
    smaller, larger = predictor.predict(two_faces)
    assert smaller.box[0] < larger.box[0] and smaller.box[2] < larger.box[2]
    assert AgePredictor(detector="cascade", faces="largest").predict(two_faces) == [larger]


def test_boxes_select_faces_in_the_callers_order(two_faces, detector):
    predictor = AgePredictor(detector=detector)
    left, right = predictor.predict(two_faces)
    loose_box = np.add(right.box, [-25, -35, 45, 55]).round().tolist()
    tight_box = np.add(left.box, [10, 20, -20, -25]).round().tolist()
    boxes = [loose_box, [0, 0, 40, 40], tight_box, [900, 900, 50, 50], [99, 99, 0, 1]]
    faces = predictor.predict(two_faces, boxes=boxes)
    assert [list(face.box) for face in faces] == boxes
    assert [face.reason_code for face in faces] == [None, "no_face", None, "no_face", "no_face"]
    assert [faces[0].age, faces[2].age] == pytest.approx([right.age, left.age], abs=1.5)
    np.testing.assert_allclose(faces[0].landmarks, right.landmarks, atol=4)
    assert predictor.predict(two_faces, boxes=loose_box) == faces[:1]


def test_landmarks_need_no_detector(predictor, portrait):
    (detected,) = predictor.predict(portrait)
    without_detector = AgePredictor(detector=False)
    landmarks = predictor.locator.locate_faces(DecodedImage(portrait))[0].landmarks  # unrounded
    outside = landmarks + 1000
    face, failure = without_detector.predict(portrait, landmarks=[landmarks, outside])
    assert (face.age, face.landmarks) == (detected.age, detected.landmarks) and face.score is None
    assert failure.reason_code == "no_face"
    with pytest.raises(AgecliError, match="landmarks are required"):
        without_detector.predict(portrait)


def test_max_pixels_belongs_to_one_predictor(predictor, portrait, portrait_png):
    limited = AgePredictor(detector="cascade", max_pixels=200 * 220 - 1)
    results = limited.predict_batch([portrait, portrait_png, Image.fromarray(portrait)])
    assert [face.reason_code for (face,) in results] == ["too_large"] * 3
    assert predictor.predict(portrait_png)[0].age is not None


def test_every_page_of_a_tiff_is_searched(predictor, portrait):
    content, blank, page = io.BytesIO(), Image.new("RGB", (90, 90)), Image.fromarray(portrait)
    blank.save(content, "TIFF", save_all=True, append_images=[page, blank, page])
    faces = predictor.predict(content.getvalue())
    age = predictor.predict(portrait)[0].age
    assert [(face.frame, face.age) for face in faces] == [(1, age), (3, age)]


def test_threads_and_pickles_give_the_same_predictions(portrait, two_faces, detector):
    predictor, images = AgePredictor(detector=detector), [portrait, two_faces] * 4
    expected = [predictor.predict(image) for image in images[:2]] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predictor.predict, images)) == expected
    assert pickle.loads(pickle.dumps(predictor)).predict(portrait) == expected[0]
    (copy,) = pickle.loads(pickle.dumps(expected[0]))
    assert copy.to_dict(over=18) == expected[0][0].to_dict(over=18)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_used_predictor_works_after_a_fork(two_faces, detector, tmp_path):
    two_faces.resize((700, 425)).save(path := tmp_path / "a.png")
    script = f"""
import os, signal, cv2, agecli
thread_count = cv2.getNumThreads()
predictor = agecli.AgePredictor(detector={detector!r})
expected = predictor.predict_batch([{str(path)!r}] * 2, jobs=2)
assert expected[0][0].age and cv2.getNumThreads() == thread_count
if not os.fork():
    signal.alarm(100)
    os._exit(predictor.predict_batch([{str(path)!r}] * 2, jobs=2) != expected)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("over", value) for value in ("18", float("nan"), float("inf"), -1, 500, True, [18])],
        *[("model", value) for value in (None, 3, ["bundled"])],
        *[("coverage", value) for value in ("0.9", None, float("nan"), 0, 1, 90, [0.9])],
        *[("detector", value) for value in ("hog", 1, ["yunet"])],
        ("aligned", "no"),
        ("max_false_accept", 0.02),
    ],
)
def test_an_invalid_parameter_is_named(name, value):
    with pytest.raises(AgecliError, match=name):
        agecli.predict(np.zeros((20, 20), np.uint8), **{name: value})


@pytest.mark.parametrize(
    "image",
    [
        Image.new("RGB", (0, 0)),
        np.zeros((0, 0, 3), np.uint8),
        np.zeros((9, 9, 7)),
        None,
        [[1, 2], [3]],
        io.StringIO("text"),
        "missing.jpg",
        "a\0.jpg",
        Path(),
    ],
)
def test_an_invalid_image_raises(predictor, image):
    with pytest.raises(AgecliError):
        predictor.predict(image)
    if isinstance(image, io.StringIO):
        image.seek(0)
    with pytest.raises(AgecliError):
        agecli.predict(image)


@pytest.mark.parametrize("model", ["", "missing.h5", "a\0.h5", Path()])
def test_an_unusable_model_path_raises(model):
    with pytest.raises(AgecliError):
        AgePredictor(model)


@pytest.mark.parametrize(
    "arguments",
    [
        {"boxes": [1, 2, 3]},
        {"boxes": [[0, 0, -5, 5]]},
        {"boxes": [[0, 0, float("nan"), 5]]},
        {"boxes": "all"},
        {"landmarks": np.ones((5, 2))},
        {"landmarks": np.ones((68, 2))},
        {"boxes": [0, 0, 5, 5], "landmarks": np.arange(10).reshape(5, 2)},
    ],
)
def test_invalid_boxes_and_landmarks_are_named(predictor, portrait, arguments):
    with pytest.raises(AgecliError, match=next(iter(arguments))):
        predictor.predict(portrait, **arguments)


def test_a_single_image_is_not_taken_for_a_batch(predictor, portrait, portrait_png):
    for image in ("a.jpg", portrait_png, portrait, portrait[..., 0], Image.fromarray(portrait)):
        with pytest.raises(AgecliError, match="iterable of images"):
            predictor.predict_batch(image)
    with pytest.raises(AgecliError, match="each of the 2 images"):
        predictor.predict_batch([portrait, portrait], boxes=[[0, 0, 5, 5]])
