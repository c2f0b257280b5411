"""Times agecli beside its peers, and prints a Markdown table."""

import argparse
import compileall
import os
import tempfile
import time
import traceback
from pathlib import Path

import speed_images
import speed_learning
import speed_scaling
from bench import ROOT

from agecli.faces.detectors import WeightsUnavailableError
from agecli.runtime.parallel import get_cpu_count
from agecli.runtime.simd import LANES

DEFAULT_ROWS = {
    "predict": speed_images.time_predict_command,
    "startup": speed_images.time_startup,
    "predictor": speed_images.time_predictor,
    "network": speed_images.time_age_network,
    "video": speed_images.time_video,
    "align": speed_images.time_align,
    "bif": speed_learning.time_bif_kernel,
    "features": speed_scaling.time_features_command,
    "epoch": speed_learning.time_epoch,
    "first-run": speed_learning.time_first_run,
    "evaluate": speed_learning.time_evaluate,
    "compare": speed_learning.time_outside_estimator,
    "adapt": speed_learning.time_adaptation,
    "duplicates": speed_scaling.time_duplicate_search,
    "train": speed_scaling.time_train_scaling,
}
SLOW_ROWS = {
    "subject": speed_learning.time_subject_folds,
    "pyldl": speed_learning.time_pyldl,
    "install": speed_images.measure_install,
    "large": speed_scaling.time_large_pipeline,
}


def main():
    rows = DEFAULT_ROWS | SLOW_ROWS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", choices=rows, help=f"default: all but {', '.join(SLOW_ROWS)}"
    )
    parser.add_argument("--scale", type=float, default=1, help="the factor on every input size")
    arguments = parser.parse_args()

    compileall.compile_dir(ROOT / "agecli", quiet=1)  # as pip does on installation
    print(f"{get_cpu_count()} CPUs, {'with' if LANES == 16 else 'without'} AVX-512\n")
    print("| Work | agecli | Reference | Ratio | Note |\n|---|---|---|---|---|", flush=True)
    durations, has_failed = {}, False
    with tempfile.TemporaryDirectory(prefix="agecli-bench-") as root:
        for name in arguments.names or DEFAULT_ROWS:
            start_time = time.perf_counter()
            # Rows share prepared inputs through the parent of their own directory.
            with tempfile.TemporaryDirectory(dir=root) as directory:
                os.chdir(Path(directory))
                try:
                    rows[name](arguments.scale)
                except (FileNotFoundError, WeightsUnavailableError) as reason:
                    print(f"| {name} | skipped | | | {reason} |", flush=True)
                except Exception:
                    traceback.print_exc()
                    has_failed = True
                os.chdir(ROOT)
            durations[name] = time.perf_counter() - start_time
    print("\nSeconds per row:", ", ".join(f"{name} {s:.0f}" for name, s in durations.items()))
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
