import os
import shutil

import h5py
import numpy as np
import pytest
from helpers import invoke_cli
from hypothesis import given
from hypothesis import strategies as st

from agecli.datasets.records import Label, Records, to_string_array
from agecli.errors import AgecliError
from agecli.store.artifact import Artifact
from agecli.store.header import Header
from agecli.store.model import load_model
from agecli.store.records import serialize_records
from agecli.store.writer import ArtifactWriter, write_artifact


def overwrite_with_zeros(path, offset, length):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes(length))


def read_everything(path):
    with Artifact(path) as file:
        arrays = {name: file.read_array(name).tolist() for name in file.list_datasets()}
        return file.header.config, arrays


def test_one_long_string_does_not_pad_the_others(tmp_path):
    notes = ["x" * 100_000, *["y"] * 2_000]
    write_artifact(tmp_path / "a.h5", Header("faces", {}, "", ""), {"n": to_string_array(notes)})
    assert read_everything(tmp_path / "a.h5")[1] == {"n": notes}
    assert (tmp_path / "a.h5").stat().st_size < 400_000


@pytest.mark.parametrize("length", [8, 512, 4096])
def test_zeroed_bytes_never_change_a_dataset_silently(tmp_path, length):
    path, rng = tmp_path / "features.h5", np.random.default_rng(0)
    columns = {"wide": rng.random((3, 4200), "f"), "narrow": rng.random((3, 5), "f")}
    layout = {name: (values.shape[1:], "float32") for name, values in columns.items()}
    with ArtifactWriter(path, 3, layout, "settings") as writer:
        writer.append(columns, ["a", "b", "c"])
        subjects = to_string_array([f"a subject with the long identifier {i}" for i in range(3)])
        arrays = {"age": rng.random(3), "scalar": np.array(0.1), "subject": subjects}
        writer.finish(Header("features", {"pool": "std"}, "1" * 32, "2" * 32), arrays)
    content, expected = path.read_bytes(), read_everything(path)
    offsets, error_count = [*range(0, 8000, 29), *range(8000, len(content) - length, 397)], 0
    for offset in offsets:
        path.write_bytes(content)
        overwrite_with_zeros(path, offset, length)
        try:
            actual = read_everything(path)
        except AgecliError:
            error_count += 1
        else:
            assert actual == expected, offset
    assert error_count > len(offsets) / 2


@pytest.mark.parametrize(
    ("name", "command"), [("features", "evaluate --folds 3"), ("faces", "features bif --pool max")]
)
def test_command_reports_zeroed_rows(pipeline_copy, name, command):
    path = f"artifacts/{name}.h5"
    overwrite_with_zeros(path, os.path.getsize(path) // 2, 4096)
    assert f"{name}.h5: truncated or damaged" in invoke_cli(command, status=1).err


@pytest.mark.parametrize(
    "defect",
    ["truncated", "did not write", "features file", "newer", "link", "another file", "checksum"],
)
def test_invalid_model_gives_one_line_error(pipeline_copy, defect):
    shutil.copy(f"artifacts/{'features' if defect == 'features file' else 'model'}.h5", "m.h5")
    with h5py.File("m.h5", "r+") as file:
        if defect == "did not write":
            file.attrs.clear()
        elif defect == "newer":
            file.attrs["format_version"] = 99
        elif defect == "link":
            file["extra"] = h5py.ExternalLink("artifacts/faces.h5", "age")
        elif defect == "another file":
            file.create_dataset("extra", (4,), "u1", external=[("images/labels.csv", 0, 4)])
        elif defect == "checksum":
            file["learner/b"][0] = 5
    if defect == "truncated":
        os.truncate("m.h5", 5000)
    (line,) = invoke_cli("predict images --model m.h5", status=1).err.splitlines()
    assert "m.h5" in line and defect in line


@given(st.floats(0, 0.999))
def test_truncated_model_is_rejected(completed_pipeline, tmp_path_factory, fraction):
    content = (completed_pipeline / "artifacts/model.h5").read_bytes()
    path = tmp_path_factory.getbasetemp() / "truncated.h5"
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(AgecliError, match="truncated.h5"):
        load_model(path)


@given(
    st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8")), min_size=1, max_size=5)
)
def test_any_text_round_trips(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "strings.h5"
    names = [*names, os.fsdecode(b"latin-1 \xe9.jpg")]
    labels = [Label(subject=name) for name in names]
    records = Records.from_labels(names, ["0"] * len(names), labels)
    write_artifact(path, Header("faces", {}, "", ""), serialize_records(records))
    with Artifact(path) as file:
        assert file.read_array("path").tolist() == file.read_array("subject").tolist() == names
