"""From the trained network to the bundled model: export, parity check and calibration."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from agecli import bundled
from agecli.config import FORMS, resolve_config
from agecli.datasets.training_set import TrainingSet
from agecli.faces.duplicates import compute_signatures
from agecli.features.cnn import CnnExtractor, InputWindow
from agecli.learning.calibration import Calibration
from agecli.learning.fitting import FittedEstimator
from agecli.learning.pipeline import Preprocessor
from agecli.learning.reduction import Projection, Scaling
from agecli.model import AgeModel
from agecli.runtime.hashing import truncate_hashes
from agecli.runtime.onnx_session import load_network
from agecli.store.header import Header
from agecli.store.model import save_model
from agecli.training.age.networks import AGE_COUNT, FEATURE_COUNT, SceLdlHead, Student
from agecli.training.age.priors import compute_minor_offsets
from agecli.training.age.shards import SYNTHETIC_SOURCE, FaceRecord, decode_crops
from agecli.training.export import export_onnx, quantize_int8, round_weights

logger = logging.getLogger(__name__)
TRAINED_ON = "parts of UTKFace, APPA-REAL, All-Age-Faces, IMDB-WIKI and FairFace"
# Hashes of all faces would double the model's size; signatures identify those of other sources.
HASHED_SOURCES = ("utkface", "appa-real", "aaf")
QUANTIZATION_SAMPLE_COUNT = 400
MAX_MEAN_AGE_DIFFERENCE = 0.5  # years


def bundle_network(network: Student, records: Sequence[FaceRecord], output_directory: Path) -> None:
    """Write the model, the signatures of its training `records` and its network's digest."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    network.head.b.add_(compute_minor_offsets())
    records = [record for record in records if record.source != SYNTHETIC_SOURCE]
    training = [record for record in records if record.split == "train"]
    held_out = [r for r in records if r.split == "calibration" and is_label_unambiguous(r)]
    samples = decode_crops(training[:: 1 + len(training) // QUANTIZATION_SAMPLE_COUNT])
    config = resolve_config(
        {"detector": "yunet", "extractor": "cnn", "reduce": "none", "normalize": "none"}, None, None
    )
    arrays = {
        "network": np.frombuffer(export_network(network, samples), np.uint8),
        "window": np.array(network.WINDOW),
        "seen": _get_hashes(training),
        "trained_on": np.array(TRAINED_ON.encode()),
    }
    extractor = CnnExtractor(config, arrays)
    estimator = convert_head(network.head)
    features = extractor.extract(decode_crops(held_out))
    calibration = fit_calibration(estimator, features, held_out)

    zeros = np.zeros(FEATURE_COUNT, np.float32)
    preprocessor = Preprocessor(Projection(False), Scaling(zeros, zeros + 1))
    hashes = _get_hashes(records)
    median_age = np.median([(record.age_low + record.age_high) / 2 for record in training])
    training_set = TrainingSet(median_age=float(median_age))
    model = AgeModel("yunet", extractor, preprocessor, estimator, calibration, hashes, training_set)
    settings = config.to_settings() | extractor.get_stored_settings()
    metadata = {"rows": len(training), "held_out": len(calibration.gate_ages)}
    header = Header("model", settings, "", "", metadata=metadata)
    save_model(output_directory / bundled.MODEL.name, header, model)
    signatures = [
        compute_signatures(decode_crops(training[start : start + 4096]))
        for start in range(0, len(training), 4096)
    ]
    signature_name = bundled.get_signatures_path(extractor.digest).name
    np.save(output_directory / signature_name, np.unique(np.concatenate(signatures), axis=0))
    # Earlier networks stay listed, since users' models carry them.
    digests = [d for d in bundled.read_network_digests() if d != extractor.digest]
    digests.append(extractor.digest)
    (output_directory / bundled.RELEASED_NETWORKS.name).write_text("\n".join(digests) + "\n")


def export_network(network: Student, crops: np.ndarray) -> bytes:
    """Return the int8 ONNX network, quantized on half of `crops` (n, 144, 144, 3).

    Raises
    ------
    ValueError
        If the ages of the other half differ from PyTorch's by more than 0.5 years on average.
    """
    pixels = np.array(
        [InputWindow(*network.WINDOW).create_input(crop) for crop in crops], np.float32
    )
    rounded = round_weights(network, torch.from_numpy(pixels[::2]))
    content = quantize_int8(export_onnx(rounded, torch.from_numpy(pixels[:1])), pixels[::2])
    features = network(torch.from_numpy(pixels[1::2]))[:, :FEATURE_COUNT]
    expected = network.head(features)[0].exp().numpy()
    outputs = load_network(content)(pixels[1::2])
    _, actual = convert_head(network.head).predict_distribution(outputs[:, :FEATURE_COUNT])
    difference = np.abs((actual - expected) @ np.arange(AGE_COUNT)).mean()
    logger.info("export changes ages by %.3f years on average", difference)
    if not difference <= MAX_MEAN_AGE_DIFFERENCE:
        raise ValueError(
            f"export must change ages by at most {MAX_MEAN_AGE_DIFFERENCE} years on average, "
            f"got {difference:.3f}"
        )
    return content


def convert_head(head: SceLdlHead) -> FittedEstimator:
    """Return the SCE-LDL estimator that has the parameters of `head`."""
    tensors = {"weights": head.extractors.weight.T, "offsets": head.extractors.bias}
    tensors |= {"u": head.u, "b": head.b}
    parameters = {name: tensor.detach().contiguous().numpy() for name, tensor in tensors.items()}
    parameters["form"] = np.array(FORMS.index("linear"))
    return FittedEstimator("sce-ldl", parameters, np.arange(AGE_COUNT, dtype=float), "median")


def is_label_unambiguous(record: FaceRecord) -> bool:
    """Return False for a WIKI image with several faces, whose age may be another subject's."""
    return record.source != "wiki" or record.face_count == 1


def fit_calibration(
    estimator: FittedEstimator, features: np.ndarray, records: Sequence[FaceRecord]
) -> Calibration:
    """Calibrate on `records`, and log each source's coverage when it is left out."""
    estimates, distributions = estimator.predict_distribution(features)
    ages = np.array([record.age_low for record in records])
    sources = np.array([record.source for record in records])
    # WIKI's ages come from dates in captions, so an error this large is nearly always the label's.
    is_valid = (sources != "wiki") | (np.abs(estimates - ages) <= 10 + estimates / 5)
    logger.info("removed %d WIKI labels as gross errors", np.count_nonzero(~is_valid))

    def fit_rows(rows: np.ndarray) -> Calibration:
        return Calibration.fit(distributions[rows], estimator.age_bins, ages[rows], sources[rows])

    for source in np.unique(sources):
        rows, other_rows = is_valid & (sources == source), is_valid & (sources != source)
        if other_rows.any():
            calibration = fit_rows(other_rows)
            tempered = calibration.apply_temperature(distributions[rows])
            low, high = calibration.interval(tempered, estimator.age_bins, 0.9)
            coverage = np.mean((low <= ages[rows]) & (ages[rows] <= high))
            error = np.abs(estimates - ages)[rows].mean()
            message = "%s: %d faces, MAE %.2f, coverage when left out %.1f%%"
            logger.info(message, source, rows.sum(), error, 100 * coverage)
    return fit_rows(is_valid)


def _get_hashes(records: Sequence[FaceRecord]) -> np.ndarray:
    hashes = [record.content_hash for record in records if record.source in HASHED_SOURCES]
    return np.unique(truncate_hashes(hashes))
