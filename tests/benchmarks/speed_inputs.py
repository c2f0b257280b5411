"""Inputs that several benchmark rows share."""

import shutil
from pathlib import Path

from bench import DATA, link_images, require_data, run_agecli


def list_images(dataset, scale, max_count=None):
    """Return evenly spaced images of `dataset`: `scale` times all of them, or of `max_count`."""
    require_data()
    paths = [path for path in sorted((DATA / dataset).iterdir()) if path.suffix != ".csv"]
    count = min(max(round((max_count or len(paths)) * scale), 2), len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def link_fgnet(directory, scale):
    """Link FG-NET's images into `directory`; at least 100, so that ten folds are possible."""
    return link_images(directory, list_images("fgnet/images", max(scale, 0.1)))


def copy_fgnet_work_directory(scale, name="artifacts"):
    """Copy a work directory with FG-NET's faces and BIF features to `name`, building it once."""
    root = Path("../fgnet").resolve()
    if not (root / "artifacts/features.h5").exists():
        run_agecli("align --workdir", root / "artifacts", link_fgnet(root / "images", scale))
        run_agecli("features bif --workdir", root / "artifacts")
    return shutil.copytree(root / "artifacts", name)
