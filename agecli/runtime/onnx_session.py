"""The only module that imports ONNX Runtime, so that its telemetry is always disabled first."""

import os
from collections.abc import Callable
from functools import lru_cache

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime  # noqa: E402


def create_session(content: bytes) -> onnxruntime.InferenceSession:
    """Return a CPU session of the serialized ONNX model `content`.

    Each call of the session runs in the calling thread alone, and threads may share it.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # fatal: every error is raised as an exception too
    # Without this, bytes with the magic number of ONNX Runtime's own format get another parser.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(
        content, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


@lru_cache(maxsize=4)
def load_network(content: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """Return the thread-safe function from the first input of a network to its first output."""
    session = create_session(content)
    input_name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {input_name: batch})[0]
