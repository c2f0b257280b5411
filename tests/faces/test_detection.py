import csv
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import invoke_cli, make_portrait, read_dataset
from PIL import Image
from scipy.optimize import linear_sum_assignment

from agecli import AgePredictor
from agecli.datasets.landmark_files import FGNET_LANDMARK_INDICES, read_pts
from agecli.faces.alignment import align_face
from agecli.faces.detection import detect_faces, detect_faces_batch, detect_primary_face
from agecli.faces.detectors import load_detector, resolve_detector
from agecli.media.image import DecodedImage


def get_detector(name):
    return load_detector(resolve_detector(name, print))


def test_no_face_in_faceless_images(detector):
    images = [
        p for p in Path(skimage.data.__file__).parent.iterdir() if p.suffix in (".png", ".jpg")
    ]
    faces = {
        p.stem: len(detect_faces(DecodedImage(p.read_bytes()), get_detector(detector)))
        for p in images
    }
    assert faces.pop("astronaut") == 1 and faces.pop("camera") <= 1
    assert len(faces) > 15 and not any(faces.values()), faces


@pytest.mark.parametrize("framing", ["tight", "border", "small", "tilted"])
def test_difficult_framings(detector, framing):
    image, canvas = (
        Image.fromarray(skimage.data.astronaut()),
        Image.new("RGB", (2400, 1800), "gray"),
    )
    canvas.paste(image.resize((400, 400)), (1900, 1300))
    framed, nose = {
        "tight": (image.crop((182, 78, 268, 170)), (42, 48)),
        "border": (image.crop((180, 70, 512, 512)), (44, 56)),
        "small": (canvas, (2075, 1398)),
        "tilted": (image.rotate(25, center=(224, 126)), (224, 126)),
    }[framing]
    face, count = detect_primary_face(DecodedImage(framed), get_detector(detector))
    assert count == 1 and np.hypot(*(face.landmarks[2] - nose)) < 8


def test_the_widest_face_is_primary_and_all_are_counted(empty_directory, detector):
    canvas = Image.new("RGB", (900, 480), "gray")
    canvas.paste(make_portrait(1), (0, 100))
    canvas.paste(make_portrait(1).resize((416, 480)), (400, 0))
    canvas.save("001A30.png")
    invoke_cli("align 001A30.png --detector", detector)
    assert read_dataset("artifacts/faces.h5", "face_count") == [2]
    assert read_dataset("artifacts/faces.h5", "landmarks")[0, :, 0].min() > 400


def test_landmark_error_on_held_out_subjects(data, detector):
    errors = []
    for path in sorted((data / "fgnet/images").iterdir()):
        if int(path.name[:3]) % 4 == 0:
            face, _ = detect_primary_face(DecodedImage(path.read_bytes()), get_detector(detector))
            expected = read_pts(data / f"fgnet/points/{path.stem.lower()}.pts")[
                FGNET_LANDMARK_INDICES
            ]
            if face:
                errors.append(
                    np.hypot(*(face.landmarks - expected).T).mean()
                    / np.hypot(*(expected[0] - expected[1]))
                )
    print(f"{len(errors)} faces, error {np.mean(errors):.2%}")
    assert len(errors) > 225 and np.mean(errors) < 0.07


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotated_image_gives_the_upright_crop_and_a_rotated_box(detector, turns):
    upright = Image.fromarray(skimage.data.astronaut()).crop((60, 0, 460, 300))
    images = [DecodedImage(image) for image in (upright, upright.rotate(-90 * turns, expand=True))]
    (expected,), (actual,) = detect_faces_batch(images, get_detector(detector))
    assert (expected.quarter_turn_count, actual.quarter_turn_count) == (0, turns)
    difference = (
        align_face(images[0], expected.landmarks) - align_face(images[1], actual.landmarks) * 1.0
    )
    assert np.abs(difference).mean() < 3

    def get_mask(face, image):
        x, y, width, height = np.rint(face.box(image.size)).astype(int)
        mask = np.zeros(image.size[::-1], bool)
        mask[y : y + height, x : x + width] = True
        return mask

    masks = get_mask(expected, images[0]), np.rot90(get_mask(actual, images[1]), turns)
    assert (masks[0] & masks[1]).sum() / (masks[0] | masks[1]).sum() > 0.93


