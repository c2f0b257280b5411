"""The `sample` stage: a directory of synthetic portraits, with their label table."""

from collections.abc import Sequence
from pathlib import Path

import cv2

from agecli.errors import AgecliError
from agecli.faces.synthetic import IMAGES_PER_SUBJECT, generate_face
from agecli.runtime.files import check_disk_space, write_atomically
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress

BYTES_PER_PORTRAIT = 16_000
BATCH_SIZE = 32
JPEG_QUALITY = 88


def generate_samples(output_directory: Path, count: int, seed: int, jobs: int) -> None:
    """Write `count` portraits and `labels.csv` to a new or empty `output_directory`."""
    if any(not path.name.startswith(".") for path in output_directory.glob("*")):
        raise AgecliError(f"{output_directory}: not empty; give a new or empty directory")
    output_directory.mkdir(parents=True, exist_ok=True)
    check_disk_space(output_directory / "labels.csv", count * BYTES_PER_PORTRAIT)
    executor = ParallelExecutor(jobs)
    batches = executor.split_batches(range(count), BATCH_SIZE)
    results = executor.map(_write_portraits, (output_directory, seed), batches)
    rows = "".join(track_progress(results, [*map(len, batches)], "Generating", "portraits"))
    table = f"path,age,subject,synthetic\n{rows}"
    write_atomically(output_directory / "labels.csv", table.encode())


def _write_portraits(context: tuple[Path, int], indices: Sequence[int]) -> str:
    """Write the portraits with `indices`, and return their rows of the label table."""
    output_directory, seed = context
    cv2.setNumThreads(1)
    rows = []
    for index in indices:
        rgb, age = generate_face(seed, index)
        name, bgr = f"portrait-{index:06}.jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        content = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        (output_directory / name).write_bytes(content.tobytes())
        rows.append(f"{name},{age},s{seed}-p{index // IMAGES_PER_SUBJECT},yes\n")
    return "".join(rows)
