import numpy as np
import pytest
import reference
from helpers import make_age_features
from hypothesis import given
from hypothesis import strategies as st

from agecli import SCELDL, AgecliError
from agecli.config import FORMS, PipelineConfig
from agecli.learning.distributions import compute_point_estimate
from agecli.learning.methods.sce_ldl.method import compute_active_fraction, predict
from agecli.learning.methods.sce_ldl.trainer import Trainer
from agecli.learning.training_data import TrainingData


def make_problem(seed, row_count=7, feature_count=5, hidden=6, ages=9, x_scale=1.0, u_scale=1.0):
    rng = np.random.default_rng(seed)
    shapes = {"weights": (feature_count, hidden), "offsets": hidden, "u": (ages, hidden), "b": ages}
    parameters = {
        k: rng.normal(size=shape) * (u_scale if k == "u" else 1) for k, shape in shapes.items()
    }
    parameters = {k: v.astype("f").astype(float) for k, v in parameters.items()}
    x = (rng.normal(size=(row_count, feature_count)) * x_scale).astype("f")
    return parameters, x, rng.dirichlet(np.ones(ages), row_count).astype("f")


def compute_kernel_gradients(parameters, x, d, sparsity, form="linear"):
    """Take one SGD step at a huge rate, so that rounding of the parameters is negligible."""
    trainer = Trainer(
        parameters, PipelineConfig(optimizer="sgd", sparsity=sparsity, form=form), len(x)
    )
    data, zero_noise = TrainingData(x, None, None, d), np.zeros(x.shape[1], "f")
    totals = trainer.run_epoch(data, np.full((1, 2), 1e4), zero_noise, np.random.default_rng(0))
    return {k: (v - parameters[k]) / 1e4 for k, v in trainer.get_parameters().items()}, totals


@pytest.mark.parametrize("form", FORMS)
def test_gradients_equal_the_numeric_gradient(form):
    parameters, x, d = make_problem(0)
    actual, (likelihood, activity) = compute_kernel_gradients(parameters, x, d, 0.3, form)

    def compute_objective():
        return reference.compute_objective(parameters, x, d, 0.3, form)

    assert likelihood + 0.3 * (6 - activity) == pytest.approx(compute_objective(), abs=1e-4)
    for name, values in parameters.items():
        np.testing.assert_allclose(
            actual[name], reference.compute_numeric_gradient(compute_objective, values), atol=2e-5
        )


@given(
    st.integers(0, 999),
    st.integers(1, 40),
    st.integers(1, 140),
    st.integers(1, 170),
    st.integers(1, 121),
)
def test_gradients_agree_at_any_size(seed, row_count, feature_count, hidden, ages):
    parameters, x, d = make_problem(
        seed, row_count, feature_count, hidden, ages, x_scale=feature_count**-0.5
    )
    actual, expected = (
        compute_kernel_gradients(parameters, x, d, 0.01)[0],
        reference.compute_linear_gradients(parameters, x, d, 0.01),
    )
    for name in parameters:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)


@pytest.mark.parametrize("x_scale", [0, 1, 30, 1e3, 1e8])
@pytest.mark.parametrize("u_scale", [0, 5, 7, 50, 1e4])
def test_gradients_agree_on_extreme_inputs(x_scale, u_scale):
    parameters, x, d = make_problem(1, hidden=50, x_scale=x_scale, u_scale=u_scale)
    actual, expected = (
        compute_kernel_gradients(parameters, x, d, 0.1)[0],
        reference.compute_linear_gradients(parameters, x, d, 0.1),
    )
    for name in parameters:
        tolerance = 1e-3 * max(
            np.abs(expected[name]).max(), x_scale if name == "weights" else 0, 1e-3
        )
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("x_scale", [1, 1e4])
@pytest.mark.parametrize(("hidden", "u_scale"), [(6, 1), (6, 7), (6, 100), (150, 4), (400, 4)])
def test_prediction_equals_the_formula(form, x_scale, hidden, u_scale):
    parameters, x, _ = make_problem(2, hidden=hidden, x_scale=x_scale, u_scale=u_scale)
    parameters32 = {k: v.astype("f") for k, v in parameters.items()} | {"form": FORMS.index(form)}
    expected = np.exp(reference.compute_log_probabilities(parameters, x, form))
    np.testing.assert_allclose(predict(parameters32, x), expected, atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_learns_with_every_form(form):
    x, ages = make_age_features(900)
    model = SCELDL(form=form).fit(x[:700], ages[:700])
    assert np.abs(model.predict(x[700:]) - ages[700:]).mean() < 3.5
    assert model.loss_curve_[-1] < model.loss_curve_[0]


def test_lambda_deactivates_units():
    x, ages = make_age_features(600)
    active_fractions = []
    for sparsity in (0, 0.2):
        model = SCELDL(sparsity=sparsity).fit(x, ages)
        active_fractions.append(
            compute_active_fraction(
                model.estimator_.parameters, x, model.predict_distribution(x)
            ).mean()
        )
    assert active_fractions[1] < 0.7 * active_fractions[0]


def test_divergence_is_an_error():
    with pytest.raises(AgecliError, match="diverged"):
        SCELDL(optimizer="sgd", rate=1e4).fit(*make_age_features())


def test_targets_use_a_known_std_and_floor_zero():
    data = TrainingData.from_ages(
        np.zeros((5, 1)), np.array([0, 40, 40, 40, 80.0]), np.array([1, 4, 0, np.nan, 1])
    )
    stds = np.sqrt(data.targets @ (data.age_bins - 40) ** 2)[1:4]
    np.testing.assert_allclose(stds, [4, 0.46, 3], atol=0.01)


def test_point_estimate_rules():
    p, age_bins = np.array([[0.4, 0.2, 0.1, 0.3]]), np.arange(10.0, 14)
    estimates = [
        compute_point_estimate(p, age_bins, rule)[0] for rule in ("mode", "median", "mean")
    ]
    np.testing.assert_allclose(estimates, [10, 11, 11.3])
