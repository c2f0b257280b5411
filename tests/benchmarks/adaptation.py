"""`train --from bundled` on FG-NET, split by subject: python adaptation.py [WORKDIR].

WORKDIR, if given, is kept and reused. Prints the tables of `docs/adapt.md`.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from bench import DATA, require_data, run_agecli

from agecli.datasets.groups import compute_groups
from agecli.learning.adaptation import adapt_estimator
from agecli.learning.splits import assign_group_folds, sample_groups
from agecli.model import predict_calibrated
from agecli.store.artifact import Artifact
from agecli.store.model import open_model

IMAGE_COUNTS = (20, 50, 150, 500)
SPLIT_COUNT = 5


def score(fit, features, ages):
    """Return each test face's absolute error, whether its interval covers, and the width."""
    result = predict_calibrated(fit.estimator, fit.calibration, features, 0.9)
    is_covered = (result.low <= ages) & (ages <= result.high)
    return np.array([np.abs(result.ages - ages), is_covered, result.high - result.low])


def print_study(model, features, ages, groups, sampling_units):
    """Test each fifth of the subjects once, after adapting to a sample of the others' images."""
    folds, is_older = assign_group_folds(groups, SPLIT_COUNT, 0), ages >= 40
    before = score(model, features, ages)
    print("| Images | MAE | Worst split's change | MAE, 40 and over | 90% coverage | Width |")
    print("|---|---|---|---|---|---|")
    for image_count in (0, *IMAGE_COUNTS):
        after = before.copy()
        for fold in range(SPLIT_COUNT if image_count else 0):
            candidates, test_rows = np.flatnonzero(folds != fold), folds == fold
            rows = candidates[sample_groups(sampling_units[candidates], image_count, fold)]
            adaptation = adapt_estimator(
                model.estimator, model.calibration, features[rows], ages[rows], groups[rows]
            )
            after[:, test_rows] = score(adaptation, features[test_rows], ages[test_rows])
        errors, is_covered, widths = after
        change = max((errors - before[0])[folds == fold].mean() for fold in range(SPLIT_COUNT))
        cells = [str(image_count), f"{errors.mean():.2f}", f"{change:+.2f}"]
        cells += [
            f"{errors[is_older].mean():.2f}",
            f"{is_covered.mean():.1%}",
            f"{widths.mean():.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main(work_directory):
    run_agecli("align --workdir", work_directory, DATA / "fgnet/images")
    run_agecli("features cnn --workdir", work_directory)
    model = open_model("bundled")[0]
    with Artifact(work_directory / "features.h5") as file:
        records = file.read_records()
        features = model.preprocessor.transform(file.read_array("features"))
    groups = compute_groups(records)
    print(f"{len(records):,} faces, {(records.age >= 40).sum()} of them aged 40 and over")
    for title, units in {"Random images": np.arange(len(groups)), "Whole subjects": groups}.items():
        print(f"\n{title}\n")
        print_study(model, features, records.age, groups, units)


if __name__ == "__main__":
    require_data()
    requested = [Path(name).absolute() for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main(requested[0] if requested else Path("artifacts"))
