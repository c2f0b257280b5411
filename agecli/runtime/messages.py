"""Formatting of log messages."""

import logging
from collections.abc import Sequence

logger = logging.getLogger(__name__)

MAX_LISTED_LINES = 20


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters and undecodable bytes as backslash escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log_truncated_list(lines: Sequence[str], hint: str) -> None:
    """Log the first `MAX_LISTED_LINES` of `lines`, then `hint` on where to find the others."""
    for line in lines[:MAX_LISTED_LINES]:
        logger.info(f"  {line}")
    if len(lines) > MAX_LISTED_LINES:
        logger.info(f"  ... and {len(lines) - MAX_LISTED_LINES:,} more: {hint}")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
