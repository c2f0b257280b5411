"""Export of PyTorch networks to ONNX, and their quantization."""

import copy
import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization

MAX_WEIGHT_LEVEL = 64  # of ONNX Runtime's symmetric 7-bit weights


def export_onnx(network: torch.nn.Module, example: torch.Tensor) -> bytes:
    """Return `network` as an ONNX graph whose batch size is variable."""
    content = io.BytesIO()
    torch.onnx.export(
        network.eval(),
        (example,),
        content,
        input_names=["pixels"],
        output_names=["output"],
        dynamic_axes={"pixels": {0: "n"}, "output": {0: "n"}},
        opset_version=17,
        dynamo=False,
    )
    return content.getvalue()


@torch.no_grad()
def round_weights(network: torch.nn.Module, samples: torch.Tensor) -> torch.nn.Module:
    """Return a copy whose dense convolutions have 7-bit weights, for `quantize_int8`.

    Each weight's rounding error is compensated in the remaining ones, so as to keep the layer's
    outputs on `samples` (GPTQ; Frantar et al., ICLR 2023).
    """
    network = copy.deepcopy(network).eval()

    def round_layer(layer: torch.nn.Conv2d, inputs: tuple[torch.Tensor]) -> None:
        geometry = (layer.kernel_size, 1, layer.padding, layer.stride)
        patches = torch.nn.functional.unfold(inputs[0], *geometry).mT.flatten(0, 1)
        patches = patches[:: 1 + len(patches) // 20_000]
        hessian = (patches.T @ patches).double()
        hessian.diagonal().add_(0.01 * hessian.diagonal().mean() + 1e-9)
        factor = torch.linalg.cholesky(torch.linalg.inv(hessian), upper=True).float()
        scales = layer.weight.abs().amax((1, 2, 3)).clamp_min(1e-12) / MAX_WEIGHT_LEVEL
        original = layer.weight.flatten(1).T / scales
        levels = original.contiguous().clone()
        for index, row in enumerate(levels):
            # Each channel's largest weight stays, since it determines the channel's scale.
            is_largest = original[index].abs() > MAX_WEIGHT_LEVEL - 1e-3
            rounded = torch.where(is_largest, original[index], row).round()
            rounded = rounded.clamp(-MAX_WEIGHT_LEVEL, MAX_WEIGHT_LEVEL)
            errors = (row - rounded) / factor[index, index]
            levels[index:].addr_(factor[index, index:], errors, alpha=-1)
        layer.weight.copy_((levels.round() * scales).T.reshape(layer.weight.shape))

    layers = [m for m in network.modules() if isinstance(m, torch.nn.Conv2d) and m.groups == 1]
    hooks = [layer.register_forward_pre_hook(round_layer) for layer in layers]
    network(samples)
    for hook in hooks:
        hook.remove()
    return network


def quantize_int8(content: bytes, samples: np.ndarray) -> bytes:
    """Return a graph with integer convolutions, with activation ranges measured on `samples`."""
    batches = ({"pixels": sample[None]} for sample in samples)

    class SampleReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(batches, None)

    with tempfile.TemporaryDirectory() as directory:
        float_path, integer_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        float_path.write_bytes(content)
        quantization.quantize_static(
            float_path,
            integer_path,
            SampleReader(),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Add", "Relu"],
            nodes_to_exclude=["/Add"],  # the offset in the input's exposure normalization
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot overflow on processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod.Percentile,
            extra_options={"CalibPercentile": 99.999},
        )
        return integer_path.read_bytes()
