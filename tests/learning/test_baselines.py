import numpy as np
import pytest
import reference
from helpers import make_age_features
from scipy.special import expit, log_softmax
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import agecli
from agecli.learning.distributions import kl_divergence
from agecli.learning.methods import bfgs_ldl, iis_ldl, kernel_map
from agecli.learning.methods.cpnn import kernel, method
from agecli.learning.methods.cpnn.inputs import get_age_inputs
from agecli.learning.methods.kernel_map import KernelMap, decision_function
from agecli.learning.methods.ohrank import AdmmSvmSolver
from agecli.learning.training_data import TrainingData

X, AGES = make_age_features(240, 6)
DATA = TrainingData.from_ages(X, AGES)
DISTRIBUTION_ESTIMATORS = [agecli.SCELDL, agecli.CELDL, agecli.IISLDL, agecli.BFGSLDL, agecli.CPNN]
ESTIMATORS = [*DISTRIBUTION_ESTIMATORS, agecli.OHRank, agecli.KPLS]


@parametrize_with_checks([agecli.MFA(), *(estimator() for estimator in ESTIMATORS)])
def test_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_learns_in_a_pipeline(estimator):
    x, ages = make_age_features(700)
    model = make_pipeline(agecli.MFA(4), StandardScaler(), estimator()).fit(x[:500], ages[:500])
    assert np.abs(model.predict(x[500:]) - ages[500:]).mean() < 4.5  # the median gives 16


def test_grid_search_prefers_more_epochs():
    search = GridSearchCV(agecli.SCELDL(), {"epochs": [1, 30]}, cv=2).fit(X, AGES)
    assert search.best_params_ == {"epochs": 30}


@pytest.mark.parametrize("estimator", DISTRIBUTION_ESTIMATORS)
def test_takes_a_matrix_of_distributions(estimator):
    from_matrix = estimator().fit(X, DATA.targets, first_age=5).predict(X)
    assert np.abs(from_matrix - estimator().fit(X, AGES).predict(X)).mean() < 0.5


def test_bfgs_equals_logistic_regression_on_weighted_copies():
    actual = agecli.BFGSLDL(penalty=2, iterations=500).fit(X, AGES).predict_distribution(X)
    age_count = len(DATA.age_bins)
    reference_model = LogisticRegression(alpha=2, tol=1e-7, max_iter=2000).fit(
        X.astype(float).repeat(age_count, 0),
        np.tile(np.arange(age_count), len(X)),
        DATA.targets.ravel(),
    )
    np.testing.assert_allclose(actual, reference_model.predict_proba(X), atol=3e-3)


def test_iis_decreases_the_loss_and_converges_to_the_optimum():
    data = TrainingData.from_ages(X[:, 1:], AGES, sigma=12)

    def compute_loss(fit):
        return kl_divergence(data.targets, bfgs_ldl.predict(fit[1], data.features)).mean()

    losses = [compute_loss(fit) for fit in iis_ldl.iter_fits(data, [*range(1, 30), 800])]
    assert (np.diff(losses) < 0).all()
    assert losses[-1] == pytest.approx(
        compute_loss(next(bfgs_ldl.iter_fits(data, [0.0], [500]))), abs=2e-3
    )


def test_cpnn_gradient_equals_the_numeric_gradient():
    data = TrainingData.from_ages(X[:9, :2], AGES[:9])
    theta = np.random.default_rng(0).normal(size=(5, 16))
    ages = get_age_inputs(len(data.age_bins))[:, None]

    def compute_log_probabilities():
        inputs = (data.features @ theta[:2] + theta[2])[:, None] + ages * theta[3]
        return log_softmax(expit(inputs) @ theta[4], axis=1)

    theta32 = theta.astype("f")
    parameters = {
        "weights": theta32[:2],
        "offsets": theta32[2],
        "slopes": theta32[3],
        "outputs": theta32[4],
    }
    expected = reference.compute_numeric_gradient(
        lambda: -(data.targets * compute_log_probabilities()).sum(), theta
    )
    np.testing.assert_allclose(kernel.compute_gradients(parameters, data), expected, atol=1e-4)
    actual = method.predict(parameters | {"ages": len(ages)}, data.features)
    np.testing.assert_allclose(actual, np.exp(compute_log_probabilities()), atol=1e-5)


def test_ohrank_svms_equal_libsvm():
    feature_map, distance = KernelMap(DATA, 1.0), AGES[:, None] - [20.5, 44.5]
    costs = np.abs(distance) / 5
    parameters = feature_map.to_parameters(
        *AdmmSvmSolver(feature_map.coordinates).solve(np.sign(distance), costs, 400)
    )
    for k in range(2):
        svm = SVC(gamma=float(parameters["gamma"]), tol=1e-6).fit(
            X, distance[:, k] > 0, costs[:, k].copy()
        )
        np.testing.assert_allclose(
            decision_function(parameters, X)[:, k], svm.decision_function(X), atol=0.01
        )


def test_kpls_equals_pls_in_the_kernel_space():
    model = agecli.KPLS(components=5).fit(X, AGES)
    values, vectors = np.linalg.eigh(
        rbf_kernel(X.astype(float), gamma=float(model.estimator_.parameters["gamma"]))
    )
    coordinates = vectors * np.sqrt(values.clip(0))
    expected = PLSRegression(5, scale=False).fit(coordinates, AGES).predict(coordinates)
    np.testing.assert_allclose(model.predict(X), expected.clip(5, 69), atol=0.05)


@pytest.mark.parametrize("estimator", [agecli.KPLS, agecli.OHRank])
def test_kernel_methods_report_the_nystroem_approximation(estimator, monkeypatch):
    exact = estimator().fit(X, AGES)
    monkeypatch.setattr(kernel_map, "NYSTROEM_COMPONENT_COUNT", 120)
    approximate = estimator().fit(X, AGES)
    assert (
        not exact.estimator_.get_messages()
        and "approximates" in approximate.estimator_.get_messages()[0]
    )
    assert np.abs(exact.predict(X) - approximate.predict(X)).mean() < 1
