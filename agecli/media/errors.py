"""Failures of image decoding, each with a stable code."""

import contextlib
from collections.abc import Iterator

from agecli.errors import ImageError


class ImageReadError(ImageError):
    """An image cannot be decoded.

    Attributes
    ----------
    reason_code : {"not_found", "unreadable", "not_an_image", "unsupported", "damaged", "too_large"}
    """

    def __init__(self, message: str, reason_code: str = "damaged") -> None:
        super().__init__(message)
        self.reason_code = reason_code


def check_size(size: tuple[int, int], max_pixels: int) -> None:
    """Raise `ImageReadError` unless `size`, (width, height), has 1 to `max_pixels` pixels."""
    width, height = size
    if width < 1 or height < 1:
        raise ImageReadError(f"has no pixels: its size is {width} x {height}", "not_an_image")
    if width * height > max_pixels:
        raise ImageReadError(
            f"{width:,} x {height:,} is over the limit of {max_pixels / 1e6:g} megapixels",
            "too_large",
        )


@contextlib.contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert any exception of a decoding library to `ImageReadError`."""
    try:
        yield
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageReadError("too large for the available memory", "too_large") from error
    except Exception as error:  # decoders raise many types for a damaged file
        from PIL.Image import DecompressionBombError, DecompressionBombWarning

        if isinstance(error, DecompressionBombError | DecompressionBombWarning):
            raise ImageReadError(f"over Pillow's pixel limit: {error}", "too_large") from error
        raise ImageReadError(f"truncated or damaged: {str(error).strip()}") from error
