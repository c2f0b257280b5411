import importlib
import sys

import numba
import numpy as np

from agecli.runtime import simd

MODULE_SOURCE = """
from agecli.runtime import simd

@simd.kernel
def multiply(left, right, out):
    simd.matmul(left, right, out, left.shape[1], False)
"""


def test_kernel_runs_without_writable_cache_directory(tmp_path, monkeypatch):
    (tmp_path / "read_only_kernel.py").write_text(MODULE_SOURCE)
    for name in ("__pycache__", "home"):  # files block the directories, even for the superuser
        (tmp_path / name).touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.syspath_prepend(tmp_path)
    multiply = importlib.import_module("read_only_kernel").multiply
    del sys.modules["read_only_kernel"]
    assert multiply.stats.cache_path is None

    rng = np.random.default_rng(0)
    left, right = rng.random((simd.TILE_ROWS, 7), "f"), rng.random((7, simd.TILE_COLUMNS), "f")
    multiply(left, right, out := simd.aligned_zeros(len(left), right.shape[1]))
    np.testing.assert_allclose(out, left @ right, rtol=1e-5)
