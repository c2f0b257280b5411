"""Selecting a detector and obtaining YuNet's weights, the only network access of agecli."""

import contextlib
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from agecli.config import DETECTORS
from agecli.constraints import Choices, check_parameter
from agecli.errors import AgecliError
from agecli.faces.detection import Detector
from agecli.runtime.files import write_atomically

REPOSITORY = "opencv/face_detection_yunet"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
DEFAULT_TIMEOUT_SECONDS = 6
EXPLICIT_TIMEOUT_SECONDS = 30
RETRY_INTERVAL_SECONDS = 3600
_DOWNLOAD_SCRIPT = """\
import sys, huggingface_hub
repository, revision, name, directory = sys.argv[1:]
huggingface_hub.hf_hub_download(
    repository, name, revision=revision, local_dir=directory, token=False
)
"""


class WeightsUnavailableError(AgecliError):
    """YuNet's weights are neither on disk nor downloadable."""


@dataclass(frozen=True)
class DetectorSpec:
    """A picklable description of a detector, from which `load_detector` builds it."""

    name: str
    weights: bytes = field(default=b"", repr=False)


def resolve_detector(name: str | None, log_message: Callable[[str], None]) -> DetectorSpec:
    """Return the detector to use.

    Parameters
    ----------
    name : {"yunet", "cascade", None}
        None selects YuNet if its weights are available, and otherwise the cascade. "yunet" never
        falls back, and retries a failed download immediately.
    log_message : callable
        Receives the reason for a fallback.
    """
    check_parameter("detector", name, Choices((*DETECTORS, None)))
    if name == "cascade":
        return DetectorSpec(name)
    try:
        return DetectorSpec("yunet", _load_yunet_weights(is_explicit=name is not None))
    except WeightsUnavailableError as error:
        if name:
            raise
        log_message(f"Using the cascade detector: {error}")
        return DetectorSpec("cascade")


@cache
def load_detector(spec: DetectorSpec) -> Detector:
    """Return the process-wide detector for `spec`."""
    if spec.name == "cascade":
        from agecli.faces.cascade import LbpCascade

        return LbpCascade()
    from agecli.faces.yunet import YuNet

    return YuNet(spec.weights)


def _load_yunet_weights(is_explicit: bool) -> bytes:
    if directory := os.environ.get("AGECLI_MODELS"):
        path = Path(directory) / FILE_NAME
        if not path.is_file():
            raise WeightsUnavailableError(f"AGECLI_MODELS is set, but {path} does not exist")
        if not (weights := _read_verified_weights([path])):
            raise AgecliError(f"{path}: unreadable, or its SHA-256 is not YuNet's; replace it")
        return weights

    # Unlike `Path.home`, `expanduser` accepts a user ID without a home directory.
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(cache_root, "agecli", FILE_NAME)
    if weights := _read_verified_weights([path]):
        return weights

    from huggingface_hub import constants

    # Any revision in the hub's cache serves, since the SHA-256 identifies the file.
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}/snapshots")
    if weights := _read_verified_weights(snapshots.glob(f"*/{FILE_NAME}")):
        return weights
    if constants.is_offline_mode():
        raise WeightsUnavailableError(
            f"HF_HUB_OFFLINE is set, and the Hugging Face cache has no {REPOSITORY}; "
            f"unset it, or set AGECLI_MODELS to a directory that holds {FILE_NAME}"
        )
    return _download_to_cache(path, is_explicit)


def _download_to_cache(path: Path, is_explicit: bool) -> bytes:
    failure_marker = path.with_name("download-failed.txt")
    advice = "retry with --detector yunet, or set AGECLI_MODELS to a directory that holds the file"
    if not is_explicit and _is_recent(failure_marker):
        raise WeightsUnavailableError(
            f"a download of YuNet failed within the last {RETRY_INTERVAL_SECONDS // 60} minutes, "
            f"after which it is tried again; {advice}"
        )
    try:
        weights = _download(EXPLICIT_TIMEOUT_SECONDS if is_explicit else DEFAULT_TIMEOUT_SECONDS)
    except OSError as error:
        _write_if_possible(failure_marker, f"{error}\n".encode())
        raise WeightsUnavailableError(
            f"{FILE_NAME} could not be downloaded ({error}); {advice}"
        ) from error
    _write_if_possible(path, weights)
    return weights


def _is_recent(path: Path) -> bool:
    try:
        return abs(time.time() - path.stat().st_mtime) < RETRY_INTERVAL_SECONDS
    except OSError:
        return False


def _write_if_possible(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError, AgecliError):  # the home directory may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)


def _read_verified_weights(paths: Iterable[Path]) -> bytes | None:
    for path in paths:
        with contextlib.suppress(OSError):
            if hashlib.sha256(content := path.read_bytes()).hexdigest() == SHA256:
                return content
    return None


def _download(timeout_seconds: int) -> bytes:
    """Download in a subprocess, since the hub's client has no timeout across its retries."""
    environment = os.environ | {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_ETAG_TIMEOUT": str(timeout_seconds),
        "HF_HUB_DOWNLOAD_TIMEOUT": str(timeout_seconds),
    }
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["-P", "-c", _DOWNLOAD_SCRIPT, REPOSITORY, REVISION, FILE_NAME, directory]
        try:
            subprocess.run(
                [sys.executable, *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_seconds,
                check=True,
            )
        except subprocess.TimeoutExpired as error:
            raise OSError(f"no response within {timeout_seconds} s") from error
        except subprocess.CalledProcessError as error:
            raise OSError(f"{REPOSITORY} is unreachable or access was denied") from error
        if not (weights := _read_verified_weights([Path(directory, FILE_NAME)])):
            raise OSError("its SHA-256 differs")
        return weights
