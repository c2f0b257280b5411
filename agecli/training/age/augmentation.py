"""Random changes to batches of crops, independent of age. Images are (n, 3, 144, 144), 0 to 1."""

import math
import random
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .networks import CONDITIONS
from .shards import CROP_SIZE

EYE_X, EYE_Y = 0.305, -0.16  # the template's eye centers, in coordinates from -1 to 1
BLURRED_SIGMA = 2.3  # pixels; about a face 20 pixels wide, enlarged


def augment_crops(crops: Tensor, with_invalid: bool) -> tuple[Tensor, Tensor]:
    """Return augmented uint8 crops, and labels (n, 4) of the `CONDITIONS` that were applied.

    `with_invalid` adds drawings and rotated faces, which have no age target.
    """
    images = crops.float() / 255
    labels = {name: images.new_zeros(len(images)) for name in CONDITIONS}

    def sample_indices(fraction: float) -> Tensor:
        count = max(int(fraction * len(images) + random.random()), 1)
        return torch.randperm(len(images), device=images.device)[:count]

    def apply_to_fraction(
        function: Callable[[Tensor], Tensor], fraction: float, condition: str = ""
    ) -> None:
        indices = sample_indices(fraction)
        images[indices] = function(images[indices]).clamp(0, 1)
        if condition:
            labels[condition].index_fill_(0, indices, 1)

    apply_to_fraction(cover_eyes, 0.05, "eyes_covered")
    if with_invalid:
        apply_to_fraction(convert_to_drawing, 0.015, "not_photograph")
        apply_to_fraction(draw_cartoon, 0.005, "not_photograph")
    images = jitter_geometry(images)
    if with_invalid:
        apply_to_fraction(rotate_from_upright, 0.025, "not_upright")
    apply_to_fraction(jitter_color, 0.6)
    apply_to_fraction(simulate_old_print, 0.25)
    apply_to_fraction(erase_rectangle, 0.08)
    indices = sample_indices(0.25)
    sigmas = 0.4 + 4.5 * _sample_uniform(images[indices], 0, 1) ** 5
    images[indices] = blur_images(images[indices], sigmas)
    labels["blurred"][indices] = (4 * (sigmas.flatten() - BLURRED_SIGMA)).sigmoid()
    for _ in range(2):
        indices, size = sample_indices(0.025), round(12 * 5 ** random.random())
        small = functional.interpolate(images[indices], size, mode="bilinear", antialias=True)
        mode = random.choice(["nearest-exact", "bilinear", "bicubic"])
        images[indices] = functional.interpolate(small, CROP_SIZE, mode=mode).clamp(0, 1)
        labels["blurred"][indices] = labels["blurred"][indices].clamp_min(
            1 / (1 + math.exp((size - 28) / 2.5))
        )
    apply_to_fraction(underexpose_images, 0.06)
    apply_to_fraction(compress_images, 0.2)
    return (images * 255).round().byte(), torch.stack(list(labels.values()), 1)


def jitter_geometry(images: Tensor) -> Tensor:
    """Mirror, rotate, scale and shift; replicate the border of a tight or cut-off image."""
    x, y = _get_coordinates(images)
    x = x * torch.where(_sample_uniform(images, 0, 1) < 0.5, -1, 1)
    angle, scale = _sample_normal(images, 0.06), _sample_normal(images, 0.045).exp()
    source = [
        scale * (x * angle.cos() - y * angle.sin()) + _sample_normal(images, 0.03),
        scale * (x * angle.sin() + y * angle.cos()) + _sample_normal(images, 0.03),
    ]
    is_tight = _sample_uniform(images, 0, 1) < 0.12

    def sample_limit() -> Tensor:
        limit = torch.where(is_tight, _sample_uniform(images, 0.55, 0.95), 2.0)
        is_cut = _sample_uniform(images, 0, 1) < 0.01
        return torch.where(is_cut, _sample_uniform(images, 0.05, 0.55), limit)

    grid = torch.stack([axis.clamp(-sample_limit(), sample_limit())[:, 0] for axis in source], 3)
    return functional.grid_sample(images, grid, "bicubic", "border", False).clamp(0, 1)


