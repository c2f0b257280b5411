"""Predictions for a video: sample frames, track faces, and combine each track's estimates."""

import contextlib
import io
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import numpy as np

from agecli.errors import AgecliError, ImageError
from agecli.inference.estimation import AgeEstimator
from agecli.inference.inputs import VideoInput, get_input_path, read_input
from agecli.inference.localization import (
    UNCERTAIN_FACE,
    LocatedFace,
    create_failure,
    create_no_face,
)
from agecli.inference.locator import FaceLocator
from agecli.inference.prediction import FacePrediction
from agecli.inference.tracking import MAX_CHANGE_COUNT, FaceTracker
from agecli.media.errors import ImageReadError
from agecli.media.image import DecodedImage
from agecli.media.video import Frame, FrameReader, open_frames

type _Sample = tuple[Frame, list[tuple[float, np.ndarray]]]  # with the thumbnails up to it


@contextlib.contextmanager
def open_video(video: VideoInput, max_pixels: int, thread_count: int) -> Iterator[FrameReader]:
    """Open the frames of a video or an animated image, or raise `ImageError`."""
    with contextlib.ExitStack() as stack:
        file: BinaryIO
        if (path := get_input_path(video)) is not None and os.path.isfile(path):
            try:
                file = stack.enter_context(open(path, "rb"))
            except OSError as error:
                raise ImageReadError(f"cannot be read: {error.strerror}", "unreadable") from error
        elif isinstance(content := read_input(video), bytes):
            file = io.BytesIO(content)
        else:
            raise AgecliError(
                f"video must be a path, bytes or a binary file, got {type(video).__name__}"
            )
        yield stack.enter_context(contextlib.closing(open_frames(file, max_pixels, thread_count)))


@dataclass
class _FrameSum:
    """The ages of some of a track's frames, the sum of their distributions, and the best one."""

    best: FacePrediction
    ages: list[float] = field(default_factory=list)
    distribution: np.ndarray | float = 0.0
    range_limited_count: int = 0
    quality_flags: set[str] = field(default_factory=set)


@dataclass
class _TrackSummary:
    start: float | None
    end: float | None = None
    sums: dict[int, _FrameSum] = field(default_factory=dict)  # by `_rank_frame`
    flag_counts: Counter[str] = field(default_factory=Counter)
    assessed_count: int = 0

    def add(self, prediction: FacePrediction) -> None:
        self.end = prediction.end
        self.flag_counts.update(prediction.quality_flags)
        self.assessed_count += prediction.reason_code != "face_too_small"
        frame_sum = self.sums.setdefault(_rank_frame(prediction), _FrameSum(prediction))
        frame_sum.best = max(frame_sum.best, prediction, key=lambda p: p.box[2] if p.box else 0)
        frame_sum.quality_flags.update(prediction.quality_flags)
        if prediction.age is not None and prediction.distribution is not None:
            frame_sum.ages.append(prediction.age)
            frame_sum.range_limited_count += bool(prediction.range_limited)
            frame_sum.distribution = frame_sum.distribution + prediction.distribution

    def combine(self, estimator: AgeEstimator) -> FacePrediction:
        """Return one prediction from the track's frames of the best rank.

        Their distributions are averaged, not multiplied: frames of one subject share most of their
        error, so more frames must not narrow the interval.
        """
        frame_sum = self.sums[min(self.sums)]
        frame_count, fields = len(frame_sum.ages), {}
        if frame_count:
            distribution = np.asarray(frame_sum.distribution) / frame_count
            is_range_limited = 2 * frame_sum.range_limited_count >= frame_count
            age = float(np.median(frame_sum.ages))
            fields = estimator.combine_frames(age, distribution, is_range_limited)
        # A condition that most frames show was probably only missed in the others.
        common = {flag for flag, n in self.flag_counts.items() if 2 * n > self.assessed_count}
        flags = tuple(flag for flag in self.flag_counts if flag in common | frame_sum.quality_flags)
        return replace(
            frame_sum.best,
            start=self.start,
            end=self.end,
            frame_count=frame_count,
            quality_flags=flags,
            **fields,
        )


