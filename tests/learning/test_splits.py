import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from agecli.learning.splits import assign_group_folds, split_validation_groups


@given(st.integers(0, 999), st.integers(5, 60))
def test_splits_keep_groups_whole_and_ignore_row_order(seed, group_count):
    rng = np.random.default_rng(seed)
    groups = np.arange(group_count).repeat(rng.integers(3, 9, group_count))
    order = rng.permutation(len(groups))
    for split in (
        lambda values: assign_group_folds(values, 4, seed),
        lambda values: split_validation_groups(values, 0.2, seed),
    ):
        sides = split(groups)
        assert len(set(sides)) > 1 and len(set(zip(groups, sides, strict=True))) == group_count
        assert (split(groups[order]) == sides[order]).all()


def test_validation_never_takes_most_rows_for_a_dominant_group():
    groups = np.array([0] * 95 + [1, 2, 3, 4, 5])
    fractions = [split_validation_groups(groups, 0.2, seed).mean() for seed in range(30)]
    assert min(fractions) > 0 and max(fractions) <= 0.2
