"""Discovery of images, label tables and landmark files in directories."""

import os
from collections import Counter, deque
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from agecli.errors import AgecliError
from agecli.runtime.files import MANIFEST_NAME, OutputDirectory
from agecli.runtime.messages import format_count

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp"}
IMAGE_SUFFIXES |= {".pgm", ".ppm", ".pnm", ".heic", ".heif", ".avif", ".gif", ".jp2"}
LABEL_TABLE_NAMES = ("labels.csv", "labels.tsv", "labels.xlsx")
IGNORED_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
APPA_CROP_SUFFIX = "_face.jpg"


@dataclass
class ScanResult:
    """The files in one source. Each path starts with the source as it was typed."""

    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    landmark_files: list[str] = field(default_factory=list)
    other_suffixes: Counter[str] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)


def scan_source(source: str, extra_suffixes: Set[str] = frozenset()) -> ScanResult:
    """List the files in a directory tree, visiting each linked directory once.

    Parameters
    ----------
    source : str
        A directory, or a file, which is listed as an image whatever it contains.
    extra_suffixes : set of str
        Lower-case extensions, with their dot, of other files to list with the images.
    """
    result = ScanResult()
    if not os.path.exists(source):
        raise AgecliError(f"{source}: no such file or directory")
    if not os.path.isdir(source):
        result.images.append(source)
        return result
    suffixes, visited = IMAGE_SUFFIXES | set(extra_suffixes), set()
    queue: deque[tuple[str, OutputDirectory | None]] = deque([(source, None)])
    while queue:
        directory, outputs = queue.popleft()
        try:
            status = os.stat(directory)
            if (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            entries = {entry.name: entry for entry in os.scandir(directory)}
        except OSError as error:
            result.unreadable.append(f"{directory}: {error.strerror}")
            continue
        if MANIFEST_NAME in entries:
            outputs = OutputDirectory(Path(directory))
        for name in sorted(entries):
            entry = entries[name]
            if name.startswith(".") or name.lower() in IGNORED_NAMES:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                # Links come last: a label table is more likely to use the real directory's name.
                (queue.append if entry.is_symlink() else queue.appendleft)((entry.path, outputs))
            elif not (
                name.endswith(APPA_CROP_SUFFIX) and name[: -len(APPA_CROP_SUFFIX)] in entries
            ):
                _classify_file(entry, directory == source, outputs, suffixes, result)
    result.images.sort()
    return result


def _classify_file(
    entry: os.DirEntry[str],
    is_top_level: bool,
    outputs: OutputDirectory | None,
    suffixes: Set[str],
    result: ScanResult,
) -> None:
    name = entry.name.lower()
    suffix = name[name.rfind(".") :] if "." in name else ""
    if outputs and (suffix == ".h5" or outputs.is_managed(Path(entry.path))):
        return
    if suffix in suffixes:
        result.images.append(entry.path)
    elif is_top_level and name in LABEL_TABLE_NAMES:
        result.tables.append(entry.path)
    elif suffix == ".pts":
        result.landmark_files.append(entry.path)
    else:
        from agecli.media.image import is_image_file  # most commands need no decoder

        if os.path.isfile(entry) and is_image_file(entry.path):
            result.images.append(entry.path)
        else:
            result.other_suffixes[suffix or "no extension"] += 1


def list_distinct_images(scans: Sequence[ScanResult]) -> list[str]:
    """Return each image once, even if the sources overlap."""
    if len(scans) == 1:
        return scans[0].images
    paths: dict[str, str] = {}
    for scan in scans:
        for path in scan.images:
            paths.setdefault(os.path.abspath(path), path)
    return list(paths.values())


def format_scan_messages(scans: Sequence[ScanResult]) -> list[str]:
    """Describe the unreadable directories and the files that are not images."""
    lines = [f"Could not search {directory}" for scan in scans for directory in scan.unreadable]
    if counts := sum((scan.other_suffixes for scan in scans), Counter[str]()):
        suffixes = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(5))
        lines.append(f"Ignored {format_count(counts.total(), 'non-image file')} ({suffixes})")
    return lines


def get_relative_paths(sources: Sequence[str], images: Sequence[str]) -> list[str]:
    """Return the path of each image relative to the deepest directory that holds all `sources`."""
    directories = [path if os.path.isdir(path) else os.path.dirname(path) for path in sources]
    root = os.path.join(os.path.commonpath([os.path.abspath(path) for path in directories]), "")
    return [os.path.abspath(path)[len(root) :].replace(os.sep, "/") for path in images]
