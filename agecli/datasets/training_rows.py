"""Validation of the rows that a model is trained on."""

import numpy as np

from agecli.datasets.records import Records
from agecli.errors import AgecliError
from agecli.limits import MIN_TRAINING_ROWS


def check_training_rows(records: Records, rows: np.ndarray) -> np.ndarray:
    """Return `rows`, or raise an error if they are too few or all have one age."""
    if len(rows) < MIN_TRAINING_ROWS:
        raise AgecliError(
            f"too few faces: {len(rows)} with an age to train on, "
            f"where at least {MIN_TRAINING_ROWS} are needed"
        )
    if np.ptp(np.rint(records.age[rows])) == 0:
        raise AgecliError(
            f"every training face has one age ({records.age[rows[0]]:g}); two are needed"
        )
    return rows
