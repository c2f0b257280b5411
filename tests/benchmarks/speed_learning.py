"""The benchmark rows of features, training and evaluation."""

import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import reference
from bench import (
    DATA,
    ONE_THREAD,
    measure_min_seconds,
    print_row,
    require_data,
    run_agecli,
    run_peer,
)
from helpers import read_dataset
from scipy.io import loadmat
from speed_inputs import copy_fgnet_work_directory, link_fgnet
from threadpoolctl import threadpool_limits

import agecli
from agecli.faces.synthetic import generate_face
from agecli.learning.distributions import compute_point_estimate
from agecli.learning.training_data import TrainingData
from agecli.metrics import kl_divergence

FOUR_COMMANDS = ("align", "features bif", "train --lambda 0.005 -R 150", "evaluate --folds 10")
SCORES_ONLY = "--no-intervals --no-bundled"  # the peers compute neither


def time_bif_kernel(scale):
    images = (generate_face(0, index)[0] for index in range(max(round(128 * scale), 4)))
    grays = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[60:180, 44:164] for image in images)
    faces = np.array([cv2.resize(gray, (60, 60)) for gray in grays], "f") / 255
    np.save("faces.npy", faces)
    peer_milliseconds = 1e3 * run_peer("time_bif", **ONE_THREAD).json
    expected = np.load("peer.npy")[:, reference.get_opencv_cell_mask()]
    actual = agecli.bif(faces, filters=reference.create_opencv_filters(), standardize=False)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-6 * expected.max())
    note = f"largest relative difference {np.abs(actual / expected - 1).max():.0e}"
    for title, batches in (("in a batch", [faces]), ("alone", faces[:, None])):
        with threadpool_limits(1):
            seconds = measure_min_seconds(lambda batches=batches: list(map(agecli.bif, batches)))
        milliseconds = 1e3 * seconds / len(faces)
        print_row(f"BIF, one face {title}, one thread", milliseconds, peer_milliseconds, "ms", note)


def time_epoch(scale):
    rng = np.random.default_rng(0)
    for row_count, feature_count in ((4_000, 200), (3_200, 7152)):
        row_count = max(round(row_count * scale), 128)
        features = rng.standard_normal((row_count, feature_count), "f")
        ages = rng.integers(0, 101, row_count)
        np.save("features.npy", features)
        np.save("targets.npy", TrainingData.from_ages(features, ages).targets)
        seconds = measure_min_seconds(partial(agecli.SCELDL(epochs=10).fit, features, ages), 2) / 10
        peer = run_peer("time_epoch").json
        note = "PyTorch takes {one_thread:.3g} s on one thread, {all_threads:.3g} s on all".format(
            **peer
        )
        title = f"SCE-LDL epoch, {row_count:,} x {feature_count:,}"
        print_row(title, seconds, min(peer.values()), "s", note)


