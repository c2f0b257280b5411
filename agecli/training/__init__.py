"""Builds every bundled file: `make weights`. Needs the `train` extra; see docs/training.md."""

# Disables telemetry before the exporter imports ONNX Runtime.
import agecli.runtime.onnx_session  # noqa: F401
