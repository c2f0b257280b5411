"""What a model stores about its training rows, so that it recognizes them in another dataset.

A generic subject ID such as `1` names different people in different datasets. It identifies a
training subject only if the datasets are linked: by an image that has the same ID in both, or by
features that resemble those of the training subjects with the same IDs.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from agecli.datasets.records import Records
from agecli.datasets.subjects import normalize_subject_ids
from agecli.faces.duplicates import match_signatures

MAX_CENTROID_COUNT = 1000
MAX_COMPARED_ROWS = 2000
SIGNIFICANCE_LEVEL = 0.01
# Counters such as `7`, `s07`, `person_12` and `b`; not names, UUIDs or registry numbers.
_GENERIC_ID = re.compile(r"\D{0,12}\d{1,5}(\D{1,2}\d{0,3})?|\D{1,2}|(subject|person|user)\W?\D")


@dataclass
class TrainingSubjects:
    """Training subjects without their IDs.

    Attributes
    ----------
    salt : ndarray of uint8, shape (16,)
        Makes the digests specific to one model.
    digests : ndarray of uint64, shape (subject_count,)
        Salted hashes of the IDs, subjects with the most rows first.
    image_digests : ndarray of uint64, shape (n,)
        Salted hashes of each row's ID together with its content hash.
    centroids : ndarray of float16, shape (min(subject_count, 1000), k)
        The mean preprocessed features of the first subjects.
    """

    salt: np.ndarray
    digests: np.ndarray
    image_digests: np.ndarray
    centroids: np.ndarray

    @classmethod
    def from_records(cls, records: Records, features: np.ndarray) -> Self | None:
        """Summarize training rows with preprocessed `features` `(n, k)`; None without subjects."""
        ids = normalize_subject_ids(records.subject)
        if not (has_id := ids != "").any():
            return None
        content = hashlib.sha256(np.sort(records.hash).tobytes()).digest()
        salt = np.frombuffer(content[:16], np.uint8)
        rows = np.flatnonzero(has_id)
        digests, indices, sizes = np.unique(
            _hash_strings(ids[rows], salt), return_inverse=True, return_counts=True
        )
        order = np.argsort(-sizes, kind="stable")
        members = np.split(rows[np.argsort(indices, kind="stable")], sizes.cumsum()[:-1])
        centroids = [features[members[index]].mean(0) for index in order[:MAX_CENTROID_COUNT]]
        image_digests = np.unique(_hash_images(ids[rows], records.hash[rows], salt))
        return cls(salt, digests[order], image_digests, np.array(centroids, np.float16))

    def match_ids(
        self, records: Records, load_features: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows have a training subject's ID, and which only possibly do, each `(n,)`.

        `load_features(rows)` returns the preprocessed features of ascending `rows`.
        """
        ids = normalize_subject_ids(records.subject)
        digests = _hash_strings(ids, self.salt)
        is_match = np.isin(digests, self.digests)
        is_generic = is_match.copy()
        is_generic[is_match] = [bool(_GENERIC_ID.fullmatch(text)) for text in ids[is_match]]
        if rows := np.flatnonzero(is_generic).tolist():
            image_digests = _hash_images(ids[rows], records.hash[rows], self.salt)
            has_shared_image = np.isin(image_digests, self.image_digests).any()
            if not (has_shared_image or self._test_resemblance(digests, load_features)):
                return is_match & ~is_generic, is_generic
        return is_match, np.zeros(len(ids), bool)

    def _test_resemblance(
        self, digests: np.ndarray, load_features: Callable[[np.ndarray], np.ndarray]
    ) -> bool:
        """Test whether subjects are nearer to the centroid with their ID than to the others."""
        centroid_indices = {
            d: i for i, d in enumerate(self.digests[: len(self.centroids)].tolist())
        }
        row_indices = np.array([centroid_indices.get(digest, -1) for digest in digests.tolist()])
        rng, rows = np.random.default_rng(0), np.flatnonzero(row_indices >= 0)
        rows = np.sort(rng.permutation(rows)[:MAX_COMPARED_ROWS])
        if len(subjects := np.unique(row_indices[rows])) < 2:
            return False
        features = load_features(rows)
        means = np.array([features[row_indices[rows] == index].mean(0) for index in subjects])
        # Whitening keeps the few directions that encode age from dominating the similarity.
        scale = features.std(0) + 1e-6
        queries, references = (
            _normalize_rows((vectors - vectors.mean(0)) / scale)
            for vectors in (means, self.centroids.astype(float))
        )
        similarity, queries_index = queries @ references.T, np.arange(len(subjects))
        permuted = [
            similarity[queries_index, rng.permutation(len(references))[: len(subjects)]].sum()
            for _ in range(1999)
        ]
        exceedances = np.sum(permuted >= similarity[queries_index, subjects].sum() - 1e-9)
        return bool((exceedances + 1) / (len(permuted) + 1) <= SIGNIFICANCE_LEVEL)


@dataclass
class TrainingSet:
    """Facts about a model's training rows. Format version 1 stores only `is_synthetic`.

    Attributes
    ----------
    signatures : ndarray of uint8, shape (n, 16), or None
        Near-duplicate signatures.
    median_age : float or None
    is_synthetic : bool
        Whether the faces came from `agecli sample`.
    subjects : TrainingSubjects or None
    """

    signatures: np.ndarray | None = None
    median_age: float | None = None
    is_synthetic: bool = False
    subjects: TrainingSubjects | None = None

    @classmethod
    def from_records(cls, records: Records, features: np.ndarray) -> Self:
        """Summarize the training rows `records`, whose preprocessed `features` are `(n, k)`."""
        subjects = TrainingSubjects.from_records(records, features)
        return cls(records.signature, float(np.median(records.age)), records.synthetic, subjects)


@dataclass
class TrainingOverlap:
    """The rows of a dataset that are not new to a model; the masks `(n,)` are disjoint.

    Attributes
    ----------
    is_image : ndarray of bool
        Images that it was trained or calibrated on, and their near-duplicates.
    is_subject : ndarray of bool
        Other images of its training subjects.
    is_ambiguous : ndarray of bool
        Rows with a generic ID that the training set also used, where nothing links the datasets.
    """

    is_image: np.ndarray
    is_subject: np.ndarray
    is_ambiguous: np.ndarray


def find_known_images(
    records: Records, hashes: np.ndarray, signatures: np.ndarray | None
) -> np.ndarray:
    """Return which rows match one of the truncated `hashes` or of the `signatures`, `(n,)`."""
    is_known = np.isin(records.truncated_hashes, hashes)
    if signatures is not None and records.signature is not None:
        is_known |= match_signatures(records.signature, signatures)
    return is_known


def _hash_strings(strings: np.ndarray, salt: np.ndarray) -> np.ndarray:
    key, encoded = salt.tobytes(), (text.encode(errors="surrogatepass") for text in strings)
    digests = (hashlib.blake2b(text, digest_size=8, salt=key).digest() for text in encoded)
    return np.frombuffer(b"".join(digests), "<u8")


def _hash_images(ids: np.ndarray, hashes: np.ndarray, salt: np.ndarray) -> np.ndarray:
    return _hash_strings(hashes.astype(str).astype(object) + ids, salt)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
