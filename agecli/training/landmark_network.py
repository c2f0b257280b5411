"""Train the network that locates five landmarks and rejects false proposals."""

import logging

import cv2
import numpy as np
import torch
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn import functional

from agecli.faces.geometry import (
    MIRRORED_ORDER,
    estimate_similarity_transform,
    transform_landmarks,
    warp_image,
)
from agecli.faces.landmarks import WINDOW, WINDOW_TEMPLATE
from agecli.training.augmentation import (
    apply_photometric_augmentation,
    jitter_landmarks,
    random_erase,
)
from agecli.training.datasets import Sample
from agecli.training.export import export_onnx
from agecli.training.optimizer import Optimizer

logger = logging.getLogger(__name__)
STEP_COUNT = 7000
FACE_COUNT, FGNET_COUNT, NEW_NEGATIVE_COUNT, HARD_NEGATIVE_COUNT = 72, 16, 28, 12


class LandmarkNetwork(nn.Module):
    """Grey windows in; a face logit and ten shifts from the template, in pixels, out."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 1
        for outputs, stride in [(16, 2), (32, 2), (32, 1), (48, 2), (48, 1), (64, 2)]:
            kernel = 5 if inputs == 1 else 3
            layers.append(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False))
            layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
            inputs = outputs
        self.trunk = nn.Sequential(*layers, nn.Conv2d(64, 128, 3), nn.ReLU(), nn.Flatten())
        self.head = nn.Linear(128, 11)

    def forward(self, gray: torch.Tensor) -> torch.Tensor:
        x = gray[:, None] - gray.mean((1, 2))[:, None, None, None]
        x = x / (x.abs().mean((2, 3), keepdim=True) + 4)
        return 3 * self.head(self.trunk(x))


def build_landmark_network(samples: list[Sample]) -> bytes:
    """Train on the training split of `samples`, and return the ONNX graph."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    usable = [e for e in samples if e.split == "train"]
    images = [(cv2.cvtColor(e.rgb, cv2.COLOR_RGB2GRAY), e.landmarks) for e in usable]
    pools = {
        source: [p for p, e in zip(images, usable, strict=True) if e.source == source]
        for source in ("FG-NET", "APPA-REAL", "UTKFace")
    }
    sources = ["FG-NET"] * FGNET_COUNT + ["APPA-REAL", "UTKFace"] * (
        (FACE_COUNT - FGNET_COUNT) // 2
    )
    # scikit-image's faceless images are kept out: they are the test of false detections.
    scenes = [cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in load_sample_images().images] * 60
    scenes += [_generate_clutter(rng) for _ in range(400)]

    def sample_image(source: str) -> tuple[np.ndarray, np.ndarray]:
        return pools[source][rng.integers(len(pools[source]))]

    def sample_negative() -> np.ndarray:
        if rng.random() < 0.5:
            return _sample_misaligned_negative(*sample_image(str(rng.choice(list(pools)))), rng)
        return _sample_background(scenes[rng.integers(len(scenes))], rng)

    network = LandmarkNetwork().to(memory_format=torch.channels_last)
    optimizer = Optimizer(network, 0.02, 2e-3)
    hard_negatives = [sample_negative() for _ in range(HARD_NEGATIVE_COUNT)]
    is_face = (
        torch.arange(FACE_COUNT + NEW_NEGATIVE_COUNT + HARD_NEGATIVE_COUNT) < FACE_COUNT
    ).float()
    for step in range(STEP_COUNT):
        windows, shifts = zip(
            *(_sample_face(*sample_image(source), rng) for source in sources), strict=True
        )
        new_negatives = [sample_negative() for _ in range(NEW_NEGATIVE_COUNT)]
        replayed = [
            hard_negatives[i] for i in rng.integers(len(hard_negatives), size=HARD_NEGATIVE_COUNT)
        ]
        batch = np.array(
            [
                apply_photometric_augmentation(w, rng, 0.4)
                for w in (*windows, *new_negatives, *replayed)
            ],
            np.float32,
        )
        output = network(torch.from_numpy(batch))
        targets = torch.tensor(np.array(shifts), dtype=torch.float32)
        error = (output[:FACE_COUNT, 1:].reshape(-1, 5, 2) - targets).norm(dim=2).mean()
        classification_loss = functional.binary_cross_entropy_with_logits(output[:, 0], is_face)
        (error + 3 * classification_loss).backward()
        optimizer.step((step + 0.5) / STEP_COUNT)
        hard_negatives = [
            *hard_negatives[-2000:],
            new_negatives[int(output[FACE_COUNT : FACE_COUNT + NEW_NEGATIVE_COUNT, 0].argmax())],
        ]
        if step % 500 == 0:
            logger.info("step %d: landmark error %.2f pixels", step, error.item())
    return export_onnx(network, torch.zeros(2, WINDOW, WINDOW))


