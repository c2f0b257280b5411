import numpy as np
import pytest
from scipy import stats

from agecli.evaluation.statistics import (
    apply_holm_correction,
    compute_fold_std,
    estimate_age_adjusted_means,
    estimate_mean,
)


def test_fold_std_matches_the_formula():
    values = np.array([0, 1, 2.5, 11])
    assert compute_fold_std(values, np.array([0, 0, 1, 1])) == pytest.approx(6.25 / 2**0.5)
    assert compute_fold_std(values, np.zeros(4, int)) is None


@pytest.mark.parametrize("group_size", [1, 25])
def test_equal_groups_give_the_t_test_of_their_means(group_size):
    rng = np.random.default_rng(0)
    values = rng.normal(0.3, 1, (40, 1)) + rng.normal(size=(40, group_size))
    estimate = estimate_mean(values.ravel(), np.arange(40).repeat(group_size))
    expected = stats.ttest_1samp(values.mean(1), 0)
    assert estimate.compute_p_value() == pytest.approx(expected.pvalue)
    assert estimate.compute_interval() == pytest.approx(list(expected.confidence_interval()))


def test_unequal_groups_keep_the_error_rate():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(rng.integers(1, 20, 60))
    samples = (rng.normal(size=60)[groups] + rng.normal(size=len(groups)) for _ in range(2000))
    p_values = np.array([estimate_mean(values, groups).compute_p_value() for values in samples])
    assert 0.03 < (p_values < 0.05).mean() < 0.07


@pytest.mark.parametrize("event_count", [0, 3, 200, 400])
def test_independent_rates_get_wilson_intervals(event_count):
    values = (np.arange(400) < event_count).astype(float)
    expected = stats.binomtest(event_count, 400).proportion_ci(method="wilson")
    actual = estimate_mean(values, np.arange(400)).compute_interval(is_rate=True)
    assert actual == pytest.approx(list(expected), abs=3e-4)


def test_one_group_has_no_interval_and_nan_is_skipped():
    estimate = estimate_mean(np.array([1, 3, np.nan]), np.array([0, 0, 1]))
    assert estimate.value == 2
    assert estimate.compute_interval() is None and estimate.compute_p_value() is None
    assert estimate_mean(np.array([np.nan]), np.array([0])) is None


def test_holm_correction_matches_a_worked_example():
    actual = apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.005, 0.6]))
    assert actual == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])


@pytest.mark.parametrize("true_difference", [0, 2])
def test_age_adjustment_removes_only_the_effect_of_age(true_difference):
    rng = np.random.default_rng(1)
    categories = np.arange(4000) % 2
    ages = rng.normal(30 + 15 * categories, 12).clip(0, 90).round()
    errors = ages / 5 + true_difference * categories + rng.normal(size=4000)
    assert errors[1::2].mean() - errors[::2].mean() > true_difference + 2.5
    adjusted = estimate_age_adjusted_means(errors, np.arange(4000), categories, ages)
    assert adjusted[1].value - adjusted[0].value == pytest.approx(true_difference, abs=0.15)
    low, high = adjusted[0].compute_interval()
    assert low - 0.05 < ages.mean() / 5 < high + 0.05 and 0.08 < high - low < 0.15


def test_age_adjustment_needs_overlapping_ages():
    ages = np.arange(200.0) // 2
    categories = (ages >= 50).astype(int)
    assert estimate_age_adjusted_means(ages / 5, np.arange(200), categories, ages) == {}
