"""Recognition of faces whose age lies outside a model's training range.

A model can give such a face any estimate inside its range, so its own output cannot reveal it.
The bundled model, which spans all ages, can.
"""

import numpy as np

from agecli.model import MAX_COMPLETE_LOW_AGE, MIN_COMPLETE_HIGH_AGE, AgeModel
from agecli.store.model import load_bundled_model

MIN_OUTSIDE_PROBABILITY = 0.1


def find_faces_outside_range(model: AgeModel, bundled_features: np.ndarray) -> np.ndarray:
    """Return which faces `(n,)` may be outside the model's range, by their `bundled_features`."""
    low, high = model.age_range
    low = low if low > MAX_COMPLETE_LOW_AGE else -np.inf
    high = high if high < MIN_COMPLETE_HIGH_AGE else np.inf
    # The bundled model requires agecli's own alignment.
    if (np.isinf(low) and np.isinf(high)) or model.extractor.pre_aligned:
        return np.zeros(len(bundled_features), bool)
    reference = load_bundled_model()
    estimates = reference.predict(bundled_features, coverage=0.9)
    age_bins = reference.estimator.age_bins
    is_outside = (age_bins < low) | (age_bins > high)
    return estimates.distributions[:, is_outside].sum(1) >= MIN_OUTSIDE_PROBABILITY
