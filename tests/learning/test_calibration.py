from pathlib import Path

import numpy as np
import pytest

from agecli.errors import AgecliError
from agecli.learning.calibration import Calibration
from agecli.learning.distributions import create_gaussian_targets
from agecli.store.model import load_model


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_calibration_corrects_an_overconfident_model_in_every_band(coverage):
    rng, age_bins = np.random.default_rng(0), np.arange(101.0)
    true_ages = rng.uniform(2, 90, 12_000)
    centers = 8 + 0.8 * true_ages + rng.normal(0, 1 + true_ages / 15)  # drawn towards the middle
    p = create_gaussian_targets(centers, np.full(len(true_ages), 2.0), age_bins)
    calibration = Calibration.fit(p[:6000], age_bins, true_ages[:6000])
    low, high = calibration.interval(calibration.apply_temperature(p), age_bins, coverage)
    covered = ((low <= true_ages) & (true_ages <= high))[6000:]
    for band in range(5):
        assert (
            covered[np.digitize(true_ages[6000:], [12.5, 19.5, 39.5, 59.5]) == band].mean()
            > coverage - 0.05
        )
    assert np.median(high - low) < 30


def test_easy_infants_do_not_hide_misses_among_children():
    rng, age_bins = np.random.default_rng(0), np.arange(30.0)
    true_ages = np.r_[np.ones(3000), rng.integers(6, 13, 1000)]
    centers = true_ages + rng.normal(0, np.where(true_ages > 3, 2.0, 0.05))
    p = np.exp(-0.5 * (age_bins - centers[:, None]) ** 2)
    p /= p.sum(1, keepdims=True)
    calibration = Calibration.fit(p, age_bins, true_ages)
    low, high = calibration.interval(calibration.apply_temperature(p), age_bins, 0.9)
    assert ((low <= true_ages) & (true_ages <= high))[true_ages > 3].mean() > 0.88


AGE_BINS = np.arange(101.0)


def simulate_predictions(count, seed, noise_scale=1.0):
    rng = np.random.default_rng(seed)
    ages = rng.integers(2, 80, count).astype(float)
    centers = 4 + 0.9 * ages + noise_scale * rng.normal(0, 1 + ages / 12)
    return create_gaussian_targets(centers, 2 + centers.clip(0) / 20, AGE_BINS), ages


def fit_calibration(count, seed=0):
    distributions, ages = simulate_predictions(count, seed)
    return Calibration.fit(distributions, AGE_BINS, ages)


@pytest.mark.parametrize("count", [20, 200, 5000])
@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_probability_over_agrees_with_the_interval(count, coverage):
    calibration = fit_calibration(count)
    tempered = calibration.apply_temperature(simulate_predictions(1000, 1)[0])
    low, high = calibration.interval(tempered, AGE_BINS, coverage)
    previous = np.ones(1000)
    for threshold in (5, 13, 17.3, 18, 21, 40, 65):
        probabilities = calibration.compute_probability_over(tempered, AGE_BINS, threshold)
        np.testing.assert_array_equal(probabilities > (1 + coverage) / 2, low > threshold)
        np.testing.assert_array_equal(probabilities < (1 - coverage) / 2, high < threshold)
        assert (probabilities <= previous + 1e-12).all()
        previous = probabilities


@pytest.mark.parametrize("threshold", [13, 18, 20.5, 65])
def test_gate_errs_at_the_requested_rate_near_the_threshold(threshold):
    calibration = fit_calibration(20_000)
    distributions, ages = simulate_predictions(20_000, 1)
    probabilities = calibration.compute_probability_over(
        calibration.apply_temperature(distributions), AGE_BINS, threshold
    )
    gate = calibration.create_gate(threshold, 0.05)
    decisions = np.array([gate.get_decision(probability) for probability in probabilities])
    years_over = ages - threshold
    assert 0.02 < np.mean(decisions[(years_over >= -5) & (years_over < 0)] == "over") < 0.07
    assert np.mean(decisions[(years_over >= 0) & (years_over < 5)] == "under") < 0.07
    assert np.mean(decisions[years_over > 10] == "over") > 0.5


def test_gate_rejects_a_rate_that_the_faces_cannot_support():
    distributions, _ = simulate_predictions(49, 0)
    Calibration.fit(distributions, AGE_BINS, np.full(49, 15.0)).create_gate(18, 0.02)
    calibration = Calibration.fit(distributions[:48], AGE_BINS, np.full(48, 15.0))
    with pytest.raises(AgecliError, match="at least 49 held-out faces aged 13 to under 18.* 48"):
        calibration.create_gate(18, 0.02)
    with pytest.raises(AgecliError, match="between 0 and 1, got 2"):
        calibration.create_gate(18, 2)


def test_version_1_model_has_no_gate():
    model, _ = load_model(Path(__file__).parents[1] / "released/1/model.h5")
    with pytest.raises(AgecliError, match="agecli train"):
        model.calibration.create_gate(18, 0.02)


def test_small_hard_source_keeps_its_coverage():
    easy, hard = simulate_predictions(5000, 0), simulate_predictions(1000, 1, noise_scale=2)
    distributions, ages = (np.concatenate(pair) for pair in zip(easy, hard, strict=True))
    test_distributions, test_ages = simulate_predictions(3000, 2, noise_scale=2)

    def compute_coverage(sources):
        calibration = Calibration.fit(distributions, AGE_BINS, ages, sources)
        tempered = calibration.apply_temperature(test_distributions)
        low, high = calibration.interval(tempered, AGE_BINS, 0.9)
        return np.mean((low <= test_ages) & (test_ages <= high))

    assert compute_coverage(None) < 0.85
    assert compute_coverage(np.arange(6000) >= 5000) > 0.88
