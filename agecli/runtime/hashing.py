"""Content hashes and fingerprints. Files store them, so their definitions are fixed."""

import hashlib
import json
from collections.abc import Buffer
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

HASH_LENGTH = 32  # hexadecimal digits of SHA-256
TRUNCATED_HASH_DTYPE = "S16"


def hash_bytes(content: Buffer) -> str:
    """Return the content hash of `content`."""
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def hash_file(path: str) -> str:
    """Return the content hash of a file, read as a stream; "" if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]
    except OSError:
        return ""


def truncate_hashes(hashes: ArrayLike) -> np.ndarray:
    """Return content hashes, shape `(n,)`, in the short form that models store."""
    return np.asarray(hashes).astype(TRUNCATED_HASH_DTYPE)


def compute_fingerprint(*parts: Any) -> str:
    """Return one hash of arrays and of values that JSON can represent."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(part.tobytes())
        else:
            value = part.tolist() if isinstance(part, np.ndarray) else part
            digest.update(json.dumps(value, sort_keys=True).encode())
    return digest.hexdigest()[:HASH_LENGTH]
