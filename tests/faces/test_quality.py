import numpy as np
import pytest

from agecli.faces.geometry import TEMPLATE
from agecli.faces.quality import compute_brightness, compute_nose_offset, compute_outside_fraction


def test_brightness_follows_the_face_and_ignores_the_background():
    crops = np.full((2, 144, 144, 3), 255, np.uint8)
    crops[0, 30:130, 25:120] = (20, 10, 5)
    crops[1, 30:130, 25:120] = (60, 40, 30)
    crops[1, 55:65, 40:100] = 180
    assert compute_brightness(crops).tolist() == [20, 180]


@pytest.mark.parametrize("degrees", [0, 30, 90, 180])
def test_nose_offset_does_not_depend_on_roll_or_scale(degrees):
    turned = TEMPLATE.copy()
    turned[2, 0] += 23  # half the distance from the eyes to the mouth
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    landmarks = 3 * np.array([TEMPLATE, turned]) @ [[cos, sin], [-sin, cos]] + 50
    np.testing.assert_allclose(compute_nose_offset(landmarks), [0, 0.5], atol=1e-9)


def test_outside_fraction_measures_each_border():
    landmarks = np.array([TEMPLATE, TEMPLATE, TEMPLATE, TEMPLATE - [72, 0], TEMPLATE - [72, 80]])
    sizes = np.array([[144, 144], [72, 144], [144, 80], [144, 144], [144, 144]])
    assert compute_outside_fraction(landmarks, sizes).tolist() == [0, 0.5, 0.5, 0.5, 0.75]
