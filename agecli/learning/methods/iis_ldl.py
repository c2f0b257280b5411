"""IIS-LDL (Geng, Yin and Zhou, TPAMI 2013): p = softmax(θx), by improved iterative scaling."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agecli.learning.distributions import softmax
from agecli.learning.methods.base import PathMethod
from agecli.learning.methods.bfgs_ldl import (
    append_bias_column,
    initialize_from_prior,
    predict,
    to_parameters,
)
from agecli.learning.training_data import Parameters, TrainingData

PARAM_GRID = {"iterations": (25, 50, 100, 200, 300, 450, 700, 1000)}
ROW_GROUP_COUNT = 6


def iter_fits(
    data: TrainingData, iterations: Sequence[int]
) -> Iterator[tuple[dict[str, Any], Parameters]]:
    """Each step δ_jk solves Σ_i d_ij x_ik = Σ_i p_ij x_ik exp(δ_jk sign(x_ik) x#_i).

    Rows are grouped by x# = Σ_k |x_k|, and each takes its group's largest. That keeps the bound by
    which no step lowers the likelihood, and turns the sums over rows into matrix products.
    """
    x, theta = append_bias_column(data.features), initialize_from_prior(data)
    observed = x.T @ data.targets
    l1_norms = np.abs(x).sum(1)
    groups = np.array_split(np.argsort(l1_norms), min(ROW_GROUP_COUNT, len(x)))
    exponents = np.array([sign * l1_norms[rows].max() for rows in groups for sign in (1, -1)])
    exponents = exponents.astype(np.float32)[:, None, None]
    group_features = [
        (x[r], np.hstack([np.maximum(x[r], 0), np.minimum(x[r], 0)]).T) for r in groups
    ]
    max_step = 1 / l1_norms.max()  # keeps a step finite where an equation has no root
    for iteration in range(1, max(iterations) + 1):
        expected = np.array([signed @ softmax(rows @ theta) for rows, signed in group_features])
        expected = expected.reshape(len(exponents), *theta.shape)
        step = np.zeros_like(theta)
        for _ in range(2):  # Newton's method; the steps are small, so two iterations suffice
            terms = expected * np.exp(exponents * step)
            step += (observed - terms.sum(0)) / ((terms * exponents).sum(0) + 1e-12)
            step = step.clip(-max_step, max_step)
        theta += step
        if iteration in iterations:
            yield {"iterations": iteration}, to_parameters(theta)


IIS_LDL = PathMethod("IIS-LDL", iter_fits, predict, PARAM_GRID, PARAM_GRID)
