"""Serialization of a model's calibration, under `/calibration`."""

import numpy as np

from agecli.learning.calibration import GATE_OFFSETS, Calibration, Version1Calibration
from agecli.store.artifact import Artifact


def serialize_calibration(calibration: Calibration) -> dict[str, np.ndarray]:
    """Return the datasets that hold `calibration`."""
    datasets = {
        "calibration/temperature": calibration.temperature,
        "calibration/scores": calibration.scores,
        "calibration/band_sizes": calibration.band_sizes,
        "calibration/band_edges": calibration.band_edges,
    }
    if not isinstance(calibration, Version1Calibration):
        datasets["calibration/gate_ages"] = calibration.gate_ages
        datasets["calibration/gate_probabilities"] = calibration.gate_probabilities
    return datasets


def read_calibration(file: Artifact) -> Calibration:
    """Invert `serialize_calibration`."""
    arrays = file.read_group("calibration")
    calibration_type = Calibration if "gate_ages" in arrays else Version1Calibration
    return calibration_type(
        temperature=arrays["temperature"],
        scores=arrays["scores"],
        band_sizes=arrays["band_sizes"],
        band_edges=arrays["band_edges"],
        gate_ages=arrays.get("gate_ages", np.empty(0)),
        gate_probabilities=arrays.get("gate_probabilities", np.empty((0, len(GATE_OFFSETS)))),
    )
