import numpy as np
import pytest
from helpers import make_age_features
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import agecli
from agecli import AgecliError

X, AGES = make_age_features(60, 5)
DISTRIBUTIONS = softmax(2 * X[:, :4], axis=1)
DISTRIBUTION_ESTIMATORS = [agecli.SCELDL, agecli.CELDL, agecli.IISLDL, agecli.BFGSLDL, agecli.CPNN]
ESTIMATORS = [*DISTRIBUTION_ESTIMATORS, agecli.OHRank, agecli.KPLS, agecli.MFA]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "text", [1], None])
def test_every_invalid_parameter_is_named(estimator, value):
    for name in estimator().get_params():
        if name != "random_state" or value is not None:
            with pytest.raises(AgecliError, match=f"{name} must be .*, got"):
                estimator(**{name: value}).fit(X, AGES)


@pytest.mark.parametrize("estimator", [agecli.MFA(graph_rows=0), agecli.SCELDL(epochs=2.5)])
def test_counts_must_be_positive_integers(estimator):
    with pytest.raises(AgecliError, match="must be an integer"):
        estimator.fit(X, AGES)


@pytest.mark.parametrize(
    "estimator",
    [
        agecli.MFA(5000, k1=500, k2=500, gap=200, ridge=1e7, graph_rows=50),
        agecli.SCELDL(np.int64(4), batch_size=100_000, sigma=0.001, random_state=2**40),
        agecli.BFGSLDL(penalty=0, sigma=200),
        agecli.KPLS(root=np.True_, random_state=np.random.RandomState(0)),
    ],
)
def test_values_beyond_the_command_line_limits_are_accepted(estimator):
    estimator.fit(X, AGES)
    output = estimator.transform(X) if isinstance(estimator, agecli.MFA) else estimator.predict(X)
    assert len(output) == len(X) and np.isfinite(output).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("features", "ages"),
    [
        (X[:, 0], AGES),
        (X, AGES[:-1]),
        (X, None),
        (X[:0], AGES[:0]),
        (X * np.nan, AGES),
        (X * 1e30, AGES),
        (X, AGES * np.inf),
        (X, ["old"] * len(X)),
        (X, [[1, 2], [3]] * 30),
        (csr_array(X), AGES),
        (None, AGES),
    ],
)
def test_invalid_data_raises_agecli_error(estimator, features, ages):
    with pytest.raises(AgecliError):
        estimator().fit(features, ages)


@pytest.mark.parametrize("age_std", [-np.ones(60), np.ones(3), np.inf, "wide"])
def test_invalid_age_std_is_rejected(age_std):
    with pytest.raises(AgecliError, match="age_std must"):
        agecli.BFGSLDL().fit(X, AGES, age_std)


def test_prediction_validates_its_input():
    with pytest.raises(NotFittedError):
        agecli.BFGSLDL().predict(X)
    with pytest.raises(AgecliError, match="expecting 5 features"):
        agecli.BFGSLDL().fit(X, AGES).predict(X[:, :3])


@pytest.mark.parametrize("estimator", DISTRIBUTION_ESTIMATORS)
@pytest.mark.parametrize("first_age", [0, None])
def test_score_of_distributions_is_the_negative_kl_divergence(estimator, first_age):
    model = estimator().fit(X, DISTRIBUTIONS, first_age=first_age)
    ratios = DISTRIBUTIONS / model.predict_distribution(X)
    expected = -(DISTRIBUTIONS * np.log(ratios)).sum(1).mean()
    assert model.score(X, DISTRIBUTIONS) == pytest.approx(expected, abs=1e-5)


def test_grid_search_on_distributions_prefers_the_better_fit():
    search = GridSearchCV(agecli.BFGSLDL(), {"penalty": [1e4, 0.01]}, cv=2).fit(X, DISTRIBUTIONS)
    assert search.best_params_ == {"penalty": 0.01} and -0.01 < search.best_score_ <= 0