def rotate_from_upright(images: Tensor) -> Tensor:
    """Rotate by about 90, 180 or 270 degrees, with the misalignment of a wrong detection."""
    x, y = _get_coordinates(images)
    quarter_turns = _sample_uniform(images, 1, 4).floor()
    angle = quarter_turns * math.pi / 2 + _sample_normal(images, 0.2)
    scale = _sample_normal(images, 0.15).exp()
    u = scale * (x * angle.cos() - y * angle.sin()) + _sample_normal(images, 0.1)
    v = scale * (x * angle.sin() + y * angle.cos()) + _sample_normal(images, 0.1) + 0.1
    grid = torch.stack([u[:, 0], v[:, 0]], 3)
    return functional.grid_sample(images, grid, "bilinear", "border", False)


def jitter_color(images: Tensor) -> Tensor:
    """Change saturation, white balance, gamma and contrast."""
    gray = images.mean(1, keepdim=True)
    images = gray + (images - gray) * _sample_uniform(images, 0.55, 1.35)
    images = (images * _sample_normal(images, 0.05, 3).exp()).clamp(1e-4, 1)
    images = images ** _sample_normal(images, 0.2).exp()
    return 0.5 + (images - 0.5) * _sample_uniform(images, 0.7, 1.25)


def simulate_old_print(images: Tensor) -> Tensor:
    """Imitate a scanned print: monochrome or faded, tinted, soft, grainy and resharpened."""
    weights = _sample_normal(images, 0.6, 3).softmax(1)
    gray = (images * weights).sum(1, keepdim=True)
    images = gray + (images - gray) * _sample_uniform(images, -1, 1).clamp_min(0)
    contrast = _sample_uniform(images, 2, 8)
    curved = (contrast * (images - gray.mean((2, 3), keepdim=True))).sigmoid()
    images = torch.lerp(images, curved, _sample_uniform(images, 0, 1))
    warmth = torch.linspace(1, -1, 3, device=images.device).view(1, 3, 1, 1)
    tint = warmth * _sample_uniform(images, 0, 0.22) + _sample_normal(images, 0.05, 3)
    images = images * (tint * (_sample_uniform(images, 0, 1) < 0.6)).exp()
    images = images + torch.randn_like(gray) * _sample_uniform(images, 0, 0.25) ** 2
    images = blur_images(images, _sample_uniform(images, 0.3, 1.2))
    detail = images - blur_images(images, _sample_uniform(images, 1, 3))
    images = images + detail * _sample_uniform(images, -1, 1.2).clamp_min(0)
    return images + torch.randn_like(images) * _sample_uniform(images, 0, 0.15) ** 2


def cover_eyes(images: Tensor) -> Tensor:
    """Draw sunglasses with round to rectangular lenses, or a bar, over the eyes."""
    x, y = _get_coordinates(images)
    x, y = x + _sample_normal(images, 0.02), y - EYE_Y + _sample_normal(images, 0.025)
    exponent, height = _sample_uniform(images, 1.8, 4.5), _sample_uniform(images, 0.11, 0.25)
    horizontal = (x.abs() - EYE_X).abs() / _sample_uniform(images, 0.18, 0.31)
    is_lens = horizontal**exponent + (y / height).abs() ** exponent < 1
    is_bar = _sample_uniform(images, 0, 1) < 0.2
    frame_height = torch.where(is_bar, height, _sample_uniform(images, -0.01, 0.035))
    is_frame = (y.abs() < frame_height) & (x.abs() < _sample_uniform(images, 0.5, 0.8))
    color = _sample_uniform(images, 0, 0.5) ** 2 * _sample_normal(images, 0.3, 3).exp()
    color = torch.where(
        _sample_uniform(images, 0, 1) < 0.12, _sample_uniform(images, 0, 1, 3), color
    )
    opacity = (is_lens | is_frame) * _sample_uniform(images, 0.8, 1.3).clamp_max(1)
    opacity = blur_images(opacity, _sample_uniform(images, 0.3, 1.2))
    return images + opacity * (color + y * _sample_normal(images, 0.15) - images)


