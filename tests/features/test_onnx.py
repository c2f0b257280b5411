import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import invoke_cli, make_portrait, read_dataset
from onnx import TensorProto, helper, numpy_helper

import agecli
from agecli.store.model import load_model, save_model

WEIGHTS = np.random.default_rng(0).normal(size=(3 * 12 * 12, 40)).astype(np.float32) / 20
IDENTITY = "--mean 0 --std 1"


def create_network(shape=("n", 3, 12, 12), extra_nodes=(), outputs=("features",)):
    """Return a network that flattens its input and multiplies it by `WEIGHTS`."""
    nodes = [
        helper.make_node("Flatten", ["image"], ["pixels"]),
        helper.make_node("MatMul", ["pixels", "weights"], ["features"]),
        *extra_nodes,
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(WEIGHTS, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def read_downsampled_crops():
    crops = read_dataset("artifacts/faces.h5", "images")
    return crops.reshape(-1, 12, 12, 12, 12, 3).mean((2, 4))


@pytest.mark.parametrize(
    ("shape", "options", "preprocess"),
    [
        (
            ("n", 3, "h", "w"),
            "--input-size 12 --mean 0.5,0.4,0.4 --std 0.2,0.25,0.2",
            lambda x: ((x / 255 - [0.5, 0.4, 0.4]) / [0.2, 0.25, 0.2]).transpose(0, 3, 1, 2),
        ),
        (
            (2, 12, 12, 3),
            "--pixel-range 255 --bgr --mean 100,110,120 --std 64",
            lambda x: (x[..., ::-1] - [100, 110, 120]) / 64,
        ),
    ],
)
def test_features_equal_formula(pipeline_copy, shape, options, preprocess):
    onnx.save(create_network(shape), "network.onnx")
    assert invoke_cli(f"features onnx network.onnx --json {options}").json["columns"] == 40
    expected = preprocess(read_downsampled_crops()).reshape(120, -1) @ WEIGHTS
    # The extractor rounds the downsampled crop to 8 bits.
    actual = read_dataset("artifacts/features.h5", "features")
    np.testing.assert_allclose(actual, expected, atol=0.04)


def test_output_selects_internal_tensor_and_normalization_change_recomputes(pipeline_copy):
    onnx.save(create_network(), "network.onnx")
    command = "features onnx network.onnx --output pixels --json"
    assert invoke_cli(f"{command} {IDENTITY}").json["columns"] == 432
    pixels = read_dataset("artifacts/features.h5", "features")
    invoke_cli("reduce")
    assert invoke_cli(f"{command} {IDENTITY}").json["processed"] == 0
    assert invoke_cli(f"{command} --mean 0 --std 0.5").json["processed"] == 120
    np.testing.assert_allclose(read_dataset("artifacts/features.h5", "features"), 2 * pixels)
    assert invoke_cli("info --json").json["files"]["reduced"]["out_of_date"]


@pytest.fixture
def trained_model(pipeline_copy):
    """A model whose network had external weights; the network's files are deleted."""
    Path("export").mkdir()
    onnx.save(create_network(), "export/network.onnx", save_as_external_data=True, location="data")
    invoke_cli(f"features onnx export/network.onnx {IDENTITY}")
    shutil.rmtree("export")
    invoke_cli("train -R 8")
    return Path("artifacts/model.h5")


def test_model_predicts_from_images_without_network_file(trained_model):
    model, _ = load_model(trained_model)
    features = read_dataset("artifacts/features.h5", "features")[:5]
    paths = [Path("images", name) for name in read_dataset("artifacts/faces.h5", "path")[:5]]
    actual = [agecli.predict(path, model=trained_model)[0]["age"] for path in paths]
    assert actual == pytest.approx(model.predict(features, 0.9).ages, abs=0.5)

    make_portrait().save("images/new.png")
    invoke_cli("align")
    assert "features onnx" in invoke_cli("train").err
    assert read_dataset("artifacts/features.h5", "features").shape == (121, 40)


def create_external_tensor():
    tensor = numpy_helper.from_array(WEIGHTS, "weights")
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    return tensor


def create_unsafe_networks():
    external = create_network()
    external.graph.initializer[0].CopyFrom(create_external_tensor())
    constant = helper.make_node("Constant", [], ["value"], value=create_external_tensor())
    branch = helper.make_graph([constant], "branch", [], [])
    nodes = {
        "another file": helper.make_node("If", ["c"], ["y"], then_branch=branch),
        "got com.microsoft.EPContext": helper.make_node(
            "EPContext", [], ["y"], domain="com.microsoft"
        ),
        "got ImageScaler": helper.make_node("ImageScaler", ["image"], ["y"]),
        "loops": helper.make_node("Loop", [], ["y"]),
    }
    networks = [(message, create_network(extra_nodes=[node])) for message, node in nodes.items()]
    return [("another file", external), *networks]


def test_model_with_unsafe_network_is_rejected(trained_model):
    Path("weights.bin").write_bytes(WEIGHTS.tobytes())
    model, header = load_model(trained_model)
    for message, network in create_unsafe_networks():
        model.extractor.arrays["network"] = np.frombuffer(network.SerializeToString(), np.uint8)
        save_model(Path("unsafe.h5"), header, model)
        with pytest.raises(agecli.AgecliError, match=f"unsafe.h5: .*{message}"):
            agecli.predict("images/portrait-000000.jpg", model="unsafe.h5")


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (b"not a network", IDENTITY, "not in ONNX format"),
        (create_network(("n", 3, "h", "w")), IDENTITY, "pass --input-size"),
        (create_network(("n", 3, "h", "w")), f"{IDENTITY} --input-size 9", "cannot run"),
        (create_network(), f"{IDENTITY} --input-size 9", "--input-size must match"),
        (create_network(("n", 432)), IDENTITY, "float tensor of shape"),
        (create_network(outputs=("features", "pixels")), IDENTITY, "select one with --output"),
        (create_network(), f"{IDENTITY} --output pool", "the last ones are pixels, features"),
        (create_network(), "--mean 127.5 --std 128", "--pixel-range 255"),
        (create_network(), "--mean 0,0 --std 1", "--mean must have 1 value"),
        (create_network(), "--mean 0 --std 1e-30", "must be finite"),
        (create_unsafe_networks()[0][1], IDENTITY, "cannot be loaded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_network_or_option_changes_nothing(pipeline_copy, network, options, message):
    content = network if isinstance(network, bytes) else network.SerializeToString()
    Path("network.onnx").write_bytes(content)
    before = Path("artifacts/features.h5").read_bytes()
    assert message in invoke_cli(f"features onnx network.onnx {options}", status=1).err
    assert Path("artifacts/features.h5").read_bytes() == before


def test_normalization_and_network_are_required(pipeline_copy):
    assert "--mean and --std" in invoke_cli("features onnx network.onnx", status=2).err
    assert "features onnx FILE" in invoke_cli("train --features onnx", status=1).err
