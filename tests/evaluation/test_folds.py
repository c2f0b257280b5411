import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_groups
from agecli.datasets.records import Label, Records
from agecli.errors import AgecliError
from agecli.evaluation.calibration_plan import plan_calibration
from agecli.evaluation.folds import assign_folds
from agecli.evaluation.leakage import select_scored_rows


def create_records(labels, contents=None):
    contents = range(len(labels)) if contents is None else contents
    paths = [f"{index}.jpg" for index in range(len(labels))]
    return Records.from_labels(paths, [f"h{content}" for content in contents], labels)


def assign_record_folds(records, **settings):
    return assign_folds(records, compute_groups(records), PipelineConfig(**settings))


@given(
    st.lists(st.tuples(st.integers(0, 150), st.integers(0, 400)), min_size=40, max_size=60),
    st.integers(0, 9),
)
def test_subjects_and_copies_stay_in_one_fold(rows, seed):
    rows += [(1000 + index, 1000 + index) for index in range(30)]
    labels = [Label(i, subject=str(subject).zfill(i % 4)) for i, (subject, _) in enumerate(rows)]
    records = create_records(labels, [content for _, content in rows])
    folds = assign_record_folds(records, folds=3, seed=seed).folds
    for column in np.array(rows).T:
        assert all(len(set(folds[column == value])) == 1 for value in column)


@pytest.mark.parametrize("has_subjects", [False, True])
@pytest.mark.parametrize("random_folds", [False, True])
def test_folds_do_not_depend_on_row_order(has_subjects, random_folds):
    records = create_records([Label(i, subject=str(i // 3) * has_subjects) for i in range(90)])
    order = np.random.default_rng(0).permutation(90)
    expected = assign_record_folds(records, folds=5, random_folds=random_folds).folds
    actual = assign_record_folds(records.select_rows(order), folds=5, random_folds=random_folds)
    assert np.array_equal(actual.folds, expected[order])


def test_random_folds_split_subjects_and_say_so():
    records = create_records([Label(i, subject=str(i // 10)) for i in range(60)])
    config, groups = PipelineConfig(folds=3, random_folds=True), compute_groups(records)
    assignment = assign_folds(records, groups, config)
    assert np.bincount(assignment.folds).tolist() == [20] * 3
    assert "60 scored images" in select_scored_rows(records, groups, assignment, config).messages[0]


def test_a_fold_column_is_used_as_it_is():
    names = ["1", "2.0", "10", "01", "2", "10"] * 10
    labels = [Label(i, extra_columns={"cv fold": name}) for i, name in enumerate(names)]
    assignment = assign_record_folds(create_records(labels), folds="column:CV_Fold")
    assert assignment.folds.tolist() == [0, 1, 2] * 20
    labels[4].extra_columns.clear()
    with pytest.raises(AgecliError, match="1 of 60 have none, such as 4.jpg"):
        assign_record_folds(create_records(labels), folds="column:cv fold")


def test_duplicates_across_a_split_are_not_scored():
    records = create_records([Label(i, split="train" if i < 30 else "test") for i in range(40)])
    records.signature = np.random.default_rng(0).integers(256, size=(40, 16), dtype=np.uint8)
    records.hash[30], records.signature[31] = records.hash[0], records.signature[1]
    records.signature[31, 0] ^= 1
    records.signature[33] = records.signature[32]
    config, groups = PipelineConfig(), compute_groups(records)
    selection = select_scored_rows(records, groups, assign_folds(records, groups, config), config)
    assert selection.rows.tolist() == list(range(32, 40))


@pytest.mark.parametrize("fold_count", [2, 3, 5, 10, 60])
def test_no_fold_takes_part_in_its_own_calibration(fold_count):
    records = create_records([Label(i % 70, subject=str(i // 5)) for i in range(300)])
    groups, assignment = compute_groups(records), assign_record_folds(records, folds=fold_count)
    (blocks,) = plan_calibration([assignment], records, groups, np.ones(300, bool), 0)
    assert len(blocks) <= 3
    calibrated_folds = []
    for block in blocks:
        assert not set(groups[block.training_rows]) & set(groups[block.held_out_rows])
        for folds in block.fold_sets:
            assert not np.isin(assignment.folds[block.training_rows], folds).any()
            calibrated_folds += folds.tolist()
    assert calibrated_folds == list(range(fold_count))
