import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance
from scipy.stats import entropy

from agecli import AgecliError, metrics

TRUE = [[0.5, 0.3, 0.2, 0.0], [0.1, 0.2, 0.3, 0.4], [0.0, 0.0, 1.0, 0.0]]
PREDICTED = [[0.4, 0.4, 0.1, 0.1], [0.0, 0.25, 0.25, 0.5], [0.0, 0.1, 0.8, 0.1]]
# Computed by `pyldl.metrics` 0.1.2; `benchmarks/label_distributions.py` compares on real data.
PYLDL_VALUES = {
    "chebyshev": 0.1333333333,
    "clark": 1.1681440898,
    "canberra": 1.6705146705,
    "kl": 1.2273191024,
    "cosine": 0.9665333403,
    "intersection": 0.8166666667,
}


@pytest.mark.parametrize("name", metrics.DISTRIBUTION_METRICS)
def test_distribution_metrics_equal_pyldl_with_zero_probabilities(name):
    actual = metrics.DISTRIBUTION_METRICS[name](TRUE, PREDICTED)
    assert actual == pytest.approx(PYLDL_VALUES[name], abs=1e-9)


@given(st.integers(0, 999), st.integers(2, 30))
def test_distribution_metrics_equal_scipy_by_row(seed, label_count):
    d, p = np.random.default_rng(seed).dirichlet(np.ones(label_count), (2, 5))
    references = {
        metrics.chebyshev: distance.chebyshev,
        metrics.canberra: distance.canberra,
        metrics.kl_divergence: entropy,
        metrics.cosine: lambda a, b: 1 - distance.cosine(a, b),
        metrics.intersection: lambda a, b: 1 - distance.cityblock(a, b) / 2,
    }
    for function, reference in references.items():
        np.testing.assert_allclose(
            function(d, p, average=False), list(map(reference, d, p, strict=True))
        )


def test_age_metrics_equal_their_formulas():
    true_ages, predicted = [10, 20, 30, 40], [10, 21, 27.5, 52]
    assert metrics.mean_absolute_error(true_ages, predicted) == 15.5 / 4
    assert metrics.cumulative_score(true_ages, predicted).tolist() == [0.25, 0.5, 0.5] + [0.75] * 8
    assert metrics.cumulative_score(true_ages, predicted, 12) == 1
    epsilon = metrics.epsilon_error(true_ages, predicted, [0, 1, np.nan, np.nan])
    assert epsilon == pytest.approx((1 - np.exp(-0.5)) / 2)
    assert metrics.epsilon_error(true_ages, predicted, [np.nan] * 4) is None


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (metrics.mean_absolute_error, ([1, 2], [[1], [2]]), "one shape"),
        (metrics.mean_absolute_error, ([], []), "non-empty"),
        (metrics.mean_absolute_error, ([1], [np.nan]), "y_pred must be finite"),
        (metrics.cumulative_score, (["old"], [1]), "y_true must be an array of numbers"),
        (metrics.epsilon_error, ([1], [1], [-1]), "age_std must be at least 0"),
        (metrics.clark, ([[0.5, 0.5]], [[3, 1]]), "y_pred must be non-negative and sum to 1"),
    ],
)
def test_invalid_arguments_are_named(function, arguments, message):
    with pytest.raises(AgecliError, match=message):
        function(*arguments)
