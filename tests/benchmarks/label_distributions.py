"""General label-distribution learning against PyLDL: python label_distributions.py [SET...].

Prints the table of `docs/method.md`, and checks `agecli.metrics` against `pyldl.metrics`.
"""

import contextlib
import json
import sys
import tempfile

import h5py
import numpy as np
from bench import DATA, PEER_PYTHON, TimedProcess, require_data, run_agecli
from scipy.io import loadmat

DATASETS = ("SJAFFE", "Yeast_spo", "emotion6", "Movie")
FOLD_COUNT = 5
METRIC_NAMES = ("chebyshev", "clark", "canberra", "kl", "cosine", "intersection")


def load_dataset(name):
    arrays = loadmat(DATA / f"ldl/{name}.mat")
    labels = arrays["labels"].astype(float)
    return arrays["features"].astype(float), labels / labels.sum(1, keepdims=True)


def run_pyldl(name):
    """In the peers' environment, fit `SA_BFGS` with its defaults on agecli's folds."""
    from pyldl import algorithms, metrics

    features, labels = load_dataset(name)
    with h5py.File(f"{name}/compare.h5") as file:
        folds = file["fold"][()]
    predicted = np.empty_like(labels)
    for fold in range(FOLD_COUNT):
        np.random.seed(fold)
        model = algorithms.SA_BFGS().fit(features[folds != fold], labels[folds != fold])
        predicted[folds == fold] = model.predict(features[folds == fold])
    np.save("pyldl.npy", predicted)
    functions = {
        key: getattr(metrics, "kl_divergence" if key == "kl" else key) for key in METRIC_NAMES
    }
    print(
        json.dumps({key: float(function(labels, predicted)) for key, function in functions.items()})
    )


def print_dataset(name):
    from agecli.metrics import DISTRIBUTION_METRICS

    run_agecli(f"features import --distributions labels --workdir {name}", DATA / f"ldl/{name}.mat")
    command = f"compare --methods sce-ldl,bfgs-ldl --folds {FOLD_COUNT} --json --workdir {name}"
    scores = run_agecli(command).json["methods"]
    pyldl_scores = TimedProcess(PEER_PYTHON, __file__, "--pyldl", name, KERAS_BACKEND="torch").json
    labels = load_dataset(name)[1]
    with h5py.File(f"{name}/compare.h5") as file:
        folds = file["fold"][()]
        np.testing.assert_allclose(file["target_distributions"], labels, atol=1e-6)  # row order
    means = np.array([labels[folds != fold].mean(0) for fold in range(FOLD_COUNT)])[folds]
    mean_scores = {}
    for key, function in DISTRIBUTION_METRICS.items():
        np.testing.assert_allclose(function(labels, np.load("pyldl.npy")), pyldl_scores[key], 1e-9)
        mean_scores[key] = function(labels, means)
    rows = {
        "SCE-LDL": scores["sce-ldl"],
        "BFGS-LDL": scores["bfgs-ldl"],
        "PyLDL's `SA_BFGS`": pyldl_scores,
        "Mean distribution": mean_scores,
    }
    for method, values in rows.items():
        cells = " | ".join(f"{values[key]:.4f}" for key in METRIC_NAMES)
        print(f"| {name} | {method} | {cells} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--pyldl"]:
        run_pyldl(sys.argv[2])
    else:
        require_data()
        print("| Set | Method | Chebyshev | Clark | Canberra | KL | Cosine | Intersection |")
        print("|---|---|---|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            for dataset in sys.argv[1:] or DATASETS:
                print_dataset(dataset)
