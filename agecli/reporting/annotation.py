"""Images and video frames with each face's box, age and distribution."""

import io
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from agecli.inference.localization import UNCERTAIN_FACE
from agecli.inference.prediction import FacePrediction
from agecli.media.image import DecodedImage
from agecli.media.video import Frame
from agecli.reporting.label_placement import LabelLayout, Rectangle

MIN_IMAGE_SIZE, MAX_IMAGE_SIZE, MAX_VIDEO_SIZE = 480, 2400, 1280  # of the longer side, in pixels
MAX_CHART_FACE_COUNT = 6  # with more estimates than this, labels have no distribution chart
MIN_CHART_WIDTH, MIN_FONT_SIZE = 130, 11
VIDEO_FOOTER_HEIGHT = 32  # holds the label of a face that fills the frame
ACCENT, FLAGGED, MUTED = (80, 200, 255), (255, 190, 70), (135, 145, 160)
BACKGROUND = (15, 20, 30)
LABEL_FILL = (*BACKGROUND, 215)

type TrackedFrame = tuple[float, list[FacePrediction]]


def annotate_image(image: DecodedImage, faces: Sequence[FacePrediction]) -> bytes:
    """Return a JPEG of `image` with `faces`, without the original's metadata.

    Labels that fit nowhere in the image go into a footer below it.
    """
    size, scale = _fit_size(image.size, MAX_IMAGE_SIZE)
    canvas = Image.new("RGB", (max(size[0], MIN_CHART_WIDTH + 8), 2 * size[1] + 100), BACKGROUND)
    canvas.paste(Image.fromarray(image.get_pixels(scale)[0]).resize(size))
    bottom = _draw_faces(canvas, faces, scale, size[1], has_charts=True)
    content = io.BytesIO()
    canvas.crop((0, 0, canvas.width, bottom)).save(content, "JPEG", quality=90)
    return content.getvalue()