def time_first_run(scale):
    """Empty caches of compiled kernels and of fonts are what a new installation has."""
    link_fgnet("images", scale)
    caches = {name: str(Path(name).absolute()) for name in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
    durations = []
    for _ in range(2):
        shutil.rmtree("artifacts", ignore_errors=True)
        durations.append([run_agecli(command, **caches).seconds for command in FOUR_COMMANDS])
    first, second = durations
    note = ", ".join(
        f"{command.split()[0]} {second_seconds:.1f} against {first_seconds:.1f}"
        for command, first_seconds, second_seconds in zip(FOUR_COMMANDS, first, second, strict=True)
    )
    print_row("The four commands, second run against first", sum(second), sum(first), "s", note)


def compare_with_assembled_pipeline(title, work_directory, folds, timed_fold_count):
    """The peer runs `timed_fold_count` folds, and its time is extrapolated to all of them."""
    command = f"evaluate --json --folds {folds} --workdir {work_directory}"
    default, actual = run_agecli(command), run_agecli(f"{command} {SCORES_ONLY}")
    peer = run_peer("time_assembled_folds", work_directory, timed_fold_count).json
    fold, ages, predicted = (
        read_dataset(f"{work_directory}/evaluation.h5", name)
        for name in ("fold", "age", "predicted")
    )
    mae = np.abs(predicted - ages)[fold < timed_fold_count].mean()
    note = (
        f"with `{SCORES_ONLY}`; {default.seconds:.3g} s by default; {actual.gigabytes:.1f} GB; "
        f"MAE on {timed_fold_count} folds {mae:.2f} against {peer['mae']:.2f}"
    )
    print_row(title, actual.seconds, peer["seconds"] * actual.json["folds"], "s", note)


def time_evaluate(scale):
    directory = copy_fgnet_work_directory(scale)
    compare_with_assembled_pipeline("`evaluate --folds 10`, FG-NET", directory, 10, 2)


def time_subject_folds(scale):
    directory = copy_fgnet_work_directory(scale)
    compare_with_assembled_pipeline("`evaluate --folds subject`, FG-NET", directory, "subject", 4)


def time_outside_estimator(scale):
    directory = copy_fgnet_work_directory(scale)
    options = f"--methods sklearn.svm:SVR --reduce pca --dims 50 --folds 10 {SCORES_ONLY} --json"
    actual = run_agecli(f"compare {options}")
    peer = run_peer("cross_validate_svr", directory, 50)
    (score,) = actual.json["methods"].values()
    note = f"against `cross_val_predict`; MAE {score['mae']:.2f} against {peer.json:.2f}"
    print_row("`compare` with scikit-learn's SVR, FG-NET", actual.seconds, peer.seconds, "s", note)


def time_adaptation(scale):
    seconds = []
    for index, command in enumerate(("train --from bundled", "train --features cnn")):
        directory = copy_fgnet_work_directory(scale, f"artifacts-{index}")
        seconds.append(run_agecli(command, "--workdir", directory).seconds)
    note = "against `train --features cnn`; both include the features"
    print_row("`train --from bundled`, FG-NET", *seconds, "s", note)


def time_pyldl(scale):
    """Uses the first 50 columns of FG-Net.mat, since PyLDL's IIS solves an equation per weight."""
    require_data()
    features = loadmat(DATA / "features/FG-Net.mat")["features"][:, : max(round(50 * scale), 3)]
    ages, subjects = np.loadtxt(DATA / "features/FG-Net.rows.csv", delimiter=",", skiprows=1).T
    is_test = subjects % 5 == 0
    features = (features - features[~is_test].mean(0)) / features[~is_test].std(0)
    train_features, train_ages = features[~is_test], ages[~is_test]
    data = TrainingData.from_ages(train_features, train_ages)
    with_bias = np.column_stack([features, np.ones(len(features))])  # PyLDL's model has no bias
    np.savez("data.npz", train=with_bias[~is_test], test=with_bias[is_test], targets=data.targets)

    def compute_mae(distributions):
        predicted = compute_point_estimate(distributions, data.age_bins, "median")
        return np.abs(predicted - ages[is_test]).mean()

    for peer_name, peer_iterations, estimator_class, parameters in (
        ("SA_BFGS", 500, agecli.BFGSLDL, {"penalty": 0.0}),
        ("SA_IIS", 100, agecli.IISLDL, {}),
    ):
        peer_seconds = run_peer("time_pyldl", peer_name, peer_iterations).json
        peer = np.load("peer.npz")
        peer_loss = kl_divergence(data.targets, peer["train"])
        for iterations in np.geomspace(1, 5000, 60).astype(int):
            estimator = estimator_class(iterations=iterations, **parameters)
            estimator.fit(train_features, train_ages)
            loss = kl_divergence(data.targets, estimator.predict_distribution(train_features))
            if loss <= peer_loss + 1e-3:
                break
        seconds = measure_min_seconds(partial(estimator.fit, train_features, train_ages), 3)
        default = estimator_class().fit(train_features, train_ages)
        mae = compute_mae(default.predict_distribution(features[is_test]))
        note = (
            f"KL {loss:.3f} against {peer_loss:.3f}; held-out MAE with default parameters "
            f"{mae:.2f} against {compute_mae(peer['test']):.2f}"
        )
        title = f"{estimator_class.__name__} to the loss of {peer_name}"
        print_row(title, seconds, peer_seconds, "s", note)
