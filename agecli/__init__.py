"""Age estimation from face images. See `docs/service.md` and `docs/python.md` for the API."""

import importlib

TYPE_CHECKING = False  # importing `typing` would slow down `agecli --help`
if TYPE_CHECKING:
    from agecli import metrics
    from agecli.errors import AgecliError
    from agecli.estimators import BFGSLDL, CELDL, CPNN, IISLDL, KPLS, MFA, SCELDL, OHRank
    from agecli.features.base import FeatureExtractor
    from agecli.features.bif.compute import bif
    from agecli.inference.api import predict
    from agecli.inference.prediction import FacePrediction
    from agecli.inference.predictor import AgePredictor
    from agecli.learning.methods.base import Method

__version__ = "0.3.0"
__all__ = [
    "BFGSLDL",
    "CELDL",
    "CPNN",
    "IISLDL",
    "KPLS",
    "MFA",
    "SCELDL",
    "AgePredictor",
    "AgecliError",
    "FacePrediction",
    "FeatureExtractor",
    "Method",
    "OHRank",
    "bif",
    "metrics",
    "predict",
]

# Imported on first use, so that the command line starts quickly.
_EXPORT_MODULES = {
    "AgecliError": "errors",
    "AgePredictor": "inference.predictor",
    "FacePrediction": "inference.prediction",
    "FeatureExtractor": "features.base",
    "Method": "learning.methods.base",
    "bif": "features.bif.compute",
    "predict": "inference.api",
    **dict.fromkeys(
        ["MFA", "SCELDL", "CELDL", "IISLDL", "BFGSLDL", "CPNN", "OHRank", "KPLS"], "estimators"
    ),
}


def __getattr__(name: str) -> object:
    if name == "metrics":
        return importlib.import_module("agecli.metrics")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'agecli' has no attribute {name!r}")
    return getattr(importlib.import_module(f"agecli.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
