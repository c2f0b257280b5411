import numpy as np
import pytest
from helpers import import_rows, invoke_cli, make_age_features
from scipy.special import softmax
from sklearn.ensemble import RandomForestRegressor
from sklearn.svm import SVR

from agecli import AgecliError
from agecli.cli.options import CommaSeparatedList, MethodName
from agecli.config import PipelineConfig
from agecli.learning.fitting import fit_estimator, load_method
from agecli.learning.training_data import TrainingData

X, AGES = make_age_features(80, 4)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("sklearn.svm:SVR", SVR()),
        (
            "sklearn.svm:SVR(C=1e1, kernel=poly,shrinking=false)",
            SVR(C=10, kernel="poly", shrinking=False),
        ),
        (
            "sklearn.ensemble:RandomForestRegressor(n_estimators=3)",
            RandomForestRegressor(3, random_state=7),
        ),
    ],
)
def test_predictions_equal_the_regressor(name, reference):
    estimator = fit_estimator(
        TrainingData.from_ages(X, AGES, seed=7), PipelineConfig(method=name), {}
    )
    expected = reference.fit(X.astype(float), AGES).predict(X).clip(AGES.min(), AGES.max())
    np.testing.assert_allclose(estimator.predict_age(X)[0], expected)


def test_single_output_regressor_learns_unordered_labels():
    targets, config = softmax(X, axis=1), PipelineConfig(method="sklearn.svm:SVR(epsilon=0.01)")
    estimator = fit_estimator(TrainingData.from_distributions(X, targets, None), config, {})
    predicted = estimator.predict_distribution(X)[1]
    np.testing.assert_allclose(predicted.sum(1), 1)
    assert np.abs(predicted - targets).mean() < 0.02


def test_list_splits_only_outside_parentheses():
    names = [
        "kpls",
        "sklearn.neural_network:MLPRegressor(hidden_layer_sizes=(8,4),tol=1)",
        "bundled",
    ]
    assert (
        CommaSeparatedList(MethodName(("bundled",))).convert(",".join(names), None, None) == names
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sklearn.svm:SVR(C=len('a'))", "literal values"),
        ("sklearn.svm:SVR(10)", "literal values"),
        ("sklearn.svm:SVR(C=1", "literal values"),
        ("sklearn.svm:SVR(C=1)(C=2)", "literal values"),
        ("sklearn.svm:SVR(cost=1)", "cost"),
        ("sklearn.svm:Missing", "cannot be imported"),
        ("sklearn.svm:SVC", "regressor class"),
        ("os:getcwd", "regressor class"),
    ],
)
def test_invalid_specification_is_rejected(name, message):
    with pytest.raises(AgecliError, match=message):
        load_method(name)


def test_evaluate_accepts_a_regressor_and_train_rejects_it(empty_directory):
    import_rows(X, AGES)
    assert (
        invoke_cli("evaluate --folds 2 --json --method sklearn.linear_model:Ridge").json["mae"] < 5
    )
    assert "'C' parameter" in invoke_cli("evaluate --method sklearn.svm:SVR(C=-1)", status=1).err
    assert "no import path" in invoke_cli("train --method sklearn.svm:SVR", status=1).err
    assert not (empty_directory / "artifacts/model.h5").exists()
