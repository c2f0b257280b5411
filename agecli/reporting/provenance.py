"""The commands that reproduce a report, without the absolute paths of the author's machine."""

import os
import re
import shlex
from pathlib import Path

# A directory name may contain spaces, but not the ", " or " /" that starts another path.
_ABSOLUTE_DIRECTORY = re.compile(
    r"""(?<![^\s("'=])(?:[A-Za-z]:|\\)?[/\\](?:(?:(?!, )[^/\\:"])*[^/\\\s:"'(][/\\])+"""
)


def strip_directories(text: str) -> str:
    """Return `text` with each absolute path reduced to its last component."""
    return _ABSOLUTE_DIRECTORY.sub("", text)


def format_commands(commands: list[list[str]]) -> list[str]:
    """Return shell lines for the argument lists `commands`, with relative paths.

    A path is made relative to the current directory. If that would spell out the path from the
    file system root or name the home directory, it is made relative to a directory that a comment
    tells the reader to run the commands in.
    """
    arguments = [_split_paths(command) for command in commands]
    paths = {path for command in arguments for _, path in command if path}
    distant_paths = [path for path in paths if _is_distant(path)]
    relative_paths = {path: os.path.relpath(path) for path in paths}
    lines = []
    if distant_paths:
        parent = os.path.commonpath([Path(path).parent for path in distant_paths])
        relative_paths |= {path: os.path.relpath(path, parent) for path in distant_paths}
        names = sorted(relative_paths[path] for path in distant_paths)
        listed = shlex.join(names[:5]) + ", ..." * (len(names) > 5)
        lines.append(f"# First copy or link these into the current directory: {listed}")
    for command in arguments:
        words = [prefix + relative_paths.get(path, "") for prefix, path in command]
        lines.append(shlex.join(["agecli", *words]))
    return lines


def _split_paths(command: list[str]) -> list[tuple[str, str]]:
    """Split each argument into a prefix and the absolute path that follows it, if any."""
    parts = []
    for option, word in zip(["", *command], command, strict=False):
        start = word.find("=") + 1 if option == "--predictions" else 0
        is_path = option != "--pattern" and os.path.isabs(word[start:])
        parts.append((word[:start], word[start:]) if is_path else (word, ""))
    return parts


def _is_distant(path: str) -> bool:
    ancestor = Path(os.path.commonpath([path, os.getcwd()]))
    return ancestor == ancestor.parent or ancestor in Path.home().parents
