"""The benchmark rows on many faces."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from bench import measure_min_seconds, print_row, run_agecli
from helpers import read_dataset
from speed_inputs import copy_fgnet_work_directory
from speed_learning import compare_with_assembled_pipeline

import agecli
from agecli.faces.duplicates import cluster_signatures, compute_distances
from agecli.features.bif.compute import crop_gray_faces
from agecli.runtime.parallel import ParallelExecutor, get_cpu_count
from agecli.store.artifact import Artifact
from agecli.store.model import open_model
from agecli.store.records import serialize_records
from agecli.store.writer import ArtifactWriter


def repeat_faces(path, row_count):
    """Replace `faces.h5` by one with `row_count` rows, which repeat its own under new keys."""
    with Artifact(path) as file:
        header, crops = file.header, file.read_array("images")
        records, errors = file.read_records(), file.read_errors()
    columns = {"images": (crops.shape[1:], "uint8")}
    with ArtifactWriter(path, row_count, columns, "repeated") as writer:
        for start in range(0, row_count, len(crops)):
            batch = crops[: row_count - start]
            writer.append({"images": batch}, [str(start + i) for i in range(len(batch))])
        arrays = serialize_records(records.select_rows(np.arange(row_count) % len(crops)), errors)
        writer.finish(replace(header, image_fingerprint="repeated"), arrays)
    return crops


def time_features_command(scale):
    row_count, directory = round(55_132 * scale), Path(copy_fgnet_work_directory(scale))
    faces = crop_gray_faces(repeat_faces(directory / "faces.h5", row_count))
    (directory / "features.h5").unlink()
    batches = [faces[:128]] * max(round(64 * scale), 4)
    executor = ParallelExecutor(get_cpu_count())

    def measure_kernel():
        run = partial(executor.map, lambda _, batch: len(agecli.bif(batch)), None, batches)
        return measure_min_seconds(lambda: list(run()), 2) * row_count / sum(map(len, batches))

    before, command, after = measure_kernel(), run_agecli("features bif"), measure_kernel()
    title, note = f"`features bif`, {row_count:,} faces", "against the kernel alone, on all CPUs"
    print_row(title, command.seconds, min(before, after), "s", note)


def time_duplicate_search(scale):
    row_count, rng = round(200_000 * scale), np.random.default_rng(0)
    # The bundled network's training faces, and random signatures up to `row_count`.
    signatures = open_model("bundled")[0].extractor.training_signatures
    padding = rng.integers(0, 256, (max(row_count - len(signatures), 0), 16), np.uint8)
    signatures = rng.permutation(np.concatenate([signatures, padding]))[:row_count]
    small_seconds, seconds = (
        measure_min_seconds(partial(cluster_signatures, signatures[:count]), 2)
        for count in (len(signatures) // 10, len(signatures))
    )
    queries = [np.broadcast_to(query, signatures.shape).copy() for query in signatures[:10]]
    query_seconds = measure_min_seconds(lambda: [compute_distances(q, signatures) for q in queries])
    exhaustive_seconds = query_seconds / len(queries) * len(signatures) / 2
    note = f"against all pairs, extrapolated; {seconds / small_seconds:.1f}x the time of a tenth"
    title = f"Near-duplicate search, {len(signatures):,} faces"
    print_row(title, seconds, exhaustive_seconds, "s", note)


def time_train_scaling(scale):
    """The rows are FG-NET's BIF features with noise, imported; `reduce` is timed separately."""
    path = Path(copy_fgnet_work_directory(scale), "features.h5")
    features, ages = np.sqrt(read_dataset(path, "features")), read_dataset(path, "age")
    rng, row_counts, processes = np.random.default_rng(0), [round(2_500 * scale)], []
    row_counts.append(10 * row_counts[0])
    for row_count in row_counts:
        rows = np.arange(row_count) % len(ages)
        matrix = np.lib.format.open_memmap("x.npy", "w+", "f", (row_count, features.shape[1]))
        for start in range(0, row_count, 1000):
            chunk = features[rows[start : start + 1000]]
            matrix[start : start + 1000] = chunk * (0.8 + 0.4 * rng.random(chunk.shape, "f"))
        del matrix
        np.savetxt("y.csv", ages[rows], "%g", header="age", comments="")
        commands = ("features import x.npy --labels y.csv", "normalize", "train")
        processes.append([run_agecli(command, "--workdir", row_count) for command in commands][1:])
    for title, small, large in zip(
        ("`reduce` and `normalize`", "`train`"), *processes, strict=True
    ):
        title += f", {row_counts[0]:,} against {row_counts[1]:,} rows"
        print_row(title, small.seconds, large.seconds, "s", f"{large.gigabytes:.1f} GB")


def repeat_synthetic_images(count):
    """Return a directory of `count` synthetic images; padding makes each repeat a new file."""
    header, *rows = Path("synthetic/labels.csv").read_text().splitlines()
    directory, lines = Path(f"synthetic-{count}"), [header]
    directory.mkdir()
    for index in range(count):
        repeat, row = index // len(rows), rows[index % len(rows)]
        content = Path("synthetic", name := row.split(",")[0]).read_bytes()
        (directory / f"{repeat}-{name}").write_bytes(content + bytes(repeat))
        lines.append(f"{repeat}-{row}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


def time_large_pipeline(scale):
    if shutil.disk_usage(".").free < 30e9 * scale:
        raise FileNotFoundError(f"requires {30 * scale:.0f} GB of free disk space")
    image_count = round(55_132 * scale)  # the size of MORPH
    run_agecli("sample synthetic -n", image_count)
    run_agecli("align synthetic")
    run_agecli("features bif")
    title = f"`evaluate --folds 10`, {image_count:,} synthetic faces"
    compare_with_assembled_pipeline(title, "artifacts", 10, 1)
    shutil.rmtree("artifacts")

    counts = (round(22_000 * scale), round(220_000 * scale))
    sources = {f"work-{count}": repeat_synthetic_images(count) for count in counts}
    for command in ("align", "features bif", "reduce", "normalize", "train", "evaluate --folds 3"):
        small, large = (
            run_agecli(command, "--workdir", directory, *[source] * (command == "align"))
            for directory, source in sources.items()
        )
        title = f"`{command}`, {counts[0]:,} against {counts[1]:,} faces"
        note = f"{small.gigabytes:.1f} and {large.gigabytes:.1f} GB"
        print_row(title, small.seconds, large.seconds, "s", note)
