import tracemalloc

import numpy as np
import pytest
from helpers import make_age_features
from scipy.linalg import eigh, subspace_angles
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from agecli import MFA
from agecli.config import PipelineConfig
from agecli.learning.pca import Moments, compute_principal_components
from agecli.learning.pipeline import Labels, PreprocessedTrainingSet
from agecli.learning.reduction import fit_scaling


def make_decaying_matrix(row_count, feature_count):
    rng = np.random.default_rng(0)
    return (
        5 + rng.normal(size=(row_count, feature_count)) / np.arange(1, feature_count + 1)
    ).astype("f")


@pytest.mark.parametrize("shape", [(80, 300), (300, 40), (1700, 1600), (1600, 1700)])
def test_pca_equals_scikit_learn(shape):
    x = make_decaying_matrix(*shape)
    mean, components = compute_principal_components(x, np.arange(len(x)), False, 10)
    reference_pca = PCA(10, svd_solver="arpack", random_state=0).fit(x.astype(float))
    np.testing.assert_allclose(mean, reference_pca.mean_, atol=1e-5)
    np.testing.assert_allclose(
        np.abs((components.T * reference_pca.components_).sum(1)), 1, atol=1e-3
    )


def test_shared_moments_equal_the_fit_on_training_rows():
    x, rows = make_decaying_matrix(500, 30), np.arange(500)
    x[::5] *= 3  # the held-out rows are unlike the rest
    training = rows[rows % 5 > 0]
    moments = Moments.from_matrix(x, rows, True).subtract_rows(x, rows[::5], True)
    shared, direct = (
        compute_principal_components(x, training, True, 5, m) for m in (moments, None)
    )
    for actual, expected in zip(shared, direct, strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_mfa_equals_the_dense_formula():
    x, ages = make_age_features(200, 8)
    ages = ages // 8 * 8
    distances, age_gaps = cdist(x, x) + np.diag([np.inf] * 200), np.abs(ages[:, None] - ages)
    scatters = []
    for allowed, k in ((age_gaps > 10, 6), (age_gaps == 0, 3)):
        graph = np.zeros((200, 200))
        np.put_along_axis(graph, np.where(allowed, distances, np.inf).argsort(1)[:, :k], 1, 1)
        graph = np.maximum(graph, graph.T)
        scatters.append(x.T @ (np.diag(graph.sum(1)) - graph) @ x / graph.sum())
    penalty, intrinsic = scatters
    expected = eigh(penalty, intrinsic + 0.5 * np.trace(intrinsic) / 8 * np.eye(8))[1][:, -3:]
    actual = MFA(3, k1=3, k2=6, gap=10, ridge=0.5).fit(x, ages).components_.T
    assert subspace_angles(actual, expected).max() < 1e-2


def test_mfa_finds_age_among_columns_of_higher_variance():
    x, ages = make_age_features(1500, 6)
    x[:, 2:] *= 1.5
    assert abs(np.corrcoef(MFA(1).fit_transform(x, ages)[:, 0], ages)[0, 1]) > 0.85


def test_mfa_allocates_no_square_matrix():
    x, ages = make_age_features(12_000, 20)
    tracemalloc.start()
    MFA(5).fit(x, ages)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2  # a byte for each pair


def test_z_scores_are_finite_for_a_constant_column():
    x = make_decaying_matrix(50, 4)
    x[:, 1], x[:, 2] = 0, 1e6 + 0.1
    z = fit_scaling(x, np.arange(50), "zscore").transform(x.copy())
    np.testing.assert_allclose(z.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(z.std(0), [1, 0, 0, 1], atol=1e-4)


@pytest.mark.parametrize(("shape", "shares_moments"), [((30, 100), False), ((300, 20), True)])
def test_copies_do_not_change_the_preprocessor(shape, shares_moments):
    x, ages = make_age_features(*shape)
    rows, config = np.arange(len(x)), PipelineConfig(extractor="import")
    expected = PreprocessedTrainingSet.prepare(x, Labels(ages, None, rows), rows, config).features
    copies = x + np.random.default_rng(0).normal(0, 0.01, x.shape).astype("f")
    matrix, groups, all_rows = np.vstack([x, copies]), np.tile(rows, 2), np.arange(2 * len(x))
    moments = Moments.from_matrix(matrix, all_rows, False) if shares_moments else None
    labels = Labels(np.tile(ages, 2), None, groups, duplicate_groups=groups)
    actual = PreprocessedTrainingSet.prepare(matrix, labels, all_rows, config, moments).features
    np.testing.assert_allclose(actual[: len(x)], expected, atol=0.01)
