"""The work directory: its artifacts, its lock, its stored settings, and staleness."""

import contextlib
import logging
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from agecli.config import is_precomputed
from agecli.datasets.snapshot import InputSnapshot
from agecli.errors import AgecliError
from agecli.runtime.files import TEMPORARY_PREFIX, OutputDirectory
from agecli.store.artifact import Artifact
from agecli.store.header import Header

logger = logging.getLogger(__name__)

# For each artifact type, its upstream artifact type and the command that writes it.
ARTIFACT_TYPES = {
    "faces": (None, "align"),
    "features": ("faces", "features"),
    "reduced": ("features", "reduce"),
    "normalized": ("reduced", "normalize"),
    "model": ("normalized", "train"),
    "evaluation": ("features", "evaluate"),
    "compare": ("features", "compare"),
    "sweep": ("features", "sweep"),
}
PIPELINE_STAGES = list(ARTIFACT_TYPES)[:5]
_OUTPUT_PATTERNS = ("", "figures/", "compare/**/", "sweep/**/", "runs/**/")


class WorkDirectory:
    """The directory that holds one artifact of each type.

    Parameters
    ----------
    root : Path
        The directory, which need not exist yet.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._input_changes: dict[tuple[str, int], str | None] = {}

    def get_path(self, artifact_type: str) -> Path:
        """Return the path of an artifact, whether or not it exists."""
        return self.root / f"{artifact_type}.h5"

    def open(self, artifact_type: str) -> Artifact:
        """Open an artifact for reading."""
        return Artifact(self.get_path(artifact_type), artifact_type)

    def get_output_directory(self) -> OutputDirectory:
        """Return the writer of reports, tables and images in this directory."""
        return OutputDirectory(self.root)

    def read_header(self, artifact_type: str) -> Header | None:
        """Return an artifact's header; None if it does not exist. An unusable file raises."""
        if not os.path.lexists(self.get_path(artifact_type)):
            return None
        with self.open(artifact_type) as file:
            return file.header

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writing commands. The system releases the lock of a killed process."""
        from filelock import FileLock, Timeout

        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / ".agecli-lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.info(f"Waiting for another agecli command that is using {self.root}")
            lock.acquire()
        try:
            for pattern in _OUTPUT_PATTERNS:
                for temporary_path in self.root.glob(f"{pattern}{TEMPORARY_PREFIX}*"):
                    temporary_path.unlink()
            yield
        finally:
            lock.release()

    def get_rebuild_command(self, artifact_type: str) -> str:
        """Return the shell command that rebuilds an artifact."""
        header, arguments = self.read_header(artifact_type), ARTIFACT_TYPES[artifact_type][1]
        if artifact_type == "features":
            arguments += f" {header.config['extractor'] if header else 'bif'}"
        metadata = header.metadata if header else {}
        return self.format_command(metadata.get("command", arguments))

    def format_command(self, arguments: str) -> str:
        """Return the shell command that runs `agecli` with `arguments` in this directory."""
        if self.root == Path("artifacts"):
            return f"agecli {arguments}"
        return f"agecli --workdir {shlex.quote(str(self.root))} {arguments}"

    def read_snapshots(self, artifact_type: str) -> list[InputSnapshot]:
        """Return the snapshots of the external inputs that an artifact was read from."""
        with self.open(artifact_type) as file:
            values = file.read_json("sources") if "sources" in file else []
        return [InputSnapshot.from_json(value) for value in values]

    def find_input_change(self, artifact_type: str) -> str | None:
        """Return the first change to an artifact's external inputs; None if there is none."""
        key = (artifact_type, self.get_path(artifact_type).stat().st_mtime_ns)
        if key not in self._input_changes:
            snapshots = self.read_snapshots(artifact_type)
            changes = (snapshot.find_change(self.root) for snapshot in snapshots)
            self._input_changes[key] = next(filter(None, changes), None)
        return self._input_changes[key]

    def find_stale_artifact(self, artifact_type: str) -> tuple[str, str] | None:
        """Return the earliest stale artifact type up to `artifact_type` and the reason, or None."""
        header, upstream_type = self.read_header(artifact_type), ARTIFACT_TYPES[artifact_type][0]
        if header is None:
            return None
        upstream_type = header.metadata.get("made_from", upstream_type)
        has_external_inputs = self._has_external_inputs(artifact_type)
        # A deleted artifact makes nothing stale, but its own upstream artifact still can.
        while upstream_type and not os.path.lexists(self.get_path(upstream_type)):
            upstream_type = ARTIFACT_TYPES[upstream_type][0]
        if upstream_type:
            if not has_external_inputs and (stale := self.find_stale_artifact(upstream_type)):
                return stale
            upstream = self.read_header(upstream_type)
            if upstream and not _matches_upstream(header, upstream):
                return artifact_type, f"{self.get_path(upstream_type).name} changed"
        if has_external_inputs and (change := self.find_input_change(artifact_type)):
            return artifact_type, change
        return None

    def get_stale_reason(self, artifact_type: str) -> str | None:
        """Return why an artifact is stale, with the commands that rebuild it; None if it is not."""
        if not (stale := self.find_stale_artifact(artifact_type)):
            return None
        earliest_type, reason = stale
        # A command rebuilds its upstream artifacts, except those that read external inputs.
        types = [earliest_type] if self._has_external_inputs(earliest_type) else []
        commands = dict.fromkeys(map(self.get_rebuild_command, [*types, artifact_type]))
        return f"{reason}; run `{'`, then `'.join(commands)}`"

    def check_up_to_date(self, artifact_type: str) -> None:
        """Raise `AgecliError` if an artifact is stale."""
        if reason := self.get_stale_reason(artifact_type):
            raise AgecliError(f"{self.get_path(artifact_type)} is out of date: {reason}")

    def _has_external_inputs(self, artifact_type: str) -> bool:
        if artifact_type == "features":
            header = self.read_header(artifact_type)
            return header is not None and is_precomputed(header.config)
        return artifact_type == "faces"


def _matches_upstream(header: Header, upstream: Header) -> bool:
    if is_precomputed(header.config) and upstream.artifact_type == "faces":
        return (
            header.artifact_type != "features" or header.input_fingerprint == upstream.fingerprint
        )
    return (
        header.image_fingerprint == upstream.image_fingerprint
        and header.label_fingerprint == upstream.label_fingerprint
        and upstream.config.items() <= header.config.items()
    )