def _sample_face(
    gray: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A window with the small error of a refinement, or the large one of a cascade proposal."""
    jitter_stds = (4, 0.06, 1.0) if rng.random() < 0.55 else (14, 0.16, 3.0)
    matrix = estimate_similarity_transform(
        landmarks, jitter_landmarks(WINDOW_TEMPLATE, rng, *jitter_stds)
    )
    window, shifts = (
        warp_image(gray, matrix, WINDOW),
        transform_landmarks(landmarks, matrix) - WINDOW_TEMPLATE,
    )
    if rng.random() < 0.15:
        window = random_erase(window, rng)
    if rng.random() < 0.5:
        return np.ascontiguousarray(window[:, ::-1]), shifts[MIRRORED_ORDER] * [-1, 1]
    return window, shifts


def _sample_misaligned_negative(
    gray: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Part of a portrait: too close, off the face, or far from upright."""
    while True:
        target = jitter_landmarks(WINDOW_TEMPLATE, rng, float(rng.choice([20, 120])), 0.0, 22)
        target = (target - WINDOW / 2) * np.exp(rng.uniform(-0.2, 1.4)) + WINDOW / 2
        if np.hypot(*(target - WINDOW_TEMPLATE).T).mean() > 15:
            return warp_image(gray, estimate_similarity_transform(landmarks, target), WINDOW)


def _sample_background(gray: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    landmarks = (WINDOW_TEMPLATE - WINDOW / 2) * np.exp(rng.uniform(-0.7, 1.2))
    landmarks = jitter_landmarks(
        landmarks + rng.uniform(0.1, 0.9, 2) * gray.shape[::-1], rng, 90, 0, 0
    )
    window = warp_image(gray, estimate_similarity_transform(landmarks, WINDOW_TEMPLATE), WINDOW)
    if rng.random() < 0.3:  # symmetry alone must not be classified as a face
        window[:, WINDOW // 2 :] = window[:, WINDOW // 2 - 1 :: -1]
    return 255 - window if rng.random() < 0.3 else window


def _generate_clutter(rng: np.random.Generator) -> np.ndarray:
    """Overlapping shapes of all sizes, whose statistics resemble those of natural scenes."""
    canvas = np.full((256, 256), rng.integers(256), np.uint8)
    for size in np.sort(3 / rng.uniform(0.03, 1, rng.integers(30, 900)))[::-1]:
        center, tone = rng.integers(0, 256, 2).tolist(), int(rng.integers(256))
        axes = [int(size), int(size * rng.uniform(0.1, 1))]
        stroke = -1 if rng.random() < 0.8 else 2
        cv2.ellipse(canvas, center, axes, rng.uniform(0, 180), 0, 360, tone, stroke)
    shading = cv2.resize(rng.normal(0, 25, (12, 12)), (256, 256), interpolation=cv2.INTER_CUBIC)
    soft = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.5, 3))
    return (soft + shading).clip(0, 255).astype(np.uint8)
