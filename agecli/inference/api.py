"""`agecli.predict`: the rows of one image, without an `AgePredictor` to keep."""

import contextlib
import os
from functools import lru_cache
from numbers import Real
from pathlib import PurePath
from typing import Any

from agecli.errors import AgecliError
from agecli.inference.inputs import ImageInput, PathInput, get_input_path, read_input
from agecli.inference.prediction import PredictionRow
from agecli.inference.predictor import AgePredictor
from agecli.store.model import BUNDLED


def predict(
    photo: ImageInput,
    *,
    model: PathInput = BUNDLED,
    detector: str | None = None,
    coverage: float = 0.9,
    over: float | None = None,
    max_false_accept: float | None = None,
    distribution: bool = False,
    aligned: bool = False,
) -> list[PredictionRow]:
    """Estimate the age of each face in an image.

    Parameters
    ----------
    photo : path, bytes, binary file, Pillow image or ndarray
        An array has shape `(height, width)` or `(height, width, 3 or 4)`, in RGB order.
    model, detector, coverage, aligned
        As for `AgePredictor`. The four most recent combinations stay loaded.
    over, max_false_accept, distribution
        As for `FacePrediction.to_dict`.

    Returns
    -------
    list of dict
        A row for each face, from left to right, as `agecli predict --json` prints them. An image
        without a usable face, or a damaged file, gives one row whose `age` is None.

    Raises
    ------
    AgecliError
        If `photo` is a path that does not exist or is no image type, or a parameter is invalid.
    """
    arguments: tuple[Any, ...] = (model, coverage, detector, aligned, _get_file_version(model))
    is_hashable = all(isinstance(value, str | PurePath | Real | None) for value in arguments[:-1])
    predictor = (_load_predictor if is_hashable else _load_predictor.__wrapped__)(*arguments)
    if (path := get_input_path(photo)) is None:
        photo = read_input(photo)
    elif not os.path.isfile(path):
        raise AgecliError(f"{path}: no such file")
    (faces,) = predictor.predict_batch([photo], jobs=1)
    return [
        face.to_dict(over=over, max_false_accept=max_false_accept, distribution=distribution)
        for face in faces
    ]


def _get_file_version(model: object) -> tuple[int, ...]:
    if (path := get_input_path(model)) not in (None, BUNDLED):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(str(path))
            return status.st_dev, status.st_ino, status.st_mtime_ns
    return ()


@lru_cache(maxsize=4, typed=True)
def _load_predictor(
    model: PathInput,
    coverage: float,
    detector: str | None,
    aligned: bool,
    file_version: tuple[int, ...],
) -> AgePredictor:
    return AgePredictor(model, coverage, detector=detector, aligned=aligned)
