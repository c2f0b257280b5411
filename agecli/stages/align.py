"""The `align` stage: images in, `faces.h5` out."""

import logging
import os
from collections import Counter
from collections.abc import Callable

import numpy as np

from agecli import bundled
from agecli.config import DETECTORS
from agecli.datasets.records import InputErrors, Records, to_string_array
from agecli.errors import AgecliError
from agecli.faces.detectors import DetectorSpec, resolve_detector
from agecli.runtime.hashing import compute_fingerprint, hash_file
from agecli.runtime.messages import format_count, log_truncated_list
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress
from agecli.stages.align_inputs import AlignInputs, LoadedInputs, load_inputs
from agecli.stages.align_worker import COLUMNS, NO_FACE, AlignContext, AlignResult, align_batch
from agecli.stages.contact_sheet import CONTACT_SHEET_NAME, write_contact_sheet
from agecli.store.header import Header
from agecli.store.records import compute_label_fingerprint, serialize_records
from agecli.store.row_cache import RowCache
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import ArtifactWriter, encode_json

logger = logging.getLogger(__name__)

BATCH_SIZE = 64
ALGORITHM_VERSION = 2  # increment when decoding, detection or alignment changes a crop


def align_images(
    work_directory: WorkDirectory,
    inputs: AlignInputs,
    detector: str | None,
    executor: ParallelExecutor,
    check_records: Callable[[Records], None] | None = None,
) -> dict[str, int]:
    """Write `faces.h5` and the contact sheet.

    Parameters
    ----------
    work_directory : WorkDirectory
    inputs : AlignInputs
    detector : str or None
        None selects the previous run's detector, or else the best available one.
    executor : ParallelExecutor
    check_records : callable, optional
        Receives the records before `faces.h5` is replaced. If it raises, the file is unchanged.

    Returns
    -------
    dict
        The numbers of images: `found` with a face, `skipped`, and `processed` (not cached).
    """
    previous_header = work_directory.read_header("faces")
    work_directory.get_output_directory().check_writable([CONTACT_SHEET_NAME])
    loaded = load_inputs(inputs, work_directory.root)
    hint = f"see `{work_directory.format_command('info --faults')}`"
    for message in loaded.assignment.messages:
        logger.info(message)
    if label_errors := loaded.assignment.errors:
        logger.info(f"{format_count(len(label_errors), 'label')} could not be used in full:")
        log_truncated_list(label_errors, hint)

    spec, method = None, "aligned" if inputs.aligned else "landmarks"
    if not (inputs.aligned or inputs.landmarks):
        previous = previous_header.config.get("detector") if previous_header else None
        spec = resolve_detector(
            detector or (previous if previous in DETECTORS else None), logger.warning
        )
        method = spec.name
    network_hash = spec and hash_file(str(bundled.LANDMARK_NETWORK))
    cache_key = compute_fingerprint(ALGORITHM_VERSION, method, network_hash)
    path = work_directory.get_path("faces")
    with (
        RowCache(path, cache_key) as cache,
        ArtifactWriter(path, len(loaded.paths), COLUMNS, cache_key) as writer,
    ):
        results, signatures = _write_rows(loaded, spec, cache, writer, executor)
        cache.close()
        records, errors = _create_records(loaded, results)
        pairs = list(zip(loaded.paths, results, strict=True))
        if lines := [f"{path}: {result.reason}" for path, result in pairs if result.reason]:
            logger.info(f"Skipped {format_count(len(lines), 'image')}:")
            log_truncated_list(lines, hint)
        if not len(records):
            reason = Counter(errors.reasons).most_common(1)[0][0]
            raise AgecliError(f"no image has a usable face (mostly: {reason}); nothing was changed")
        arrays = serialize_records(records, errors)  # the signatures are a column already
        if check_records:
            records.signature = signatures
            check_records(records)
        hash_by_path = {path: result.content_hash for path, result in pairs}
        for snapshot in loaded.snapshots:
            snapshot.add_hashes(hash_by_path)
        keys = [result.key for result in results if not result.reason]
        header = Header(
            "faces",
            {"detector": method},
            image_fingerprint=compute_fingerprint(cache_key, keys),
            label_fingerprint=compute_label_fingerprint(arrays),
            metadata={
                "rows_by": cache_key,
                "request": inputs.to_json(),
                "command": inputs.format_command(),
            },
        )
        sources = encode_json([snapshot.to_json() for snapshot in loaded.snapshots])
        writer.finish(header, arrays | {"sources": sources})
    write_contact_sheet(work_directory, records)
    if not records.is_labeled.any():
        logger.info(
            "No image has an age. To estimate ages use `agecli predict`; to train, give --labels"
        )
    processed_count = sum(not result.is_cached for result in results)
    return {"found": len(records), "skipped": len(errors.skipped), "processed": processed_count}


def _write_rows(
    loaded: LoadedInputs,
    spec: DetectorSpec | None,
    cache: RowCache,
    writer: ArtifactWriter,
    executor: ParallelExecutor,
) -> tuple[list[AlignResult], np.ndarray]:
    """Append a new or cached row for each face; return all results, and the rows' signatures."""
    no_face_hashes = set()
    if cache.finished and spec:
        errors = cache.finished.read_errors()
        no_face_hashes = set(errors.skipped.hash[errors.reasons == NO_FACE].astype(str))
    context = AlignContext(spec, frozenset(cache.row_locations.keys() | no_face_hashes))
    landmarks = loaded.landmarks or (None,) * len(loaded.paths)
    tasks = list(zip(map(os.path.abspath, loaded.paths), landmarks, strict=True))
    batches = executor.split_batches(tasks, BATCH_SIZE)
    outputs = executor.map(align_batch, context, batches)
    results, signatures, multi_frame_count = list[AlignResult](), [], 0
    for batch, columns in track_progress(outputs, [*map(len, batches)], "Aligning", "images"):
        for result in batch:
            result.reason = NO_FACE if result.key in no_face_hashes else result.reason
        results += batch
        rows = [result for result in batch if not result.reason]
        if cached_keys := [result.key for result in rows if result.is_cached]:
            is_cached = np.array([result.is_cached for result in rows])
            for name, new_values in columns.items():
                columns[name] = np.empty((len(rows), *new_values.shape[1:]), new_values.dtype)
                columns[name][is_cached] = cache.read(name, cached_keys)
                columns[name][~is_cached] = new_values
        if rows:
            writer.append(columns, [result.key for result in rows])
        signatures.append(columns["signature"])
        multi_frame_count += int((columns["frame"][:, 1] > 1).sum())
    if multi_frame_count:
        logger.warning(
            f"{format_count(multi_frame_count, 'file')} with several pages or frames: only the "
            f"first {'with a face ' if spec else ''}was aligned, and later ones were not read"
        )
    return results, np.vstack(signatures)


def _create_records(
    loaded: LoadedInputs, results: list[AlignResult]
) -> tuple[Records, InputErrors]:
    def select_records(is_skipped: bool) -> Records:
        rows = [row for row, result in enumerate(results) if bool(result.reason) == is_skipped]
        return Records.from_labels(
            [loaded.relative_paths[row] for row in rows],
            [results[row].content_hash for row in rows],
            [loaded.assignment.labels[row] for row in rows],
        )

    reasons = to_string_array([result.reason for result in results if result.reason])
    label_errors = to_string_array(loaded.assignment.errors)
    return select_records(False), InputErrors(select_records(True), reasons, label_errors)