def annotate_frames(
    frames: Iterable[Frame], samples: Sequence[TrackedFrame]
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the time and pixels of each frame, with boxes interpolated between the `samples`."""
    times = [time for time, _ in samples]
    for frame in frames:
        pixels = frame.get_pixels()
        size, scale = _fit_size((pixels.shape[1], pixels.shape[0]), MAX_VIDEO_SIZE)
        canvas = Image.new("RGB", (size[0], size[1] + VIDEO_FOOTER_HEIGHT), BACKGROUND)
        canvas.paste(Image.fromarray(cv2.resize(pixels, size)))
        index = max(bisect_right(times, frame.time + 1e-3) - 1, 0)
        faces = _interpolate_faces(samples[index : index + 2], frame.time)
        _draw_faces(canvas, faces, scale, size[1], has_charts=False)
        yield frame.time, np.asarray(canvas)


def _interpolate_faces(samples: Sequence[TrackedFrame], time: float) -> list[FacePrediction]:
    (start, earlier), (end, later) = samples[0], samples[-1]
    fraction = min(max((time - start) / (end - start), 0), 1) if end > start else 0
    next_boxes = {face.track: face.box for face in later}
    faces = []
    for face in earlier:
        if face.box and (next_box := next_boxes.get(face.track)):
            x, y, width, height = (
                a + fraction * (b - a) for a, b in zip(face.box, next_box, strict=True)
            )
            faces.append(replace(face, box=(x, y, width, height)))
        elif fraction < 0.5:
            faces.append(face)
    return faces


def _fit_size(size: tuple[int, int], max_size: int) -> tuple[tuple[int, int], float]:
    scale = min(max(*size, MIN_IMAGE_SIZE), max_size) / max(size)
    return (max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)), scale


def _draw_faces(
    canvas: Image.Image,
    faces: Sequence[FacePrediction],
    scale: float,
    image_height: int,
    has_charts: bool,
) -> int:
    """Draw boxes and labels, and return the height of the canvas that is in use."""
    draw = ImageDraw.Draw(canvas, "RGBA")
    boxes = [(face, _scale_box(face.box, scale)) for face in faces if face.box]
    layout = LabelLayout(canvas.size, [box for _, box in boxes], image_height)
    estimated = sorted((item for item in boxes if item[0].age is not None), key=lambda i: -i[1][2])
    has_charts = has_charts and len(estimated) <= MAX_CHART_FACE_COUNT
    labels = []
    for face, box in estimated:
        for size, text, font_size, max_gap in _list_label_styles(face, box, canvas, has_charts):
            if rectangle := layout.place_label(box, size, max_gap):
                labels.append((face, rectangle, text, font_size))
                _draw_leader_line(draw, box, rectangle, _get_color(face))
                break
    for face, (x, y, width, height) in boxes:
        if face.reason_code == UNCERTAIN_FACE:
            continue
        line_width = max(round(width / 70), 1 if face.age is None else 2)
        draw.rectangle((x, y, x + width, y + height), outline=_get_color(face), width=line_width)
    for face, (x, y, width, height), text, font_size in labels:
        draw.rounded_rectangle((x, y, x + width, y + height), font_size / 4, LABEL_FILL)
        color = FLAGGED if face.quality_flags else "white"
        draw.text((x + width / 2, y + 0.7 * font_size), text, color, _load_font(font_size), "mm")
        if height > 2 * font_size:
            _draw_distribution(draw, face, x, y, width / 100)
    return max(
        [image_height, *(math.ceil(y + height) + 2 for _, (_, y, _, height), _, _ in labels)]
    )


def _scale_box(box: Rectangle, scale: float) -> Rectangle:
    return box[0] * scale, box[1] * scale, box[2] * scale, box[3] * scale


def _get_color(face: FacePrediction) -> tuple[int, int, int]:
    return MUTED if face.age is None else FLAGGED if face.quality_flags else ACCENT


@lru_cache(maxsize=64)
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _list_label_styles(
    face: FacePrediction, box: Rectangle, canvas: Image.Image, has_chart: bool
) -> Iterator[tuple[tuple[float, float], str, int, float]]:
    """Yield each style's size, text, font size and maximum gap to `box`, most detailed first."""
    age = f"{face.age:.0f}" if face.track is None else f"#{face.track}: {face.age:.0f}"
    age_with_interval = f"{age} ({face.low:.0f}-{face.high:.0f})"
    if has_chart:
        width = min(max(box[2], MIN_CHART_WIDTH), max(canvas.width / 3, MIN_CHART_WIDTH))
        yield (width, width / 2), age_with_interval, round(0.12 * width), 0
    font_size = round(min(max(box[2] / 5, MIN_FONT_SIZE + 1), 20 if face.track else 32))
    for text, size, max_gap in (
        (age_with_interval, font_size, 0),
        (age, font_size, 0),
        (age, MIN_FONT_SIZE, math.inf),
    ):
        yield (_load_font(size).getlength(text) + 0.5 * size, 1.4 * size), text, size, max_gap


def _draw_leader_line(
    draw: ImageDraw.ImageDraw, box: Rectangle, label: Rectangle, color: tuple[int, int, int]
) -> None:
    def find_nearest(point: np.ndarray, rectangle: Rectangle) -> np.ndarray:
        return point.clip(rectangle[:2], np.add(rectangle[:2], rectangle[2:]))

    start = find_nearest(np.add(label[:2], np.divide(label[2:], 2)), box)
    draw.line([tuple(start), tuple(find_nearest(start, label))], color, 2)
    draw.circle(tuple(start), 2.5, color)  # marks the owner of a label between two faces


def _draw_distribution(
    draw: ImageDraw.ImageDraw, face: FacePrediction, x: float, y: float, unit: float
) -> None:
    assert face.distribution is not None and face.low is not None and face.high is not None
    bar_width, baseline = 90 * unit / len(face.distribution), y + 40 * unit
    heights = 22 * unit * face.distribution / face.distribution.max()
    for index, (age, height) in enumerate(zip(face.age_bins, heights, strict=True)):
        left = x + 5 * unit + index * bar_width
        color = _get_color(face) if face.low - 0.5 <= age <= face.high + 0.5 else MUTED
        draw.rectangle((left, baseline - height, left + bar_width, baseline), color)
        if age % 20 == 0:
            draw.text(
                (left, baseline + 5 * unit), str(age), MUTED, _load_font(round(7 * unit)), "mm"
            )
