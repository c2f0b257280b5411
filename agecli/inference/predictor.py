"""`AgePredictor`: a model and a detector, loaded once, for any number of images."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, chain, islice
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from agecli.constraints import Choices, Interval, check_parameter
from agecli.errors import AgecliError, ImageError
from agecli.faces.detectors import resolve_detector
from agecli.faces.geometry import CROP_SIZE
from agecli.inference.estimation import AgeEstimator
from agecli.inference.inputs import (
    ImageInput,
    PathInput,
    VideoInput,
    get_input_path,
    validate_boxes,
    validate_landmarks,
)
from agecli.inference.localization import (
    LocatedFace,
    create_failure,
    create_no_face,
)
from agecli.inference.locator import Animation, FaceLocator, ImageRequest, LocatorResult
from agecli.inference.prediction import FacePrediction
from agecli.limits import MAX_PIXELS
from agecli.model import AgeEstimates, check_input_type
from agecli.runtime.parallel import get_cpu_count
from agecli.store.model import BUNDLED, open_model

logger = logging.getLogger(__name__)

DEFAULT_SAMPLING_INTERVAL = 0.5  # seconds
BATCH_SIZE = 16  # images whose faces share one call of the model


class AgePredictor:
    """Estimates the age of the faces in images and videos.

    An instance can be shared by threads, used after a fork, and pickled.

    Parameters
    ----------
    model : str or path-like, default="bundled"
        A model file that `agecli train` wrote, or "bundled".
    coverage : float, default=0.9
        The fraction of true ages that the interval from `low` to `high` contains.
    detector : {"yunet", "cascade"} or False, optional
        By default YuNet if its weights are available, else the cascade. With False no detector
        is loaded, and every call needs `landmarks` or aligned crops.
    faces : {"all", "largest"}, default="all"
        Which of the detected faces in an image or frame get a prediction.
    aligned : bool, default=False
        Whether the images are aligned crops, for a model trained with `align --aligned`.
    max_pixels : int, default=250_000_000
        A larger image or frame is rejected before it is decoded.

    Attributes
    ----------
    model_name : str
    age_model : AgeModel

    Raises
    ------
    AgecliError
        If a parameter is invalid or the model cannot be loaded.
    """

    def __init__(
        self,
        model: PathInput = BUNDLED,
        coverage: float = 0.9,
        *,
        detector: str | Literal[False] | None = None,
        faces: Literal["all", "largest"] = "all",
        aligned: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        if (model_name := get_input_path(model)) is None:
            raise AgecliError(f"model must be a path or {BUNDLED!r}, got {model!r:.200}")
        if coverage not in Interval(0, 1, excludes_low=True) or coverage == 1:
            raise AgecliError(f"coverage must be a number in (0, 1), got {coverage!r}")
        check_parameter("faces", faces, Choices(("all", "largest")))
        check_parameter("aligned", aligned, Choices((False, True)))
        check_parameter("max_pixels", max_pixels, Interval(1, MAX_PIXELS, is_integer=True))
        self.model_name = model_name
        self.age_model, self.header = open_model(model_name)
        check_input_type(self.age_model, model_name, aligned)
        self.estimator = AgeEstimator(self.age_model, model_name, coverage)
        detector_spec = None
        if detector is not False and not aligned:
            detector_spec = resolve_detector(detector, logger.warning)
        self.locator = FaceLocator(detector_spec, faces == "largest", aligned, max_pixels)

    def __repr__(self) -> str:
        return f"AgePredictor(model={self.model_name!r}, coverage={self.estimator.coverage})"

    def predict(
        self, image: ImageInput, boxes: ArrayLike | None = None, landmarks: ArrayLike | None = None
    ) -> list[FacePrediction]:
        """Estimate the age of each face in one image.

        Parameters
        ----------
        image : path, bytes, binary file, Pillow image or ndarray
            An array has shape `(height, width)` or `(height, width, 3 or 4)`, in RGB order.
        boxes : array-like of shape (n, 4), optional
            `[x, y, width, height]` of the faces to predict, in pixels of the upright image.
        landmarks : array-like of shape (n, 5, 2), optional
            Eye centers, nose tip and mouth corners, from left to right. No detector runs.

        Returns
        -------
        list of FacePrediction
            From left to right, or in the order of `boxes` or `landmarks`. It is never empty: an
            image without a face gives one prediction whose `reason_code` is "no_face".

        Raises
        ------
        AgecliError
            If the image cannot be read or decoded, or a parameter is invalid.
        """
        requests = [self._create_request(image, boxes, landmarks)]
        results = self.locator.locate_requests(requests)
        if isinstance(results[0], ImageError):
            with _prefix_path(image):
                raise results[0]
        return self._estimate_ages(requests, results)[0]

    def predict_batch(
        self,
        images: Iterable[ImageInput],
        boxes: Sequence[ArrayLike | None] | None = None,
        landmarks: Sequence[ArrayLike | None] | None = None,
        *,
        jobs: int | None = None,
    ) -> list[list[FacePrediction]]:
        """Estimate the age of each face in several images.

        Parameters
        ----------
        images : iterable of images, or ndarray of shape (n, height, width, 3)
        boxes, landmarks : sequence, optional
            For each image, what `predict` takes, or None to detect its faces.
        jobs : int, optional
            The number of threads; by default one for each core.

        Returns
        -------
        list of list of FacePrediction
            A list for each image. One that cannot be read or decoded raises nothing, and gives
            one prediction with a `reason_code`.
        """
        is_single_image = isinstance(images, str | bytes | bytearray) or hasattr(images, "read")
        if isinstance(images, np.ndarray) and images.dtype.kind in "uif":
            is_single_image = images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
        if is_single_image or not isinstance(images, Iterable):
            raise AgecliError(
                f"images must be an iterable of images, got one {type(images).__name__}; "
                "use `predict` for a single image"
            )
        jobs = _get_job_count(jobs)
        images = list(images)
        requests = [
            self._create_request(*arguments)
            for arguments in zip(
                images,
                _expand_per_image("boxes", boxes, len(images)),
                _expand_per_image("landmarks", landmarks, len(images)),
                strict=True,
            )
        ]
        batch_size = max(min(BATCH_SIZE, len(requests) // jobs), 1)
        batches = list(batched(requests, batch_size, strict=False))
        if jobs == 1 or len(batches) < 2:
            return list(chain.from_iterable(map(self._predict_requests, batches)))
        with ThreadPoolExecutor(jobs) as pool:  # a pool that outlived the call would break a fork
            return list(chain.from_iterable(pool.map(self._predict_requests, batches)))

    def predict_video(
        self,
        video: VideoInput,
        *,
        every: float = DEFAULT_SAMPLING_INTERVAL,
        per_frame: bool = False,
        jobs: int | None = None,
    ) -> list[FacePrediction]:
        """Estimate the age of each person in a video or an animated image.

        Parameters
        ----------
        video : path, bytes or binary file
        every : float, default=0.5
            The interval between sampled frames, in seconds; 0 samples every frame.
        per_frame : bool, default=False
            Whether to return each sampled frame's predictions instead of one for each track.
        jobs : int, optional
            The number of threads; by default one for each core.

        Returns
        -------
        list of FacePrediction
            In order of first appearance. If the file is damaged or truncated, the predictions for
            what was read are followed by one with a `reason_code`.

        Raises
        ------
        AgecliError
            If the file cannot be opened as a video, or a parameter is invalid.
        """
        from agecli.inference.video import VideoAnalysis

        check_parameter("every", every, Interval(0))
        with _prefix_path(video):
            analysis = VideoAnalysis(self.locator, self.estimator, video, _get_job_count(jobs))
            return list(analysis.iter_predictions(every, per_frame))

    def predict_crops(self, crops: np.ndarray) -> AgeEstimates:
        """Estimate ages from the aligned crops that `agecli align` stores.

        Parameters
        ----------
        crops : ndarray of shape (n, 144, 144, 3) and dtype uint8

        Returns
        -------
        AgeEstimates
            Unrounded `ages`, `low` and `high` of shape `(n,)`, and the calibrated `distributions`
            of shape `(n, age_count)`, for every crop, whatever its quality.
        """
        crops = np.asarray(crops)
        if crops.shape[1:] != (CROP_SIZE, CROP_SIZE, 3) or crops.dtype != np.uint8:
            raise AgecliError(
                f"crops must have dtype uint8 and shape (n, {CROP_SIZE}, {CROP_SIZE}, 3), "
                f"got {crops.dtype} and {crops.shape}"
            )
        return self.estimator.predict_crops(crops)

    def check_threshold(self, threshold: float, max_false_accept: float | None = None) -> None:
        """Raise `AgecliError` now if predictions would reject these values later.

        Parameters
        ----------
        threshold, max_false_accept : float
            As for `FacePrediction.decide`.
        """
        self.estimator.thresholds.check_threshold(threshold)
        if max_false_accept is not None:
            self.estimator.thresholds.get_gate(threshold, max_false_accept)

    def _create_request(
        self, image: Any, boxes: ArrayLike | None, landmarks: ArrayLike | None
    ) -> ImageRequest:
        if boxes is not None and landmarks is not None:
            raise AgecliError("pass either boxes or landmarks, got both")
        if self.locator.aligned and not (boxes is None and landmarks is None):
            raise AgecliError("boxes and landmarks must be None with aligned=True")
        return ImageRequest(
            image,
            None if boxes is None else validate_boxes(boxes),
            None if landmarks is None else validate_landmarks(landmarks),
        )

    def _predict_requests(self, requests: Sequence[ImageRequest]) -> list[list[FacePrediction]]:
        return self._estimate_ages(requests, self.locator.locate_requests(requests))

    def _estimate_ages(
        self, requests: Sequence[ImageRequest], results: Sequence[LocatorResult]
    ) -> list[list[FacePrediction]]:
        """Return each request's predictions, with one pass of the model over all still faces."""
        faces_by_image: list[list[LocatedFace]] = []
        for request, result in zip(requests, results, strict=True):
            if isinstance(result, ImageError):
                result = [create_failure(result, None)]
            faces_by_image.append(
                [] if isinstance(result, Animation) else result or [create_no_face()]
            )
            for face in faces_by_image[-1]:
                face.path = get_input_path(request.image)
        predictions = iter(self.estimator.predict_faces(list(chain.from_iterable(faces_by_image))))
        return [
            self._predict_animation(result, get_input_path(request.image))
            if isinstance(result, Animation)
            else list(islice(predictions, len(faces)))
            for request, result, faces in zip(requests, results, faces_by_image, strict=True)
        ]

    def _predict_animation(self, animation: Animation, path: str | None) -> list[FacePrediction]:
        return [replace(face, path=path) for face in self.predict_video(animation.content, jobs=1)]


def _get_job_count(jobs: int | None) -> int:
    if jobs is None:
        return get_cpu_count()
    check_parameter("jobs", jobs, Interval(1, is_integer=True))
    return jobs


@contextlib.contextmanager
def _prefix_path(source: object) -> Iterator[None]:
    """Name the file in the message of an `ImageError`, which is otherwise only the reason."""
    try:
        yield
    except ImageError as error:
        if (path := get_input_path(source)) is not None:
            error.args = (f"{path}: {error}",)
        raise


def _expand_per_image(name: str, values: Sequence[Any] | None, image_count: int) -> Sequence[Any]:
    if values is None:
        return [None] * image_count
    if not hasattr(values, "__len__") or len(values) != image_count:
        raise AgecliError(
            f"{name} must have an entry for each of the {image_count} images, got {values!r:.200}"
        )
    return values
