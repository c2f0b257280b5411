import lzma

import cv2
import numpy as np
import pytest

from agecli import bundled
from agecli.faces.duplicates import create_thumbnails
from agecli.faces.synthetic import generate_face
from agecli.store.model import load_model
from agecli.training.age.shards import read_shards
from agecli.training.age.splits import assign_split, find_leaking_faces


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the train extra")


def test_copies_of_protected_faces_are_removed():
    rng = np.random.default_rng(0)
    crops = [
        cv2.resize(image, (144, 144)) for image in rng.integers(0, 256, (600, 36, 36, 3), "u1")
    ]
    crops += [cv2.flip(crops[0], 1), crops[1] // 2, cv2.blur(crops[2], (3, 3)), crops[3]]
    splits = ["report", "report", "calibration", *["train"] * 597]
    splits += ["train", "calibration", "train", "train"]
    is_leaking = find_leaking_faces(create_thumbnails(crops), np.array(splits))
    assert np.flatnonzero(is_leaking).tolist() == [600, 601, 602]


def test_teenagers_are_held_out_more_often():
    hashes = [f"{number:08x}" for number in range(100)]
    for age, expected in ((15, 25), (30, 7)):
        assert [assign_split("wiki", h, age) for h in hashes].count("calibration") == expected


def test_a_label_that_contradicts_the_prediction_has_no_gradient_if_outliers_are_expected(torch):
    from agecli.training.age.finetuning import compute_label_loss

    logits = (-0.5 * ((torch.arange(101.0) - 40) / 3) ** 2).repeat(3, 1).requires_grad_()
    ages = torch.tensor([10.0, 10.0, 44.0])
    compute_label_loss(logits.log_softmax(1), ages, ages, torch.tensor([0.3, 0, 0.3])).backward()
    outlier, trusted, plausible = logits.grad.abs().sum(1)
    assert outlier < 1e-6 and trusted > 0.1 and plausible > 0.1


def test_prior_offsets_leave_a_network_no_reason_to_infer_age_from_the_group(torch):
    from agecli.training.age.priors import compute_prior_offsets, create_age_memberships

    ages = torch.tensor([10.0] * 50 + [40.0] * 50 + [10.0] * 10 + [40.0] * 90)
    groups = torch.arange(200) // 100
    offsets = compute_prior_offsets(torch.ones(200), create_age_memberships(ages, ages), groups)
    assert not offsets[0].any()
    # The offsets alone give group 1 its odds of 1 to 9; 0.1 allows for the density's floor.
    assert offsets[1, 10] - offsets[1, 40] == pytest.approx(np.log(1 / 9), abs=0.1)


def test_training_resumes_from_its_checkpoint(torch, tmp_path):
    from agecli.training.age.loop import StageSettings, iterate_steps

    def start_training():
        network = torch.nn.Linear(1, 1)
        optimizers = [torch.optim.SGD(network.parameters(), 0.1)]
        settings = StageSettings(tmp_path, "cpu", 0.5, 1)
        return network, iterate_steps(settings, "test", network, optimizers, lambda: None)

    first_network, steps = start_training()
    next(progress for progress in steps if progress > 1 / 6)
    second_network, steps = start_training()
    assert next(steps) > 1 / 6
    assert second_network.weight == first_network.weight


def write_synthetic_datasets(root):
    def write_faces(directory, indices, format_name):
        directory.mkdir(parents=True)
        rows = ["path,age,split"]
        for index in indices:
            rgb, age = generate_face(0, index)
            cv2.imwrite(directory / format_name(age, index), rgb[..., ::-1])
            rows.append(f"{format_name(age, index)},{age},train")
        return "\n".join(rows)

    write_faces(root / "data/utkface", range(40), lambda age, i: f"{age}_0_0_{i}.png")
    write_faces(root / "data/fgnet/images", [40], lambda age, i: f"001A{age:02}.png")
    for index, name in enumerate(("appa-real", "aaf"), 41):
        table = write_faces(root / "data" / name, [index], lambda age, i: f"{i}.png")
        (root / "data" / name / "labels.csv").write_text(table)
    table = write_faces(root / "training/images/wiki", range(43, 48), lambda age, i: f"{i}.png")
    (root / "training/manifests").mkdir()
    (root / "training/manifests/wiki.csv.xz").write_bytes(lzma.compress(table.encode()))


def test_weights_are_built_from_images_to_a_loadable_model(torch, yunet, tmp_path, monkeypatch):
    from transformers import SiglipVisionConfig, SiglipVisionModel

    from agecli.training.__main__ import main
    from agecli.training.age.networks import Student
    from agecli.training.age.pretrained import PROMPTS

    write_synthetic_datasets(tmp_path)
    work_directory, output_directory = tmp_path / "work", tmp_path / "output"
    work_directory.mkdir()
    config = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 1}
    encoder = SiglipVisionModel(SiglipVisionConfig(**config))
    weights = {k.removeprefix("vision_model."): v for k, v in encoder.state_dict().items()}
    prompts = {name: torch.randn(len(a + b), 24) for name, (a, b) in PROMPTS.items()}
    pretrained = {"config": config, "weights": weights, "scales": {}, "prompts": prompts}
    torch.save(pretrained, work_directory / "pretrained.pt")
    monkeypatch.setattr(Student, "STAGES", ((8, 1, 1, False), (8, 1, 2, True)))

    options = [
        "--device",
        "cpu",
        "--teacher-seconds",
        "0.2",
        "--student-seconds",
        "0.2",
        "--batch-size",
        "18",
    ]
    options += [f"--work-directory={work_directory}", f"--output-directory={output_directory}"]
    main([str(tmp_path / "data"), "age", *options])

    records = read_shards(work_directory)
    assert {record.split for record in records} == {"train", "calibration"}
    assert {record.source for record in records} <= {"utkface", "appa-real", "wiki"}
    monkeypatch.setattr(bundled, "RELEASED_NETWORKS", output_directory / "networks.sha256")
    model, _ = load_model(output_directory / "model.h5")
    crop = cv2.resize(generate_face(0, 99)[0], (144, 144))
    estimates = model.predict(model.extractor.extract(crop[None]), 0.9)
    assert model.extractor.is_current
    assert 0 <= estimates.low[0] <= estimates.ages[0] <= estimates.high[0] <= 100


def test_compensated_rounding_keeps_outputs_better_than_nearest_rounding(torch):
    from agecli.training.export import round_weights

    torch.manual_seed(0)
    layer = torch.nn.Conv2d(8, 16, 3).requires_grad_(False)
    inputs = torch.randn(64, 1, 1, 1) + 0.2 * torch.randn(64, 8, 10, 10)  # correlated
    scales = layer.weight.abs().amax((1, 2, 3), keepdim=True) / 64
    nearest = torch.conv2d(inputs, (layer.weight / scales).round() * scales, layer.bias)
    rounded = round_weights(layer, inputs)
    levels = rounded.weight / scales
    torch.testing.assert_close(levels, levels.round(), atol=1e-3, rtol=0)
    assert (rounded(inputs) - layer(inputs)).std() < 0.5 * (nearest - layer(inputs)).std()
