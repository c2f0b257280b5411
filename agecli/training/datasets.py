"""The images that the landmark network and the synthetic face model are fitted on."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agecli.datasets.landmark_files import FGNET_LANDMARK_INDICES, read_pts
from agecli.faces.geometry import (
    MIRRORED_ORDER,
    TEMPLATE,
    downsample_image,
    estimate_similarity_transform,
    rescale_landmarks,
    transform_landmarks,
)
from agecli.faces.yunet import YuNet
from agecli.media.image import DecodedImage
from agecli.runtime.hashing import hash_bytes
from agecli.training.age.splits import assign_split


@dataclass
class Sample:
    """A decoded image with its labels and five landmarks."""

    path: Path
    source: str
    split: str
    digest: str
    age: float
    std: float
    rgb: np.ndarray
    landmarks: np.ndarray


def get_fgnet_split(name: str) -> str:
    """Hold out every fourth subject, to measure the landmark network."""
    return "report" if int(name[:3]) % 4 == 0 else "train"


def load_samples(data: Path, yunet: YuNet) -> list[Sample]:
    """FG-NET with its makers' landmarks and no ages; the others with model-labelled landmarks."""
    samples = []
    for path in sorted((data / "fgnet/images").iterdir()):
        digest, rgb = _read_image(path)
        split = get_fgnet_split(path.name)
        landmarks = read_pts(data / f"fgnet/points/{path.stem.lower()}.pts")[FGNET_LANDMARK_INDICES]
        samples.append(Sample(path, "FG-NET", split, digest, np.nan, np.nan, rgb, landmarks))
    offset = _compute_convention_offset([e for e in samples if e.split == "train"], yunet)

    def add_sample(path: Path, source: str, age: float, std: float) -> None:
        digest, rgb = _read_image(path)
        if (landmarks := _detect_landmarks(rgb, yunet)) is not None:
            split = assign_split("utkface", digest, age) if source == "UTKFace" else "train"
            landmarks = (
                landmarks + offset @ estimate_similarity_transform(TEMPLATE, landmarks)[:, :2].T
            )
            samples.append(Sample(path, source, split, digest, age, std, rgb, landmarks))

    for path in sorted((data / "utkface").iterdir()):
        add_sample(path, "UTKFace", float(path.name.split("_")[0]), np.nan)
    with (data / "appa-real/labels.csv").open() as table:
        for row in csv.DictReader(table):
            if row["split"] == "train":
                path = data / "appa-real" / row["path"]
                add_sample(path, "APPA-REAL", float(row["age"]), float(row["std"]))
    return samples


def _read_image(path: Path) -> tuple[str, np.ndarray]:
    content = path.read_bytes()
    return hash_bytes(content), DecodedImage(content).get_pixels()[0]


def _detect_landmarks(rgb: np.ndarray, yunet: YuNet) -> np.ndarray | None:
    """The central face's landmarks: the median over two sizes and their mirror images."""
    size = np.array(rgb.shape[1::-1])
    estimates = []
    for side in (72, 104):
        width, height = np.rint(size * side / size.max()).astype(int)
        small = downsample_image(rgb, (width, height))
        for mirrored in (False, True):
            image = np.ascontiguousarray(small[:, ::-1]) if mirrored else small
            proposals, _ = yunet.propose([image])[0]
            if mirrored:
                proposals = proposals[:, MIRRORED_ORDER] * [-1, 1] + [width - 1, 0]
            if len(proposals):
                proposals = rescale_landmarks(proposals, size / [width, height])
                estimates.append(proposals[np.hypot(*(proposals.mean(1) - size / 2).T).argmin()])
    return np.median(estimates, axis=0) if estimates else None


def _compute_convention_offset(fgnet: list[Sample], yunet: YuNet) -> np.ndarray:
    """How far FG-NET's landmarks lie from YuNet's, in the template's pixels."""
    offsets = []
    for sample in fgnet:
        if (landmarks := _detect_landmarks(sample.rgb, yunet)) is not None:
            upright = estimate_similarity_transform(landmarks, TEMPLATE)
            offsets.append(
                transform_landmarks(sample.landmarks, upright)
                - transform_landmarks(landmarks, upright)
            )
    offset = np.median(offsets, axis=0)
    return (offset + offset[MIRRORED_ORDER] * [-1, 1]) / 2