def convert_to_drawing(images: Tensor) -> Tensor:
    """Keep only dark outlines, on paper or on flat colors."""
    gray = images.mean(1, keepdim=True)
    sigmas = _sample_uniform(images, 0.6, 2)
    edges = blur_images(gray, 1.6 * sigmas) - blur_images(gray, sigmas)
    edges = edges / (edges.std((2, 3), keepdim=True) + 1e-4)
    edges = torch.where(_sample_uniform(images, 0, 1) < 0.3, edges.abs(), edges)
    ink = ((edges - _sample_uniform(images, 0.4, 1.3)) * _sample_uniform(images, 3, 12)).sigmoid()
    flat_colors = (blur_images(images, 2 * sigmas) * 3).ceil() / 3
    is_colored = _sample_uniform(images, 0, 1) < 0.3
    paper = torch.where(is_colored, flat_colors, _sample_uniform(images, 0.88, 1, 3))
    return paper * (1 - ink * _sample_uniform(images, 0.6, 1))


def draw_cartoon(images: Tensor) -> Tensor:
    """Replace each image with a face drawn from filled and outlined ellipses."""
    x, y = _get_coordinates(images)
    canvas = _sample_uniform(images, 0.6, 1.4, 3).clamp_max(1).expand_as(images)
    line_width, is_colored = _sample_uniform(images, 0.008, 0.035), _sample_normal(images, 1) > 0
    head, eyes, pupils = (0, 0, 0.7, 0.9), (EYE_X, EYE_Y, 0.12, 0.08), (EYE_X, EYE_Y, 0.04, 0.04)
    eyebrows, nose, mouth = (EYE_X, -0.34, 0.14, 0.01), (0, 0.15, 0.05, 0.08), (0, 0.48, 0.24, 0.05)
    for center_x, center_y, width, height in (head, eyes, pupils, eyebrows, nose, mouth):
        radius_x, radius_y = (r * _sample_normal(images, 0.25).exp() for r in (width, height))
        radius = torch.hypot((x.abs() - center_x) / radius_x, (y - center_y) / radius_y)
        distance = (radius - 1) * torch.minimum(radius_x, radius_y)
        canvas = torch.where((radius < 1) & is_colored, _sample_uniform(images, 0.3, 1, 3), canvas)
        canvas = torch.where(distance.abs() < line_width, _sample_uniform(images, 0, 0.2), canvas)
    return blur_images(canvas, _sample_uniform(images, 0.4, 1.2))


def erase_rectangle(images: Tensor) -> Tensor:
    """Fill a random rectangle with one color."""
    x, y = (axis - _sample_uniform(images, -0.9, 0.9) for axis in _get_coordinates(images))
    is_inside = (x.abs() < _sample_uniform(images, 0.1, 0.45)) & (
        y.abs() < _sample_uniform(images, 0.1, 0.45)
    )
    return torch.where(is_inside, _sample_uniform(images, 0, 1, 3), images)


def underexpose_images(images: Tensor) -> Tensor:
    """Darken by up to 20 times, with sensor noise."""
    images = images ** _sample_uniform(images, 1, 1.6) * _sample_uniform(images, -3, -0.7).exp()
    return images + torch.randn_like(images) * _sample_uniform(images, 0, 0.14) ** 2


def compress_images(images: Tensor) -> Tensor:
    """Quantize the 8 x 8 cosine transform of each channel, as JPEG does."""
    index = torch.arange(8.0, device=images.device)
    basis = functional.normalize(torch.cos(math.pi / 8 * index[:, None] * (index + 0.5)))
    transform = torch.block_diag(*[basis] * (CROP_SIZE // 8))
    frequency = index.repeat(CROP_SIZE // 8)
    steps = (2 + frequency + frequency[:, None]) * _sample_uniform(images, 0.002, 0.02)
    return transform.T @ ((transform @ images @ transform.T / steps).round() * steps) @ transform


def blur_images(images: Tensor, sigmas: Tensor) -> Tensor:
    """Apply a Gaussian blur with one deviation in pixels per image, of shape (n, 1, 1, 1)."""
    index = torch.arange(CROP_SIZE, device=images.device)
    weights = (-0.5 * ((index[:, None] - index) / sigmas).square()).softmax(3)
    return weights @ images @ weights.mT


def _get_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    axis = torch.linspace(1 / CROP_SIZE - 1, 1 - 1 / CROP_SIZE, CROP_SIZE, device=images.device)
    return axis.view(1, 1, 1, -1), axis.view(1, 1, -1, 1)


def _sample_uniform(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)


def _sample_normal(images: Tensor, deviation: float, channels: int = 1) -> Tensor:
    return images.new_empty(len(images), channels, 1, 1).normal_(0, deviation)
