"""Importing and calling agecli leaves the host process's global state as it was."""

import json
import subprocess
import sys

from helpers import make_portrait

SCRIPT = """
import gc, json, logging, os, random, signal, sys, warnings

# What these libraries do on import is not agecli's doing.
import cv2, h5py, numba, numpy as np, pillow_heif, scipy.special, scipy.sparse, skimage.feature
import sklearn.linear_model, threadpoolctl
from PIL import Image, ImageFile

Image.init()


def read_state():
    return {
        "pixel limit": Image.MAX_IMAGE_PIXELS,
        "truncated images": ImageFile.LOAD_TRUNCATED_IMAGES,
        "Pillow formats": sorted(Image.OPEN),
        "warning filters": repr(warnings.filters),
        "NumPy errors": np.geterr(),
        "NumPy random state": np.random.get_state()[1].tolist(),
        "random state": random.getstate()[1],
        "OpenCV threads": cv2.getNumThreads(),
        "OpenCV log level": cv2.utils.logging.getLogLevel(),
        "BLAS threads": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "logging": [logging.root.level, len(logging.root.handlers)],
        "environment": {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"},
        "garbage collector": [gc.isenabled(), gc.get_threshold()],
        "SIGINT": repr(signal.getsignal(signal.SIGINT)),
        "directory": os.getcwd(),
    }


before = read_state()
import agecli

for name in agecli.__all__:
    getattr(agecli, name)
assert agecli.predict("face.png", detector=sys.argv[1])[0]["age"] is not None
assert len(agecli.AgePredictor(detector=sys.argv[1]).predict_batch(["face.png"] * 9)) == 9
rng = np.random.default_rng(0)
features = agecli.MFA(n_components=5).fit_transform(agecli.bif(rng.random((30, 60, 60))), range(30))
agecli.SCELDL(epochs=1).fit(features, range(30)).predict(features)
print(json.dumps([before, read_state()]))
"""


def test_library_leaves_global_state_unchanged(empty_directory, detector):
    make_portrait().save("face.png")
    command = [sys.executable, "-c", SCRIPT, detector]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    before, after = json.loads(process.stdout)  # the library prints nothing
    assert after == before
