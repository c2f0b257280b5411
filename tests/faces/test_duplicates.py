import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, read_dataset
from PIL import Image, ImageOps

from agecli.datasets.groups import compute_duplicate_groups, compute_groups
from agecli.faces.duplicates import (
    MAX_DISTANCE,
    cluster_signatures,
    compute_distances,
    compute_signatures,
    hash_thumbnails,
    match_signatures,
)
from agecli.store.artifact import Artifact


def read_records(path):
    with Artifact(Path(path)) as file:
        return file.read_records()


def flip_bits(signatures, bit_count, rng):
    flips = rng.random((len(signatures), 128)).argsort(1) < bit_count
    return signatures ^ np.packbits(flips, axis=1)


def test_the_signature_definition_is_fixed():
    thumbnail = (np.arange(484) ** 2 % 251).reshape(1, 22, 22).astype(np.uint8)
    assert hash_thumbnails(thumbnail).tobytes().hex() == "e1bb2e9c16ffcc1128e3337351f86783"


def test_mirroring_inverts_the_second_half():
    crops = np.random.default_rng(0).integers(0, 256, (5, 144, 144, 3), np.uint8)
    original, mirrored = compute_signatures(crops), compute_signatures(crops[:, :, ::-1])
    assert np.array_equal(mirrored, original ^ np.repeat(np.uint8([0, 255]), 8))
    assert not compute_distances(original, mirrored).any()


def test_search_finds_near_signatures_and_no_others():
    rng = np.random.default_rng(0)
    signatures = rng.integers(0, 256, (3000, 16), np.uint8)
    near, far = (
        flip_bits(signatures[:500], 6, rng),
        flip_bits(signatures[500:], MAX_DISTANCE + 1, rng),
    )
    near[::2, 8:] ^= 255
    assert match_signatures(near, signatures).all() and not match_signatures(far, signatures).any()
    clusters = cluster_signatures(np.vstack([signatures, near, far]))
    assert np.array_equal(clusters[:500], clusters[3000:3500]) and len(set(clusters)) == 5500


def test_thousands_of_similar_signatures_form_one_cluster():
    rng = np.random.default_rng(0)
    signatures = flip_bits(rng.integers(0, 256, (1, 16), np.uint8).repeat(3000, 0), 3, rng)
    assert len(set(cluster_signatures(signatures))) == 1


def test_uniform_crops_and_empty_sets_match_nothing():
    signatures = compute_signatures(np.full((2, 144, 144, 3), 90, np.uint8))
    assert len(set(cluster_signatures(signatures))) == 2
    assert not match_signatures(signatures, signatures).any()
    assert not match_signatures(signatures, signatures[:0]).any()
    assert cluster_signatures(signatures[:0]).shape == (0,)


def test_synthetic_portraits_are_distinct_and_groups_ignore_row_order(completed_pipeline):
    records = read_records(completed_pipeline / "artifacts/features.h5")
    assert len(set(compute_duplicate_groups(records))) == len(records)
    rows = np.random.default_rng(0).permutation(len(records))
    assert np.array_equal(compute_groups(records.select_rows(rows)), compute_groups(records)[rows])


def test_version_1_files_get_signatures_from_their_crops(empty_directory):
    for name in ("faces.h5", "features.h5"):
        shutil.copy(Path(__file__).parents[1] / "released/1" / name, name)
    expected = compute_signatures(read_dataset("faces.h5", "images"))
    assert np.array_equal(read_records("features.h5").signature, expected)
    Path("faces.h5").unlink()
    assert read_records("features.h5").signature is None


@pytest.mark.parametrize(("mirror", "min_recall"), [(False, 0.98), (True, 0.9)])
def test_copies_of_real_faces_share_a_group(data, yunet, empty_directory, mirror, min_recall):
    Path("images").mkdir()
    for index, path in enumerate(sorted((data / "fgnet/images").iterdir())[::16]):
        shutil.copy(path, f"images/{index:02}a.jpg")
        image = Image.open(path).convert("RGB").reduce(2)
        (ImageOps.mirror(image) if mirror else image).save(f"images/{index:02}b.jpg", quality=70)
    invoke_cli("align")
    groups = compute_groups(read_records("artifacts/faces.h5")).reshape(-1, 2)
    assert len(set(groups[:, 0])) == len(groups)
    assert np.mean(groups[:, 0] == groups[:, 1]) >= min_recall
