"""The directory of `predict --annotate`, where no source's output replaces another's."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Buffer
from pathlib import Path

from agecli.runtime.files import OutputDirectory

logger = logging.getLogger(__name__)

SOURCES_NAME = ".agecli-sources"  # lines of [output name, content hash of its source]


def hash_source(source: str | bytes) -> str:
    """Return the SHA-256 of a file's content, or of `source` itself if it is bytes."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with open(source, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_output_name(relative_path: str, is_video: bool, frame: int | None = None) -> str:
    """Return `a.jpg` for `a.jpg`, `a.png.jpg` for `a.png`, and `a.mov.mp4` for `a.mov`."""
    suffixes = (".mp4",) if is_video else (".jpg", ".jpeg")
    name = f"{relative_path}.{frame}" if frame else relative_path
    return name if name.lower().endswith(suffixes) else name + suffixes[0]


class AnnotationDirectory:
    """An `OutputDirectory` that records which source each file shows."""

    def __init__(self, root: Path) -> None:
        self.outputs = OutputDirectory(root)
        self._source_hashes: dict[str, str] = {}
        self._written: set[str] = set()
        with contextlib.suppress(FileNotFoundError):
            for line in (root / SOURCES_NAME).read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # a kill can leave a partial line
                    self._source_hashes.update([json.loads(line)])

    def write(self, name: str, source_hash: str, content: Buffer) -> None:
        """Write `content` as `name`, or under a numbered name if `name` shows another source."""
        stem, suffix = os.path.splitext(name)
        names = itertools.chain([name], (f"{stem}-{n}{suffix}" for n in itertools.count(2)))
        free_name = next(name for name in names if self._is_available(name, source_hash))
        if free_name != name:
            logger.info(f"{self.outputs.root / name} shows another source; writing {free_name}")
        self.outputs.root.mkdir(parents=True, exist_ok=True)
        if self._source_hashes.get(free_name) != source_hash:
            with (self.outputs.root / SOURCES_NAME).open("a") as file:
                file.write("\n" + json.dumps([free_name, source_hash]))
            self._source_hashes[free_name] = source_hash
        self._written.add(free_name)
        self.outputs.write(free_name, content)

    def _is_available(self, name: str, source_hash: str) -> bool:
        if not os.path.lexists(self.outputs.root / name):
            return True
        return name not in self._written and self._source_hashes.get(name) == source_hash
