import numpy as np
import pytest
from helpers import invoke_cli
from scipy.io import savemat
from scipy.special import softmax

from agecli import metrics
from agecli.config import PipelineConfig
from agecli.learning.pipeline import Labels, PreprocessedTrainingSet

X = np.random.default_rng(0).normal(size=(300, 30)).astype("f")
PREDICTABLE = softmax(X[:, :5], axis=1)
RANDOM = np.random.default_rng(1).dirichlet(np.ones(5), 300)


def compute_kl_ratio(method, targets):
    """Return the test KL divergence relative to that of the mean distribution."""
    config = PipelineConfig(extractor="import", reduce="none", noise="auto", method=method)
    labels = Labels(np.full(300, np.nan), None, np.arange(300), targets)
    training = PreprocessedTrainingSet.prepare(X, labels, np.arange(200), config)
    predicted = training.fit(config).predict_distribution(training.preprocessor.transform(X[200:]))[
        1
    ]
    mean = np.tile(targets[:200].mean(0), (100, 1))
    return metrics.kl_divergence(targets[200:], predicted) / metrics.kl_divergence(
        targets[200:], mean
    )


@pytest.mark.parametrize("method", ["sce-ldl", "bfgs-ldl"])
def test_tuning_fits_signal_and_not_noise(method):
    assert compute_kl_ratio(method, PREDICTABLE) < 0.1
    assert compute_kl_ratio(method, RANDOM) < 1.02


def test_commands_use_the_defaults_of_distributions_and_reject_age_methods(empty_directory):
    savemat("data.mat", {"features": X[:60], "labels": PREDICTABLE[:60]})
    invoke_cli("features import data.mat --distributions labels")
    assert "no reduction" in invoke_cli("evaluate --folds 2 --epochs 2").err
    assert "needs ages" in invoke_cli("evaluate --folds 2 --reduce mfa", status=1).err
    assert "kpls" in invoke_cli("evaluate --folds 2 --method kpls", status=1).err
    assert "--distributions" in invoke_cli("train", status=1).err