def _rank_frame(prediction: FacePrediction) -> int:
    """Return 0 for an age without quality flags, 1 for one with flags, and 2 for no age."""
    return 2 if prediction.age is None else int(bool(prediction.quality_flags))


class VideoAnalysis:
    """One pass over a video.

    Parameters
    ----------
    locator : FaceLocator
    estimator : AgeEstimator
    video : path, bytes or binary file
    jobs : int
        The number of threads for decoding, and for the sampled frames.

    Attributes
    ----------
    duration : float or None
        The declared duration in seconds, once iteration has started.
    """

    def __init__(
        self, locator: FaceLocator, estimator: AgeEstimator, video: VideoInput, jobs: int
    ) -> None:
        self._locator, self._estimator = locator, estimator
        self._video, self._jobs = video, jobs
        self._error: ImageError | None = None
        self.duration: float | None = None

    def iter_predictions(
        self,
        interval: float,
        per_frame: bool,
        frame_callback: Callable[[float, list[FacePrediction]], None] | None = None,
    ) -> Iterator[FacePrediction]:
        """Yield the predictions that `AgePredictor.predict_video` returns.

        `frame_callback` receives the time and the tracked faces of each sampled frame.
        """
        path = get_input_path(self._video)
        tracks: dict[int | None, _TrackSummary] = {}
        for index, time, predictions in self._iter_frames(interval, path):
            if frame_callback:
                frame_callback(time, predictions)
            if not per_frame:
                for face in predictions:
                    tracks.setdefault(face.track, _TrackSummary(time)).add(face)
            elif predictions:
                yield from predictions
            else:
                no_face = replace(create_no_face(), path=path, frame=index)
                yield self._estimator.create_prediction(no_face, start=time, end=time)
        yield from (track.combine(self._estimator) for track in tracks.values())
        if self._error:
            yield self._estimator.create_prediction(create_failure(self._error, path))
        elif not (per_frame or tracks):
            yield self._estimator.create_prediction(replace(create_no_face(), path=path))

    def _iter_frames(
        self, interval: float, path: str | None
    ) -> Iterator[tuple[int, float, list[FacePrediction]]]:
        tracker = FaceTracker()
        with (
            open_video(self._video, self._locator.max_pixels, self._jobs) as reader,
            ThreadPoolExecutor(self._jobs) as pool,
        ):
            self.duration = reader.duration
            samples = self._sample_frames(reader, interval)
            results = pool.map(self._predict_sample, samples, buffersize=2 * self._jobs)
            for (frame, thumbnails), faces, predictions in results:
                for thumbnail_time, thumbnail in thumbnails:
                    tracker.add_thumbnail(thumbnail_time, thumbnail)
                time, numbers = round(frame.time, 3), tracker.assign_tracks(frame.time, faces)
                tracked = [
                    replace(
                        prediction,
                        path=path,
                        frame=frame.index,
                        track=number,
                        start=time,
                        end=time,
                        frame_count=int(prediction.age is not None),
                    )
                    for prediction, number in zip(predictions, numbers, strict=True)
                ]
                yield frame.index, time, tracked

    def _sample_frames(self, reader: FrameReader, interval: float) -> Iterator[_Sample]:
        """Yield the first frame of each `interval` seconds, and keep the error that ends them."""
        last_period, thumbnails = None, []
        try:
            for frame in reader:
                thumbnails.append((frame.time, frame.get_thumbnail()))
                del thumbnails[:-MAX_CHANGE_COUNT]
                period = (
                    math.floor(frame.time / interval + 1e-6) if interval > 1e-6 else frame.index
                )
                if period != last_period:
                    yield frame, thumbnails
                    last_period, thumbnails = period, []
        except ImageError as error:
            self._error = error

    def _predict_sample(
        self, sample: _Sample
    ) -> tuple[_Sample, list[LocatedFace], list[FacePrediction]]:
        faces = self._locator.locate_faces(DecodedImage(sample[0].get_pixels()))
        faces = [face for face in faces if face.reason_code != UNCERTAIN_FACE]
        return sample, faces, self._estimator.predict_faces(faces)
