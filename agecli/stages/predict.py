"""The `predict` stage: images and videos in, batches of rows and annotated files out."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from agecli.errors import AgecliError, ImageError
from agecli.inference.inputs import read_input
from agecli.inference.localization import LocatedFace, create_failure
from agecli.inference.prediction import FacePrediction, PredictionRow
from agecli.inference.predictor import BATCH_SIZE, DEFAULT_SAMPLING_INTERVAL, AgePredictor
from agecli.media.image import DecodedImage
from agecli.media.video import VIDEO_SUFFIXES, is_video
from agecli.reporting.prediction_formats import STANDARD_INPUT
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress
from agecli.stages.annotation_directory import AnnotationDirectory, get_output_name, hash_source
from agecli.stages.predict_inputs import PredictInputs
from agecli.store.model import BUNDLED
from agecli.store.work_directory import WorkDirectory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictOptions:
    """The options for rows; see `FacePrediction.to_dict` and `AgePredictor.predict_video`."""

    over: float | None = None
    max_false_accept: float | None = None
    distribution: bool = False
    every: float = DEFAULT_SAMPLING_INTERVAL
    per_frame: bool = False

    def create_row(self, prediction: FacePrediction, path: str) -> PredictionRow:
        row = prediction.to_dict(
            over=self.over, max_false_accept=self.max_false_accept, distribution=self.distribution
        )
        row["path"] = path
        return row


@dataclass(frozen=True, slots=True)
class _Task:
    path: str  # as rows show it
    content: bytes | None  # of standard input
    boxes: np.ndarray | None


@dataclass(frozen=True)
class _WorkerContext:
    predictor: AgePredictor
    options: PredictOptions
    directory: str  # a cluster's workers have another current directory
    requires_boxes: bool
    annotate: bool

    def get_source(self, task: _Task) -> str | bytes:
        if task.content is not None:
            return task.content
        return task.path and os.path.join(self.directory, task.path)


@dataclass
class _Result:
    """The rows of one input, and its annotated frames. A video has None, and is processed later."""

    task: _Task
    rows: list[PredictionRow] | None = None
    annotations: dict[int | None, bytes] = field(default_factory=dict)
    source_hash: str = ""


def select_default_model(work_directory: WorkDirectory) -> tuple[str, str | None]:
    """Return the work directory's model and detector, or the bundled model if it has none.

    A model of synthetic faces is never selected, since its ages for real faces are meaningless.
    """
    if (header := work_directory.read_header("model")) is None:
        return BUNDLED, None
    path = work_directory.get_path("model")
    if header.metadata.get("synthetic"):
        logger.info(f"{path} was trained on synthetic faces; to use it, add --model {path}")
        return BUNDLED, None
    with contextlib.suppress(AgecliError):  # prediction needs none of the model's upstream files
        if reason := work_directory.get_stale_reason("model"):
            logger.warning(f"{path} is out of date: {reason}")
    return str(path), "cascade" if header.config["detector"] == "cascade" else None


def predict_inputs(
    inputs: PredictInputs,
    predictor: AgePredictor,
    options: PredictOptions,
    annotation_path: Path | None,
    executor: ParallelExecutor,
    completed_paths: frozenset[str] | set[str] = frozenset(),
) -> Iterator[list[PredictionRow]]:
    """Yield batches of rows in input order, skipping the absolute paths `completed_paths`.

    An input's annotated file is written before any row of the next input is yielded.
    """
    context = _WorkerContext(
        predictor, options, os.getcwd(), inputs.boxes is not None, annotation_path is not None
    )
    tasks = [
        _Task(
            path,
            inputs.standard_input if path == STANDARD_INPUT else None,
            (inputs.boxes or {}).get(path),
        )
        for path in inputs.paths
        if not (completed_paths and os.path.abspath(path) in completed_paths)
    ]
    directory, names = None, {}
    if annotation_path:
        directory, names = AnnotationDirectory(annotation_path), inputs.get_relative_paths()
        directory.outputs.check_writable(
            get_output_name(name, os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES)
            for name in names.values()
        )
    batches = executor.split_batches(tasks, BATCH_SIZE)
    results = executor.map(_predict_batch, context, batches)
    if len(batches) == 1 and not executor.scheduler:  # no threads to start, in Python or in BLAS
        results = iter([_predict_batch(context, batches[0])])
    for batch in track_progress(results, list(map(len, batches)), "Predicting", "files"):
        rows: list[PredictionRow] = []
        for result in batch:
            name = names.get(result.task.path, "")
            if result.rows is None:
                yield rows
                rows = []
                yield from _predict_video(context, result.task, directory, name, executor.jobs)
                continue
            for frame, content in result.annotations.items():
                assert directory is not None
                directory.write(get_output_name(name, False, frame), result.source_hash, content)
            rows += result.rows
        yield rows


def _predict_batch(context: _WorkerContext, tasks: Sequence[_Task]) -> list[_Result]:
    results, pending = [_Result(task) for task in tasks], []
    for result in results:
        task, source = result.task, context.get_source(result.task)
        if not context.requires_boxes:
            pending += [] if is_video(source) else [result]
        elif task.boxes is not None or not (task.content or os.path.exists(source)):
            pending.append(result)
        else:
            face = LocatedFace(reason_code="no_box", reason="the table of boxes has none for it")
            prediction = context.predictor.estimator.create_prediction(face)
            result.rows = [context.options.create_row(prediction, task.path)]
    sources = [context.get_source(result.task) for result in pending]
    boxes = [result.task.boxes for result in pending]
    predictions = context.predictor.predict_batch(sources, boxes, jobs=1)
    for result, source, faces in zip(pending, sources, predictions, strict=True):
        result.rows = [context.options.create_row(face, result.task.path) for face in faces]
        if context.annotate:
            with contextlib.suppress(ImageError):  # its row has the reason
                result.annotations = dict(_annotate_pages(source, faces))
                result.source_hash = hash_source(source)
    return results


def _annotate_pages(
    source: str | bytes, faces: list[FacePrediction]
) -> Iterator[tuple[int | None, bytes]]:
    from agecli.reporting.annotation import annotate_image

    content = read_input(source)
    for frame in dict.fromkeys(face.frame for face in faces if face.box) or [None]:
        image = DecodedImage(content, frame_index=frame or 0)
        yield frame, annotate_image(image, [face for face in faces if face.frame == frame])


def _predict_video(
    context: _WorkerContext,
    task: _Task,
    directory: AnnotationDirectory | None,
    name: str,
    jobs: int,
) -> Iterator[list[PredictionRow]]:
    from agecli.inference.video import VideoAnalysis

    predictor, options, source = context.predictor, context.options, context.get_source(task)
    analysis = VideoAnalysis(predictor.locator, predictor.estimator, source, jobs)
    samples: list[tuple[float, list[FacePrediction]]] = []
    tracks: dict[int | None, FacePrediction] = {}

    def record_frame(time: float, faces: list[FacePrediction]) -> None:
        progress.update(time, analysis.duration)
        if directory:
            samples.append((time, [replace(f, distribution=None, landmarks=None) for f in faces]))

    with contextlib.closing(
        _TimeProgress(f"Predicting {os.path.basename(task.path)!r}")
    ) as progress:
        try:
            for prediction in analysis.iter_predictions(
                options.every, options.per_frame, record_frame
            ):
                tracks[prediction.track] = prediction
                yield [options.create_row(prediction, task.path)]
        except ImageError as error:
            failure = predictor.estimator.create_prediction(create_failure(error, task.path))
            yield [options.create_row(failure, task.path)]
    if directory and samples:
        if not options.per_frame:
            for _, faces in samples:
                faces[:] = [replace(tracks[face.track], box=face.box) for face in faces]
        _write_annotated_video(source, samples, directory, name, predictor.locator.max_pixels, jobs)


def _write_annotated_video(
    source: str | bytes,
    samples: list[tuple[float, list[FacePrediction]]],
    directory: AnnotationDirectory,
    name: str,
    max_pixels: int,
    jobs: int,
) -> None:
    """Decode the video again, now that each track's estimate is known, and add labels."""
    import mmap
    import tempfile

    from agecli.inference.video import open_video
    from agecli.media.video import Frame, write_video
    from agecli.reporting.annotation import annotate_frames

    def iter_intact_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
        with contextlib.suppress(ImageError):  # the first pass reported it
            for frame in frames:
                progress.update(frame.time, samples[-1][0])
                yield frame

    directory.outputs.root.mkdir(parents=True, exist_ok=True)
    with (
        contextlib.closing(_TimeProgress("Annotating")) as progress,
        open_video(source, max_pixels, jobs) as reader,
        tempfile.TemporaryFile(dir=directory.outputs.root) as file,
    ):
        write_video(file, annotate_frames(iter_intact_frames(reader), samples))
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            directory.write(get_output_name(name, True), hash_source(source), content)


class _TimeProgress:
    """A progress bar in percent of a video's duration."""

    def __init__(self, title: str) -> None:
        self._steps = track_progress(range(101), [1] * 101, title, "%")
        self._step_count = 0

    def update(self, time: float, duration: float | None) -> None:
        while duration and self._step_count <= min(100 * time / duration, 100):
            self._step_count = next(self._steps) + 1

    def close(self) -> None:
        self._steps.close()  # type: ignore[attr-defined]
