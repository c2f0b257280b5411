"""KPLS (Guo and Mu, CVPR 2011): partial least squares regression in an RBF kernel's space."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agecli.learning.methods.kernel_map import KernelMap, KernelMethod, decision_function
from agecli.learning.training_data import Parameters, TrainingData

PARAM_GRID = {
    "width": (0.1, 0.4, 1.5),
    "root": (False, True),  # regress the root of age, since faces change fastest when young
    "components": (1, 2, 3, 4, 6, 8, 11, 15, 20, 30, 45),
}


def predict(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    """Return an age for each row, `(n,)`."""
    values = decision_function(parameters, features)
    return np.square(np.maximum(values, 0)) if parameters["root"] else values


def iter_fits(
    data: TrainingData,
    width: Sequence[float],
    root: Sequence[bool],
    components: Sequence[int],
) -> Iterator[tuple[dict[str, Any], Parameters]]:
    """Yield a fit for each combination; those of one `width` share a kernel map."""
    for gamma_scale in width:
        kernel_map = KernelMap(data, gamma_scale)
        for use_sqrt in root:
            response = np.sqrt(data.ages) if use_sqrt else data.ages
            path = _iter_pls_weights(
                kernel_map.coordinates, response - response.mean(), max(components)
            )
            for component_count, weights in enumerate(path, 1):
                if component_count in components:
                    parameters = kernel_map.to_parameters(weights, np.asarray(response.mean())) | {
                        "root": np.array(use_sqrt)
                    }
                    yield (
                        {"width": gamma_scale, "root": use_sqrt, "components": component_count},
                        parameters,
                    )


def _iter_pls_weights(
    x: np.ndarray, response: np.ndarray, max_components: int
) -> Iterator[np.ndarray]:
    """Yield PLS1's weights after 1, 2, ... components, without deflating a copy of x."""
    residual, weights = response.astype(np.float32), np.zeros(x.shape[1], np.float32)
    scores = np.zeros((max_components, len(x)), np.float32)
    directions = np.zeros((max_components, x.shape[1]), np.float32)
    for k in range(max_components):
        direction = residual @ x
        score = x @ direction
        loadings = scores[:k] @ score
        score, direction = score - loadings @ scores[:k], direction - loadings @ directions[:k]
        if (score_norm := np.linalg.norm(score)) > 1e-6 * np.linalg.norm(response):
            scores[k], directions[k] = score / score_norm, direction / score_norm
            coefficient = scores[k] @ residual
            residual, weights = (
                residual - coefficient * scores[k],
                weights + coefficient * directions[k],
            )
        yield weights


KPLS = KernelMethod("KPLS", iter_fits, predict, PARAM_GRID)
