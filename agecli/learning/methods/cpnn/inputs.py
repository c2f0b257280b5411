"""CPNN's age input."""

import numpy as np


def get_age_inputs(age_count: int) -> np.ndarray:
    """Return the age bins scaled to ±1, `(age_count,)`."""
    return np.linspace(-1, 1, age_count, dtype=np.float32)
