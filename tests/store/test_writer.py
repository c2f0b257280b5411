import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import invoke_cli, make_portrait, read_artifact_files, read_dataset, run_cli_subprocess

from agecli.store import writer
from agecli.store.row_cache import RowCache
from agecli.store.writer import ArtifactWriter


def list_partial_files():
    return list(Path("artifacts").glob(".*partial*"))


@pytest.mark.parametrize(
    ("command", "path", "name"),
    [
        ("align", "artifacts/faces.h5", "images"),
        ("features bif", "artifacts/features.h5", "features"),
    ],
)
def test_interrupted_stage_resumes(pipeline_copy, monkeypatch, command, path, name):
    expected = read_dataset(path, name)
    Path(path).unlink()
    append, row_counts = ArtifactWriter.append, []

    def append_until_interrupt(self, columns, keys):
        if len(row_counts) == 3:
            raise KeyboardInterrupt
        append(self, columns, keys)
        row_counts.append(len(keys))

    with monkeypatch.context() as patch:
        patch.setattr(ArtifactWriter, "append", append_until_interrupt)
        assert "interrupted" in invoke_cli(command, "--jobs", 2, status=130).err
    assert invoke_cli(command, "--json").json["processed"] == 120 - sum(row_counts)
    assert np.array_equal(read_dataset(path, name), expected) and not list_partial_files()


def test_kill_after_any_write_keeps_committed_rows(tmp_path, monkeypatch):
    """The file as it is after each system call stands for a kill at that moment."""
    rng, keys = np.random.default_rng(0), [f"key-{index}" for index in range(12)]
    columns = {"wide": rng.random((12, 5000), "f"), "narrow": rng.random((12, 1500), "f")}
    layout = {name: (values.shape[1:], "float32") for name, values in columns.items()}
    write, snapshots, committed_count = writer._DeferredErrorFile.write, [], 0

    def write_and_record(self, data):
        byte_count = write(self, data)
        snapshots.append((Path(self.name).read_bytes(), committed_count))
        return byte_count

    with monkeypatch.context() as patch:
        patch.setattr(writer, "COMMIT_INTERVAL_SECONDS", -1)
        patch.setattr(writer._DeferredErrorFile, "write", write_and_record)
        with ArtifactWriter(tmp_path / "a.h5", 12, layout, "settings") as artifact_writer:
            for start in range(0, 12, 3):
                batch = {name: values[start : start + 3] for name, values in columns.items()}
                artifact_writer.append(batch, keys[start : start + 3])
                committed_count = start + 3
    (partial_path,) = tmp_path.iterdir()
    assert len(snapshots) > 30
    for content, committed_count in snapshots:
        partial_path.write_bytes(content)
        with RowCache(tmp_path / "a.h5", "settings") as cache:
            cached_keys = list(cache.row_locations)
            assert cached_keys == keys[: len(cached_keys)] and len(cached_keys) >= committed_count
            for name, values in columns.items():
                expected = values[: len(cached_keys)].tolist()
                assert [row.tolist() for row in cache.read(name, cached_keys)] == expected


def test_partial_file_with_torn_chunk_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_INTERVAL_SECONDS", -1)
    values = np.random.default_rng(0).random((2, 9), "f")
    with ArtifactWriter(tmp_path / "a.h5", 4, {"x": ((9,), "float32")}, "settings") as partial:
        partial.append({"x": values}, ["a", "b"])
    (path,) = tmp_path.iterdir()
    with RowCache(tmp_path / "a.h5", "settings") as cache:
        assert len(cache.row_locations) == 2
    path.write_bytes(path.read_bytes().replace(values[1].tobytes(), bytes(36)))
    with RowCache(tmp_path / "a.h5", "settings") as cache:
        assert not cache.row_locations


def test_artifacts_are_closed_before_they_are_replaced(pipeline_copy, monkeypatch):
    """Windows cannot replace an open file."""
    replace, replaced_names = Path.replace, set()

    def replace_unless_open(self, target):
        file_ids = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)
        assert Path(target).absolute() not in {Path(i.name.decode()).absolute() for i in file_ids}
        replaced_names.add(Path(target).name)
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    make_portrait().save("images/new.png")
    invoke_cli("run --folds 2 -R 8")
    names = ("faces", "features", "reduced", "normalized", "model", "evaluation")
    assert replaced_names >= {f"{name}.h5" for name in names}


@pytest.mark.parametrize(
    ("command", "max_file_bytes"),
    [
        ("align", 2_000),
        ("align", 900_000),
        ("features bif --pool max", 900_000),
        ("reduce --dims 50", 900_000),
        ("train -R 9", 2_000),
    ],
)
def test_failed_write_changes_nothing(pipeline_copy, command, max_file_bytes):
    invoke_cli("features bif --pool max --workdir", shutil.copytree("artifacts", "compile"))
    before = read_artifact_files()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    output = run_cli_subprocess(command, status=1, preexec_fn=limit_file_size)
    assert "cannot be written" in output.err
    assert read_artifact_files() == before and not list_partial_files()


def test_insufficient_disk_space_is_rejected_before_writing(pipeline_copy, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 2_000_000))
    assert "too little free disk" in invoke_cli("align", status=1).err


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("model.h5", "train"),
        ("faces.h5", "align"),
        ("contact-sheet.jpg", "align"),
        ("report.html", "evaluate"),
        ("table.csv", "evaluate"),
        ("evaluation.h5", "evaluate"),
    ],
)
def test_foreign_file_is_not_overwritten(pipeline_copy, name, command):
    Path("artifacts", name).write_text("user data")
    assert name in invoke_cli(command, status=1).err
    assert Path("artifacts", name).read_text() == "user data"
