"""The methods' equations, in their direct form, for tests and benchmarks to check against."""

import cv2
import numpy as np
from scipy.special import expit, log_softmax

from agecli.features.bif import gabor


def compute_bif(image, filters, pool=np.std):
    values = []
    for angle in range(8):
        for band in range(8):
            pair = [cv2.filter2D(image, -1, filters[2 * band + i][angle]) for i in (0, 1)]
            max_response, step = np.maximum(*pair), 3 + band
            starts = range(0, 60 - 2 * step + 1, step)
            values += [
                pool(max_response[y : y + 2 * step, x : x + 2 * step])
                for y in starts
                for x in starts
            ]
    return np.array(values)


def create_opencv_filters():
    filter_parameters = zip(gabor.FILTER_SIZES, gabor.SIGMAS, gabor.WAVELENGTHS, strict=True)
    return [
        gabor.create_gabor_filters(size, std, wavelength) / (2 * std**2 / gabor.GAMMA)
        for size, std, wavelength in filter_parameters
    ]


def get_opencv_cell_mask():
    """Return the mask of agecli's 7,152 cells among OpenCV's 8,792, which include clipped ones."""
    masks = []
    for step in list(range(3, 11)) * 8:
        index = np.arange(-(-60 // step))
        is_complete = (index >= 1) & (index <= 60 // step - 1)
        masks.append(np.outer(is_complete, is_complete).ravel())
    return np.concatenate(masks)


def compute_activations(parameters, x, form):
    z = x @ parameters["weights"] + parameters["offsets"]
    f = {"linear": z, "quadratic": z + z**2 / 16, "sigmoid": 8 * expit(z / 2) - 4}[form]
    return f[:, None, :] + parameters["u"]


def compute_log_probabilities(parameters, x, form):
    return log_softmax(
        parameters["b"] + np.logaddexp(0, compute_activations(parameters, x, form)).sum(2), axis=1
    )


def compute_objective(parameters, x, d, sparsity, form):
    off = 1 - expit(compute_activations(parameters, x, form))
    return (
        (d * (compute_log_probabilities(parameters, x, form) + sparsity * off.sum(2))).sum(1).mean()
    )


def compute_linear_gradients(parameters, x, d, sparsity):
    s, error = (
        expit(compute_activations(parameters, x, "linear")),
        d - np.exp(compute_log_probabilities(parameters, x, "linear")),
    )
    g = error[:, :, None] * s - sparsity * d[:, :, None] * s * (1 - s)
    return {
        "weights": x.T @ g.sum(1) / len(x),
        "offsets": g.sum(1).mean(0),
        "u": g.mean(0),
        "b": error.mean(0),
    }


def compute_numeric_gradient(function, values, step=1e-5):
    gradient = np.zeros_like(values)
    for index in np.ndindex(values.shape):
        values[index] += step
        upper_value = function()
        values[index] -= 2 * step
        gradient[index] = (upper_value - function()) / (2 * step)
        values[index] += step
    return gradient
