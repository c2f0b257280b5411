import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.transform import SimilarityTransform

from agecli.faces.face import Face
from agecli.faces.geometry import (
    TEMPLATE,
    estimate_similarity_transform,
    rescale_landmarks,
    rescale_transform,
    transform_landmarks,
    warp_image,
)


@given(st.integers(0, 999))
def test_similarity_transform_equals_scikit_images(seed):
    batch = TEMPLATE * 3 + np.random.default_rng(seed).normal(0, 20, (3, 5, 2))
    expected = [SimilarityTransform.from_estimate(row, TEMPLATE).params[:2] for row in batch]
    actual = estimate_similarity_transform(batch, TEMPLATE)
    np.testing.assert_allclose(actual, expected, atol=1e-8)
    np.testing.assert_allclose(estimate_similarity_transform(batch[1], TEMPLATE), actual[1])


@given(st.integers(0, 999), st.floats(0.1, 2))
def test_a_rescaled_transform_maps_rescaled_landmarks_alike(seed, scale):
    landmarks = np.random.default_rng(seed).uniform(0, 500, (5, 2))
    matrix = estimate_similarity_transform(landmarks, TEMPLATE)
    actual = transform_landmarks(
        rescale_landmarks(landmarks, scale), rescale_transform(matrix, scale)
    )
    np.testing.assert_allclose(actual, transform_landmarks(landmarks, matrix))


@given(st.floats(0.1, 5), st.integers(0, 3), st.floats(-40, 40))
def test_face_width_and_rotation(scale, turns, tilt):
    pose = SimilarityTransform(scale=scale, rotation=np.radians(90 * turns + tilt))
    face = Face(pose(TEMPLATE), 1.0)
    np.testing.assert_allclose(face.width, 96 * scale)
    assert face.quarter_turn_count == turns


@given(st.floats(0.05, 0.45), st.floats(-40, 40))
def test_warp_removes_fine_detail_and_keeps_positions(scale, angle):
    pose = SimilarityTransform(scale=scale, rotation=np.radians(angle)).params[:2]
    pose[:, 2] = 15.5 - transform_landmarks(np.array([500.0, 500.0]), pose)
    y, x = np.mgrid[:1000, :1000]
    assert warp_image((x % 2 * 255).astype(np.uint8), pose, 32).std() < 6
    spot = warp_image(np.exp(-((x - 500) ** 2 + (y - 500) ** 2) * scale**2 / 20), pose, 32)
    center = [(spot * axis).sum() / spot.sum() for axis in np.mgrid[:32, :32]]
    np.testing.assert_allclose(center, 15.5, atol=0.06)
