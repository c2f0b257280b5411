"""Degraded variants of an image, written independently of the training augmentations.

Each function takes a Pillow image and its landmarks (5, 2), and returns a new image.
"""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps


def get_eye_distance(landmarks):
    return float(np.hypot(*(landmarks[1] - landmarks[0])))


def compress_jpeg(image, quality):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return Image.open(content)


def darken_image(image, gain):
    pixels = np.asarray(image) * gain
    pixels += np.random.default_rng(0).normal(0, 1.5, pixels.shape)
    return compress_jpeg(Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)), 90)


def reduce_resolution(image, landmarks, face_width):
    scale = face_width / (2.2 * get_eye_distance(landmarks))
    size = [max(round(side * scale), 1) for side in image.size]
    return image.resize(size, Image.Resampling.LANCZOS).resize(image.size, Image.Resampling.LANCZOS)


def blur_horizontally(image, landmarks):
    return image.filter(ImageFilter.BoxBlur((0.15 * get_eye_distance(landmarks), 0)))


def draw_sunglasses(image, landmarks):
    image, unit = image.copy(), get_eye_distance(landmarks)
    canvas = ImageDraw.Draw(image)
    canvas.line(landmarks[:2].ravel().tolist(), "black", max(round(unit / 12), 1))
    for x, y in landmarks[:2]:
        box = (x - 0.42 * unit, y - 0.25 * unit, x + 0.42 * unit, y + 0.35 * unit)
        canvas.rounded_rectangle(box, unit / 4, (22, 18, 14), "black")
    return image


def crop_side(image, landmarks):
    return image.crop((0, 0, round(landmarks[1, 0]) - 1, image.height))


def crop_chin(image, landmarks):
    return image.crop((0, 0, image.width, round(landmarks[2:, 1].mean())))


def draw_contours(image, landmarks):
    smooth = image.convert("L").filter(ImageFilter.GaussianBlur(get_eye_distance(landmarks) / 60))
    return ImageOps.autocontrast(smooth.filter(ImageFilter.CONTOUR), 2).convert("RGB")


CORRUPTIONS = {
    "Unchanged": lambda image, _: image,
    "A fifth of the brightness": lambda image, _: darken_image(image, 0.2),
    "A twelfth of the brightness": lambda image, _: darken_image(image, 0.08),
    "24-pixel face, enlarged": lambda image, landmarks: reduce_resolution(image, landmarks, 24),
    "12-pixel face, enlarged": lambda image, landmarks: reduce_resolution(image, landmarks, 12),
    "Motion blur": blur_horizontally,
    "Sunglasses": draw_sunglasses,
    "Cut through an eye": crop_side,
    "Cut above the mouth": crop_chin,
    "Sideways": lambda image, _: image.rotate(90, expand=True),
    "Upside down": lambda image, _: image.rotate(180),
    "Line drawing": draw_contours,
}
