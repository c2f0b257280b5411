import os
import subprocess
import sys

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import agecli
from agecli.features.bif import gabor

FACES = np.random.default_rng(0).random((19, 60, 60))


@pytest.mark.parametrize(("pool", "function"), [("std", np.std), ("max", np.max)])
@pytest.mark.parametrize(
    "filters", [gabor.create_default_filters(), reference.create_opencv_filters()]
)
def test_equals_direct_convolution(pool, function, filters):
    actual = agecli.bif(FACES, pool, filters=filters, standardize=False)
    expected = reference.compute_bif(FACES[18], filters, function)
    assert actual.shape == (19, 7152)
    np.testing.assert_allclose(actual[18], expected, rtol=1e-3, atol=1e-6 * expected.max())


def test_constant_cells_have_zero_std():
    image = np.pad(FACES[0, :20], [(0, 40), (0, 0)], constant_values=0.5)
    expected = reference.compute_bif(image, reference.create_opencv_filters())
    actual = agecli.bif(image[None], filters=reference.create_opencv_filters(), standardize=False)[
        0
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6 * expected.max())
    assert not agecli.bif(np.full((1, 60, 60), 77)).any()


@given(st.floats(0.05, 200), st.floats(-50, 50))
def test_ignores_brightness_and_contrast(gain, offset):
    changed = agecli.bif((FACES[:1] + offset) * gain)
    np.testing.assert_allclose(changed, agecli.bif(FACES[:1]), rtol=2e-3)


def test_features_do_not_depend_on_batch():
    assert np.array_equal(agecli.bif(FACES)[17], agecli.bif(FACES[17:18])[0])


def test_generic_cpu_target_gives_same_features(tmp_path):
    np.save(tmp_path / "x.npy", FACES[:1])
    script = "import agecli, numpy as np; np.save('y.npy', agecli.bif(np.load('x.npy')))"
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=generic, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), agecli.bif(FACES[:1]), rtol=1e-4)


@pytest.mark.parametrize(
    "images",
    [
        np.zeros((60, 60)),
        np.zeros((1, 64, 64)),
        FACES * np.nan,
        [FACES[0], FACES[0, 1:]],
        FACES.astype(str),
    ],
)
def test_invalid_images_are_rejected(images):
    with pytest.raises(agecli.AgecliError):
        agecli.bif(images)
