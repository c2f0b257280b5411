"""Video decoding and encoding through PyAV, confined to the one file that is given."""

import contextlib
import io
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import cv2
import numpy as np

from agecli.errors import ImageError
from agecli.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from agecli.media.errors import ImageReadError, check_size
from agecli.media.formats import SIGNATURE_LENGTH, detect_format
from agecli.media.image import DecodedImage, iter_frames

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .mpg .mpeg .mts .m2ts .flv .ogv .wmv".split()  # noqa: SIM905
)
# FFmpeg selects a demuxer by content, and those of playlists open other files and URLs. Only
# self-contained formats are allowed, and no protocol is: the input is a Python file object.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,ogg,asf",
    "protocol_whitelist": "none",
}
MAX_MISSING_SECONDS = 0.5  # a stream that ends this much before its declared end is truncated
DEFAULT_FRAME_RATE = 25
SMPTE_170M = 6  # FFmpeg's number for the BT.601 color matrix
THUMBNAIL_SIZE = 96
# An image without its format's marker in the header is a still, and need not be decoded to tell.
_ANIMATION_MARKERS = {"GIF": b"GIF", "PNG": b"acTL", "WebP": b"ANIM", "AVIF": b"avis"}
ANIMATION_HEADER_LENGTH = 16384
_ROTATIONS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True)
class Frame:
    """A decoded frame, whose conversion to pixels is deferred.

    Attributes
    ----------
    index : int
    time : float
        Seconds from the first frame.
    get_pixels : callable
        Returns upright RGB of shape `(height, width, 3)`.
    get_thumbnail : callable
        Returns the upright frame in gray, of shape `(THUMBNAIL_SIZE, THUMBNAIL_SIZE)`.
    """

    index: int
    time: float
    get_pixels: Callable[[], np.ndarray]
    get_thumbnail: Callable[[], np.ndarray]


class VideoReader:
    """The frames of a file's main video stream.

    Parameters
    ----------
    file : binary file
        It must be seekable.
    max_pixels : int
        The limit for one frame.
    thread_count : int
        The number of decoder threads.

    Attributes
    ----------
    duration : float or None
        The declared duration in seconds.

    Raises
    ------
    ImageError
        If the file is not a video in an allowed container format, or its frames are too large.
    """

    def __init__(self, file: BinaryIO, max_pixels: int, thread_count: int = 1) -> None:
        import av

        try:
            self._container = av.open(
                file,
                "r",
                options={"max_pixels": str(max_pixels)},
                container_options=_CONTAINER_OPTIONS,
            )
        except (av.FFmpegError, OSError, ValueError) as error:
            raise ImageReadError("not a video, or its header is damaged", "not_an_image") from error
        streams = [
            stream
            for stream in self._container.streams.video
            if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic
        ]
        self._max_pixels = max_pixels
        try:
            if not streams:
                raise ImageReadError("has no video stream that can be decoded", "unsupported")
            self._stream = max(streams, key=lambda stream: math.prod(_get_size(stream)))
            check_size(_get_size(self._stream), max_pixels)
        except ImageError:
            self.close()
            raise
        decoder = self._stream.codec_context
        decoder.thread_type, decoder.thread_count = "AUTO", thread_count
        self.frame_rate = float(self._stream.guessed_rate or DEFAULT_FRAME_RATE)
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._aspect_ratio = float(self._stream.sample_aspect_ratio or 1)
        self.duration = self._container.duration / 1e6 if self._container.duration else None
        if self._container.format.name == "avi" and self._stream.time_base:
            # FFmpeg shortens the duration of a truncated AVI file, but not its frame count.
            self.duration = float(self._stream.frames * self._stream.time_base) or self.duration

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        """Yield every intact frame, and then raise `ImageError` if any was damaged or missing."""
        self._error_count, self._packet_end_time = 0, 0.0
        origin, end_time, index = None, 0.0, -1
        for index, frame in enumerate(self._decode_frames()):
            check_size((frame.width, frame.height), self._max_pixels)
            if frame.time is not None and origin is None:
                origin = frame.time
            time = end_time if frame.time is None else frame.time - (origin or 0.0)
            end_time = time + 1 / self.frame_rate
            if frame.is_corrupt:
                self._error_count += 1
            else:
                yield Frame(
                    index,
                    time,
                    partial(self._convert, frame),
                    partial(self._create_thumbnail, frame),
                )
        read_duration = self._packet_end_time - min((self._container.start_time or 0) / 1e6, 0)
        if self.duration and read_duration < self.duration - MAX_MISSING_SECONDS:
            raise ImageReadError(
                f"truncated or damaged: ends at {end_time:.1f} s of {self.duration:.1f} s"
            )
        if self._error_count or index < 0:
            raise ImageReadError("truncated or damaged: some frames cannot be decoded")

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        import av

        try:
            # Audio packets count for the end time, since the declared duration includes them.
            for packet in self._container.demux():
                if not packet.size:
                    continue
                if (timestamp := packet.pts or packet.dts) and packet.time_base:
                    end_time = float((timestamp + (packet.duration or 0)) * packet.time_base)
                    self._packet_end_time = max(self._packet_end_time, end_time)
                if packet.stream_index == self._stream.index:
                    self._error_count += packet.is_corrupt
                    yield from self._decode_packet(packet)
        except av.FFmpegError, OSError, IndexError:  # IndexError: a stream appears mid-file
            self._error_count += 1
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        import av

        try:
            frames = self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            self._error_count += 1
            return []
        for frame in frames:
            frame.time_base = self._stream.time_base  # flushed frames have none
        return frames

    def _convert(self, frame: av.VideoFrame) -> np.ndarray:
        """Return RGB with square pixels, rotated as a player would display it."""
        width = frame.width
        if 0.25 <= self._aspect_ratio <= 4:
            width = round(width * self._aspect_ratio)
        return _rotate(frame.to_ndarray(format="rgb24", width=width, threads=1), frame.rotation)

    def _create_thumbnail(self, frame: av.VideoFrame) -> np.ndarray:
        thumbnail = self._reformatter.reformat(
            frame, THUMBNAIL_SIZE, THUMBNAIL_SIZE, "gray", interpolation="POINT", threads=1
        )
        return _rotate(thumbnail.to_ndarray().copy(), frame.rotation)


