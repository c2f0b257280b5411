import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agecli.config import PipelineConfig
from agecli.learning.adaptation import adapt_estimator
from agecli.learning.calibrated_fit import fit_calibrated
from agecli.learning.correction import shift_ages, shift_distributions
from agecli.learning.distributions import compute_quantile, create_gaussian_targets
from agecli.learning.pipeline import Labels, PreprocessedTrainingSet
from agecli.model import predict_calibrated

AGE_BINS = np.arange(101.0)


def make_population(seed, count, high=80, bias=0.0, noise=0.1):
    """Features whose first column is the apparent log age, which exceeds the true one by `bias`."""
    rng = np.random.default_rng(seed)
    ages, features = rng.integers(0, high + 1, count).astype(float), rng.normal(size=(count, 4))
    features[:, 0] = np.log(ages + 10) + bias + noise * features[:, 0]
    return features.astype("f"), ages


@pytest.fixture(scope="module")
def original():
    features, ages = make_population(0, 3000)
    config = PipelineConfig(extractor="import", reduce="none", noise=0.0, hidden=32)
    labels = Labels(ages, None, np.arange(3000))
    training = PreprocessedTrainingSet.prepare(features, labels, np.arange(1500), config)
    return training.preprocessor, fit_calibrated(
        training, config, calibration_rows=np.arange(1500, 3000)
    )


def adapt(original, features, ages, groups=None):
    preprocessor, fit = original
    groups = np.arange(len(ages)) if groups is None else groups
    return adapt_estimator(
        fit.estimator, fit.calibration, preprocessor.transform(features), ages, groups
    )


def score(original, fit, features, ages):
    result = predict_calibrated(
        fit.estimator, fit.calibration, original[0].transform(features), 0.9
    )
    return np.abs(result.ages - ages).mean(), np.mean((result.low <= ages) & (ages <= result.high))


@given(st.floats(15, 50), st.floats(-0.3, 0.3))
def test_shift_moves_every_quantile(age, shift):
    original = create_gaussian_targets(np.array([age]), np.array([3.0]), AGE_BINS)
    shifted = shift_distributions(original, AGE_BINS, np.array([shift]))
    assert shifted.sum() == pytest.approx(1, abs=1e-5)
    for level in (0.1, 0.5, 0.9):
        expected = shift_ages(compute_quantile(original, AGE_BINS, level), shift)
        assert compute_quantile(shifted, AGE_BINS, level) == pytest.approx(expected, abs=0.15)


def test_zero_shift_is_the_identity_and_large_ones_stay_in_range():
    original = np.random.default_rng(0).dirichlet(np.ones(101), 3).astype("f")
    shifted = shift_distributions(original, AGE_BINS, np.array([0, 5.0, -5.0]))
    np.testing.assert_allclose(
        [shifted[0], *shifted[1:]], [original[0], *np.eye(101)[[-1, 0]]], atol=1e-6
    )


def test_bias_is_removed_and_the_held_out_error_predicts_the_test_error(original):
    features, ages = make_population(1, 400, bias=0.2)
    adaptation, test_set = adapt(original, features, ages), make_population(2, 2000, bias=0.2)
    mae, coverage = score(original, adaptation, *test_set)
    assert mae < 0.65 * score(original, original[1], *test_set)[0] and 0.85 < coverage < 0.95
    assert np.abs(adaptation.ages_after - ages).mean() == pytest.approx(mae, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_ages_without_labels_keep_their_estimates(original, seed):
    adaptation = adapt(original, *make_population(seed, 100, high=20, bias=0.25))
    features, ages = make_population(9, 1000)
    older = features[ages >= 50], ages[ages >= 50]
    assert adaptation.is_corrected
    assert score(original, adaptation, *older)[0] < score(original, original[1], *older)[0] + 0.2


def test_intervals_widen_for_a_noisier_population(original):
    adaptation = adapt(original, *make_population(3, 500, noise=0.17))
    test_set = make_population(4, 2000, noise=0.17)
    assert score(original, original[1], *test_set)[1] < 0.8
    assert 0.85 < score(original, adaptation, *test_set)[1] < 0.95


def test_opposite_biases_of_two_subjects_give_no_correction(original):
    first, second = (make_population(5, 15, high=40, bias=bias) for bias in (0.2, -0.2))
    features, ages = map(np.concatenate, zip(first, second, strict=True))
    adaptation = adapt(original, features, ages, np.arange(30) // 15)
    assert not adaptation.is_corrected and (adaptation.ages_after == adaptation.ages_before).all()
