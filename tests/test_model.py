from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import import_rows, invoke_cli, make_age_features, read_dataset

from agecli import AgecliError
from agecli.datasets.groups import compute_groups
from agecli.datasets.records import Label, Records
from agecli.store.model import load_model, save_model

MODEL_PATH = Path("artifacts/model.h5")
SUBJECTS = np.arange(20).repeat(6)


def make_subject_features(subject_seed, image_seed):
    """Six images of each of 20 subjects, whose features depend on age and on the subject."""
    features, ages = make_age_features(len(SUBJECTS), 30, image_seed)
    features[:, 2:] += 0.6 * np.random.default_rng(subject_seed).normal(size=(20, 28))[SUBJECTS]
    return features, ages


def train_model(features, ages, options="--reduce pca", **columns):
    import_rows(features, ages, **columns)
    return invoke_cli(f"train {options}"), load_model(MODEL_PATH)[0]


def find_overlap(model, features, ids, first_hash=None):
    hashes = [first_hash or "new", *(f"new{row}" for row in range(1, len(ids)))]
    records = Records.from_labels(hashes, hashes, [Label(30, subject=text) for text in ids])
    return model.find_training_rows(records, compute_groups(records), features.__getitem__)


def test_generic_ids_match_only_within_one_dataset(empty_directory):
    model = train_model(*make_subject_features(0, 0), subject=SUBJECTS)[1]
    ids = [f"{subject:03}" if subject < 15 else str(100 + subject) for subject in SUBJECTS]
    same = find_overlap(model, make_subject_features(0, 1)[0], ids)
    assert (same.is_subject == (SUBJECTS < 15)).all() and not same.is_ambiguous.any()
    for seed in range(1, 6):
        other = find_overlap(model, make_subject_features(seed, 1)[0], ids)
        assert (other.is_ambiguous == (SUBJECTS < 15)).all() and not other.is_subject.any()


def test_one_shared_image_links_the_ids_of_two_datasets(empty_directory):
    model = train_model(*make_subject_features(0, 0), subject=SUBJECTS)[1]
    first_hash = read_dataset("artifacts/features.h5", "hash")[0].decode()
    overlap = find_overlap(model, make_subject_features(1, 1)[0], SUBJECTS.astype(str), first_hash)
    assert overlap.is_image.tolist() == [True] + [False] * 119 and overlap.is_subject[1:].all()


def test_names_match_directly_and_are_not_stored(empty_directory):
    names = [f"Subject Named {chr(65 + subject) * 3}" for subject in SUBJECTS]
    model = train_model(*make_subject_features(0, 0), subject=names)[1]
    overlap = find_overlap(model, np.zeros((2, 30)), ["subject named aaa", "someone else"])
    assert overlap.is_subject.tolist() == [True, False]
    assert b"named" not in MODEL_PATH.read_bytes().lower()


@pytest.mark.parametrize(("low", "high"), [(5, 35), (30, 69)])
def test_ages_beyond_the_training_range_are_flagged(empty_directory, low, high):
    features, ages = make_age_features(900)
    features[:, 1] = 0
    rows = np.flatnonzero((low <= ages) & (ages <= high))
    model = train_model(features[rows], ages[rows])[1]
    assert model.age_range == (low, high) and model.median_age == np.median(ages[rows])
    is_limited = model.predict(features, 0.9).is_range_limited
    assert is_limited[(ages < low - 3) | (ages > high + 3)].mean() > 0.98
    assert is_limited[np.abs(ages - (low + high) / 2) < 3].mean() < 0.3
    model.check_threshold(high)
    for threshold in (low, high + 1, np.nan, "32", None):
        with pytest.raises(AgecliError, match=f"over must be a number above {low}"):
            model.check_threshold(threshold)


def test_warning_needs_evidence_that_the_median_is_as_good(empty_directory):
    features, ages = make_age_features(300)
    assert "nothing useful" in train_model(features[:, 2:], ages)[0].err
    assert "nothing useful" not in train_model(features[:20], ages[:20])[0].err


def test_model_file_with_an_import_path_is_rejected(empty_directory):
    train_model(*make_age_features(40))
    model, header = load_model(MODEL_PATH)
    save_model(
        MODEL_PATH, replace(header, config=header.config | {"method": "sklearn.svm:SVR"}), model
    )
    with pytest.raises(AgecliError, match="method must be one of"):
        load_model(MODEL_PATH)