class AnimationReader:
    """The frames of an image file, with the interface of `VideoReader`."""

    duration = None

    def __init__(self, content: bytes, max_pixels: int) -> None:
        self._content, self._max_pixels = content, max_pixels

    def close(self) -> None:
        pass

    def __iter__(self) -> Iterator[Frame]:
        for index, (time, image) in enumerate(iter_frames(self._content, self._max_pixels)):
            pixels = image.get_pixels()[0]
            thumbnail = cv2.resize(pixels, (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
            gray = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
            yield Frame(index, index if time is None else time, pixels.view, gray.view)


type FrameReader = VideoReader | AnimationReader


def open_frames(file: BinaryIO, max_pixels: int, thread_count: int) -> FrameReader:
    """Return the reader that suits the content of the seekable `file`."""
    is_image = detect_format(file.read(SIGNATURE_LENGTH)) is not None
    file.seek(0)
    if not is_image:
        return VideoReader(file, max_pixels, thread_count)
    if len(content := file.read(MAX_IMAGE_BYTES + 1)) > MAX_IMAGE_BYTES:
        raise ImageReadError(f"over the limit of {MAX_IMAGE_BYTES // 10**6} MB", "too_large")
    return AnimationReader(content, max_pixels)


def is_video(source: str | bytes) -> bool:
    """Return whether a path or a file's content is a video or an animated image.

    Content decides, except that an unrecognized file with one of `VIDEO_SUFFIXES` is a video.
    """
    is_path = isinstance(source, str)
    if is_path and not os.path.isfile(source):  # opening a named pipe would block
        return False
    try:
        with open(source, "rb") if isinstance(source, str) else io.BytesIO(source) as file:
            prefix = file.read(ANIMATION_HEADER_LENGTH)
            file.seek(0)
            if (image_format := detect_format(prefix)) is not None:
                marker = _ANIMATION_MARKERS.get(image_format)
                if marker is None or marker not in prefix:
                    return False
                return DecodedImage(file.read(MAX_IMAGE_BYTES)).is_animated
            if is_path and os.path.splitext(source)[1].lower() in VIDEO_SUFFIXES:
                return True
            VideoReader(file, MAX_PIXELS).close()
    except OSError, ImageError:
        return False
    return True


def _get_size(stream: av.VideoStream) -> tuple[int, int]:
    """Return the declared width and height, or 1 for an undeclared one."""
    return stream.codec_context.width or 1, stream.codec_context.height or 1


def _rotate(pixels: Any, degrees: int) -> np.ndarray:
    rotation = _ROTATIONS.get(degrees % 360)
    return pixels if rotation is None else cv2.rotate(pixels, rotation)


def write_video(file: BinaryIO, frames: Iterable[tuple[float, np.ndarray]]) -> int:
    """Encode `(seconds, RGB pixels)` pairs as H.264 in MP4, and return the frame count."""
    from fractions import Fraction

    import av

    time_base, frame_count, last_timestamp = Fraction(1, 1000), 0, -1
    with contextlib.closing(av.open(file, "w", format="mp4")) as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "21"})
        encoder = stream.codec_context
        stream.time_base = encoder.time_base = time_base
        encoder.colorspace = (
            SMPTE_170M  # the conversion from RGB, which players would guess otherwise
        )
        for time, pixels in frames:
            if not frame_count:  # 4:2:0 chroma needs even sides
                encoder.height, encoder.width = (side + side % 2 for side in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            last_timestamp = max(round(time / time_base), last_timestamp + 1)
            frame.pts, frame.time_base = last_timestamp, time_base
            container.mux(stream.encode(frame))
            frame_count += 1
        if frame_count:
            container.mux(stream.encode())
    return frame_count
