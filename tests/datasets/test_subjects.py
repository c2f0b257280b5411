from types import SimpleNamespace

import pytest

from agecli.datasets.records import Label, Records
from agecli.datasets.subjects import list_label_warnings, normalize_subject_ids
from agecli.store.header import Header
from agecli.store.records import deserialize_records, serialize_records


def create_records(labels, paths=None):
    names = [str(index) for index in range(len(labels))]
    return Records.from_labels(paths or names, names, labels)


def test_spellings_of_one_subject_are_equal():
    subjects = ["007", "7", "7.0", "70", "000", "Zoë  A", "zoe\u0308 a", "P07", ""]
    expected = ["7", "7", "7", "70", "0", "zoë a", "zoë a", "p07", ""]
    assert normalize_subject_ids(subjects).tolist() == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([Label(5), Label(6)], "No subject IDs"),
        ([Label(5, extra_columns={"name": str(i // 2)}) for i in range(20)], "'name'"),
        ([Label(5, subject="a"), Label(6), Label()], "1 of 2 labeled rows have no subject"),
        ([Label(5, subject="a", split="train"), Label(6, subject="b")], "have no split"),
    ],
)
def test_incomplete_labels_are_reported(labels, expected):
    (warning,) = list_label_warnings(create_records(labels))
    assert expected in warning


def test_version_1_records_get_afad_subjects_and_named_codes():
    paths = ["25/111/1234-0.jpg", "9_1_2_20170116174525125.jpg", "9_1_2_20170116174525126.jpg"]
    columns = [{"gender": "111"}, {"gender": "1", "ethnicity": "2"}, {"gender": "0"}]
    arrays = serialize_records(create_records([Label(9, extra_columns=c) for c in columns], paths))

    class MockArtifact(SimpleNamespace):
        def __contains__(self, name):
            return name in arrays

    records = deserialize_records(
        MockArtifact(
            version=1,
            header=Header("evaluation", {"extractor": "bif"}, "", ""),
            read_array=arrays.__getitem__,
            read_group=lambda _: {k[7:]: v for k, v in arrays.items() if k.startswith("labels/")},
        )
    )
    assert records.subject.tolist() == ["1234", "", ""]
    assert records.labels["gender"].tolist() == ["male", "female", "0"]  # the last is a table's
    assert records.labels["ethnicity"].tolist() == ["", "Asian", ""]
