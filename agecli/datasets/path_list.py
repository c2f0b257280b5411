"""The list of paths that `predict --files-from` reads."""

import codecs
import os
import re
from typing import IO

from agecli.errors import AgecliError
from agecli.limits import MAX_TABLE_BYTES
from agecli.media.formats import detect_format

_PADDING = " \t\xa0\u200b\ufeff\u3000"


def read_path_list(file: IO[bytes], name: str) -> list[str]:
    """Return the paths in `file`, one on each line or NUL-terminated, as by `find -print0`.

    A line is taken literally if that path exists. Otherwise surrounding whitespace and double
    quotes are removed, and backslashes become slashes if that names a file.
    """
    content = file.read(MAX_TABLE_BYTES + 1)
    if len(content) > MAX_TABLE_BYTES:
        raise AgecliError(f"{name}: over the limit of {MAX_TABLE_BYTES // 10**6:,} MB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    text = os.fsdecode(content.removeprefix(codecs.BOM_UTF8))  # a file name need not be UTF-8
    is_nul_terminated = text.endswith("\0") and "\0\0" not in text
    if detect_format(content) or ("\0" in text and not is_nul_terminated):
        raise AgecliError(
            f"{name}: not a list of paths; --files-from takes UTF-8 text with a path on each line"
        )
    if is_nul_terminated:
        paths = text.split("\0")
    else:
        paths = [_parse_line(line) for line in re.split(r"[\r\n]+", text)]
    return ["./-" if path == "-" else path for path in paths if path]


def _parse_line(line: str) -> str:
    if os.path.lexists(line):
        return line
    path = line.strip(_PADDING)
    if len(path) > 1 and path[0] == path[-1] == '"':
        path = path[1:-1]
    posix_path = path.replace("\\", "/")
    return posix_path if not os.path.lexists(path) and os.path.lexists(posix_path) else path
