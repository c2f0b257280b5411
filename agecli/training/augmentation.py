"""Random changes to the landmark network's training windows."""

import cv2
import numpy as np

from agecli.faces.geometry import downsample_image


def jitter_landmarks(
    landmarks: np.ndarray, rng: np.random.Generator, degrees: float, zoom: float, shift: float
) -> np.ndarray:
    """Apply a random similarity transform; the arguments are standard deviations."""
    angle, scale = np.radians(rng.normal(0, degrees)), np.exp(rng.normal(0, zoom))
    rotation_matrix = scale * np.array(
        [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    )
    center = landmarks.mean(0)
    return (landmarks - center) @ rotation_matrix + center + rng.normal(0, shift, 2)


def apply_photometric_augmentation(
    image: np.ndarray, rng: np.random.Generator, min_scale: float = 0.35
) -> np.ndarray:
    """Randomly change tone, tint, saturation, resolution, noise and JPEG quality."""
    side = len(image)
    if image.ndim == 3:
        color = 0.0 if rng.random() < 0.2 else rng.uniform(0.6, 1.3)
        mix = color * np.eye(3) + (1 - color) * np.array([[0.299, 0.587, 0.114]])
        image = cv2.transform(image, mix * np.exp(rng.normal(0, 0.05, (3, 1))))
    tones = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.2))
    tones = (tones - 0.5) * rng.uniform(0.65, 1.15) + 0.5 + rng.normal(0, 0.05)
    image = cv2.LUT(image, (tones.clip(0, 1) * 255).astype(np.uint8))
    if rng.random() < 0.3:
        small = round(side * rng.uniform(min_scale, 0.9))
        image = cv2.resize(
            downsample_image(cv2.GaussianBlur(image, (3, 3), 0.6), (small, small)), (side,) * 2
        )
    elif rng.random() < 0.15:
        image = cv2.addWeighted(image, 1.7, cv2.GaussianBlur(image, (0, 0), 1.2), -0.7, 0)
    if rng.random() < 0.25:
        grain = rng.standard_normal((side, side, 1)[: image.ndim], np.float32) * rng.uniform(1, 8)
        image = (image + grain).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.25:
        _, saved = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(40, 95))])
        image = np.asarray(cv2.imdecode(saved, cv2.IMREAD_UNCHANGED))
    return image


def random_erase(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hide a rectangle, so that no one part of the face decides."""
    height, width = (rng.uniform(0.15, 0.45, 2) * len(image)).astype(int)
    top, left = rng.integers(0, len(image) - height), rng.integers(0, len(image) - width)
    image[top : top + height, left : left + width] = rng.integers(0, 256, image.shape[2:])
    return image
