import io
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFilter

from agecli import AgePredictor
from agecli.features.cnn import CnnExtractor
from agecli.inference.estimation import AgeEstimator
from agecli.inference.localization import locate_landmarks
from agecli.media.image import DecodedImage
from agecli.model import AgeModel
from agecli.store.model import load_model, open_model

ASTRONAUT = Image.fromarray(skimage.data.astronaut())
LANDMARKS = np.array([[203, 101], [247, 104], [224, 127], [202, 140], [245, 143]], float)
RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"


def draw_sunglasses(image):
    image = image.copy()
    for x, y in LANDMARKS[:2]:
        ImageDraw.Draw(image).ellipse((x - 20, y - 13, x + 20, y + 15), (15, 15, 15))
    return image


def draw_outline_face(_):
    image = Image.new("RGB", (512, 512), "white")
    canvas = ImageDraw.Draw(image)
    canvas.ellipse((172, 45, 278, 180), outline="black", width=2)
    for x, y in LANDMARKS[:3]:
        canvas.circle((x, y), 5, outline="black", width=2)
    canvas.arc((202, 130, 245, 155), 0, 180, "black", 2)
    return image


@pytest.fixture(
    scope="module", params=["bundled", "1/models/sce-ldl.h5", "1/models/cnn.h5", "2/models/cnn.h5"]
)
def estimator(request):
    """Models on the bundled network, on BIF and on earlier networks, for agecli's own alignment."""
    model, _ = open_model("bundled")
    if request.param != "bundled":
        stored, _ = load_model(RELEASED_DIRECTORY / request.param)
        config = replace(stored.extractor.config, detector="yunet")
        model = replace(stored, extractor=type(stored.extractor)(config, stored.extractor.arrays))
    return AgeEstimator(model, request.param, 0.9)


def locate_face(image):
    content = io.BytesIO()
    image.save(content, "BMP")
    return locate_landmarks(DecodedImage(content.getvalue()), LANDMARKS)


@pytest.mark.parametrize(
    ("change_image", "flag", "reason_code"),
    [
        (lambda image: image, None, None),
        (lambda image: image.convert("L").convert("RGB"), None, None),
        (lambda image: image.point(lambda level: level // 5), "dark", None),
        (lambda image: image.point(lambda level: level // 16), "dark", "too_dark"),
        (lambda image: image.filter(ImageFilter.GaussianBlur(5)), "blurred", "too_blurred"),
        (draw_sunglasses, "eyes_covered", "eyes_covered"),
        (lambda image: image.crop((0, 0, 246, 512)), "cut_off", None),
        (lambda image: image.crop((0, 0, 225, 512)), "cut_off", "cut_off"),
        (draw_outline_face, None, "not_photograph"),
        (lambda image: image.rotate(180, center=(224, 120)), None, "not_upright"),
    ],
)
def test_each_condition_gets_its_flag_and_reason(estimator, change_image, flag, reason_code):
    face = locate_face(change_image(ASTRONAUT))
    with patch.object(AgeModel, "predict", autospec=True, side_effect=AgeModel.predict) as predict:
        (prediction,) = estimator.predict_faces([face])
    model, features, _ = predict.call_args_list[0].args
    assert model is estimator.model
    np.testing.assert_array_equal(features, model.extractor.extract(face.crop[None]))
    assert prediction.reason_code == reason_code
    if flag:
        assert flag in prediction.quality_flags
    elif not reason_code:
        assert prediction.quality_flags == ()
    expected_age = (
        None if reason_code else round(estimator.predict_crops(face.crop[None]).ages.item(), 2)
    )
    assert prediction.age == expected_age


def test_a_turned_face_is_flagged_as_profile():
    landmarks = LANDMARKS.copy()
    landmarks[2, 0] += 18
    (face,) = AgePredictor(detector=False).predict(ASTRONAUT, landmarks=[landmarks])
    assert face.quality_flags == ("profile",)


def test_the_bundled_network_runs_once_per_face(estimator, monkeypatch):
    crop_counts = []
    compute_outputs = CnnExtractor.compute_outputs

    def count_crops(self, crops):
        crop_counts.append(len(crops) * self.is_current)
        return compute_outputs(self, crops)

    monkeypatch.setattr(CnnExtractor, "compute_outputs", count_crops)
    estimator.predict_faces([locate_face(ASTRONAUT)] * 2)
    assert sum(crop_counts) == 2