def test_a_batch_gives_the_results_of_single_calls(detector):
    sources = [make_portrait(index).resize((150 + 40 * index, 240)) for index in range(4)]
    sources += [Image.new("RGB", (90, 90)), sources[0].rotate(180), sources[1]]
    images = [DecodedImage(source) for source in sources]
    actual = detect_faces_batch(images, get_detector(detector))
    assert [len(faces) for faces in actual] == [1, 1, 1, 1, 0, 1, 1]
    for image, faces in zip(images, actual, strict=True):
        expected = detect_faces(image, get_detector(detector))
        np.testing.assert_allclose(
            [f.landmarks for f in faces], [f.landmarks for f in expected], atol=1e-3
        )


def test_yunet_equals_opencvs_implementation(yunet):
    rgb = np.hstack(
        [skimage.data.astronaut()[:208, 130:330], np.asarray(make_portrait())[:208, :200]]
    )
    (path,) = yunet.glob("*.onnx")
    padded = np.pad(rgb[..., ::-1], [(8, 8), (8, 8), (0, 0)])
    _, expected = cv2.FaceDetectorYN.create(str(path), "", (416, 224), 0.5).detect(padded)
    actual = get_detector("yunet").propose([rgb[:, ::-1], rgb])[1]
    assert len(expected) >= 2
    np.testing.assert_allclose(actual.scores, expected[:, 14], atol=1e-4)
    np.testing.assert_allclose(actual.landmarks.reshape(-1, 10) + 8, expected[:, 4:14], atol=1e-2)


def compute_iou(first, second):
    low = np.maximum(first[:2], second[:2])
    high = np.minimum(np.add(first[:2], first[2:]), np.add(second[:2], second[2:]))
    intersection = (high - low).clip(0).prod()
    return intersection / (np.prod(first[2:]) + np.prod(second[2:]) - intersection)


def test_scene_recall_and_false_detections(data, yunet):
    annotations = defaultdict(list)
    with (data / "wider/boxes.csv").open() as table:
        for row in csv.DictReader(table):
            annotations[row["path"]].append([float(row[k]) for k in ("x", "y", "width", "height")])
    is_found, is_false = [], []
    for name, expected in annotations.items():
        image = DecodedImage(next((data / "wider").rglob(name)).read_bytes())
        faces = detect_faces(image, get_detector("yunet"))
        iou = [[compute_iou(face.box(image.size), box) for box in expected] for face in faces]
        iou = np.reshape(iou, (len(faces), len(expected)))
        # One to one, so that a second box on a face is false.
        pairs = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
        matches = {row: column for row, column in pairs if iou[row, column] >= 0.3}
        is_found += [i in matches.values() for i, box in enumerate(expected) if box[2] >= 32]
        is_false += [
            i not in matches
            for i, face in enumerate(faces)
            if face.width >= 32 and not face.is_tentative
        ]
    print(f"found {sum(is_found)} of {len(is_found)}; false {sum(is_false)} of {len(is_false)}")
    assert np.mean(is_found) >= 0.92 and np.mean(is_false) <= 0.01


def test_rotated_images_get_their_upright_age(data, yunet):
    predictor, is_close = AgePredictor(faces="largest"), []
    for path in sorted((data / "appa-real/valid").iterdir())[::10]:
        with Image.open(path) as image:
            rotated = [image.rotate(angle, expand=True) for angle in (0, 90, 180, 270)]
        expected, *actual = (
            faces[0].age if faces else None for faces in predictor.predict_batch(rotated)
        )
        if expected is not None:
            is_close += [age is not None and abs(age - expected) <= 2 for age in actual]
    print(f"{sum(is_close)} of {len(is_close)} within 2 years")
    assert len(is_close) > 400 and np.mean(is_close) >= 0.9
