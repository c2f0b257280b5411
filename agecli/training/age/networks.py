"""The teacher, the student and the student's SCE-LDL head."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pretrained import load_pretrained

AGE_COUNT = 101
FEATURE_COUNT = 256
HIDDEN_UNIT_COUNT = 150
CONDITIONS = ("eyes_covered", "not_photograph", "not_upright", "blurred")
STUDENT_INPUT_SIZE = 128  # the center of the 144-pixel crop
TEACHER_INPUT_SIZE = 192


def standardize_images(images: Tensor) -> Tensor:
    """Give each image of a batch (n, 3, h, w), valued 0 to 255, zero mean and unit deviation."""
    centered = images - images.mean((1, 2, 3), keepdim=True)
    return centered / ((centered * centered).mean((1, 2, 3), keepdim=True) + 4).sqrt()


def select_student_window(crops: Tensor) -> Tensor:
    """Return the (n, 3, 128, 128) center of (n, 3, 144, 144) crops."""
    margin = (crops.shape[2] - STUDENT_INPUT_SIZE) // 2
    return crops[:, :, margin:-margin, margin:-margin]


class Teacher(nn.Module):
    """The SigLIP 2 image encoder with a linear layer of age logits."""

    def __init__(self, pretrained_path: Path) -> None:
        from transformers import SiglipVisionConfig, SiglipVisionModel

        super().__init__()
        overrides, weights, self.prompts = load_pretrained(pretrained_path)
        config = SiglipVisionConfig(image_size=TEACHER_INPUT_SIZE, **overrides)
        model = SiglipVisionModel(config)
        self.encoder = getattr(model, "vision_model", model)
        key = "embeddings.position_embedding.weight"
        side = math.isqrt(len(weights[key]))
        positions = functional.interpolate(
            weights[key].T.reshape(1, -1, side, side),
            TEACHER_INPUT_SIZE // config.patch_size,
            mode="bicubic",
            antialias=True,
        )
        self.encoder.load_state_dict(weights | {key: positions[0].flatten(1).T})
        self.head = nn.Linear(config.hidden_size, AGE_COUNT)
        nn.init.zeros_(self.head.weight)

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the embeddings (n, d) of images (n, 3, h, w) valued about -1 to 1."""
        images = functional.interpolate(images, TEACHER_INPUT_SIZE, mode="bilinear")
        with torch.autocast("cuda", torch.bfloat16, enabled=images.is_cuda):
            return self.encoder(pixel_values=images).pooler_output.float()

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-probabilities (n, 101) and embeddings (n, d) of crops (n, 3, 144, 144)."""
        embeddings = self.encode_images(0.5 * standardize_images(crops.float()))
        return self.head(embeddings).log_softmax(1), embeddings


def build_convolution(
    in_channels: int, out_channels: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Return a convolution followed by batch normalization."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(out_channels),
    )


class ResidualBlock(nn.Module):
    """An inverted bottleneck. Dense 3 x 3 kernels suit few channels, depthwise ones many."""

    def __init__(self, channels: int, expansion: int, is_depthwise: bool) -> None:
        super().__init__()
        hidden = channels * expansion
        layers = [build_convolution(channels, hidden, 1 if is_depthwise else 3), nn.ReLU(True)]
        if is_depthwise:
            layers += [build_convolution(hidden, hidden, 3, groups=hidden), nn.ReLU(True)]
        projection = build_convolution(hidden, channels, 1)
        nn.init.constant_(projection.get_parameter("1.weight"), 0.2)
        self.branch = nn.Sequential(*layers, projection)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.branch(maps)


class SceLdlHead(nn.Module):
    """SCE-LDL with linear extractors: p_j = softmax_j(b_j + sum_r softplus(f_r(x) + u_jr))."""

    def __init__(self) -> None:
        super().__init__()
        self.extractors = nn.Linear(FEATURE_COUNT, HIDDEN_UNIT_COUNT)
        nn.init.normal_(self.extractors.weight, std=0.004)
        # Units start as rising and falling ramps, evenly spaced in the square root of age.
        positions = torch.arange(AGE_COUNT).sqrt()[:, None]
        ramps = (2 * (positions - torch.linspace(0.5, 9.7, HIDDEN_UNIT_COUNT))).clamp(-1.5, 1.5)
        ramps[:, ::2] *= -1
        self.u = nn.Parameter(ramps)
        self.b = nn.Parameter(-functional.softplus(ramps).sum(1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-probabilities and expected counts of active units, each of shape (n, 101)."""
        activations = self.extractors(features)[:, None] + self.u
        logits = self.b + functional.softplus(activations).sum(2)
        return logits.log_softmax(1), activations.sigmoid().sum(2)


class Student(nn.Module):
    """The distilled network. `forward` is the part that is exported to ONNX."""

    WINDOW = (8, 8, STUDENT_INPUT_SIZE, STUDENT_INPUT_SIZE)  # top, left, size, input size
    # (channels, block count, expansion, is_depthwise), at strides 4, 8, 16 and 32. Channel
    # counts are multiples of 32, which ONNX Runtime's int8 kernels process without padding.
    STAGES = ((32, 2, 2, False), (64, 3, 2, False), (128, 4, 2, False), (256, 4, 4, True))

    def __init__(self) -> None:
        super().__init__()
        channels = self.STAGES[0][0]
        layers: list[nn.Module] = [build_convolution(3, channels, 7, 4), nn.ReLU(True)]
        for index, (width, block_count, expansion, is_depthwise) in enumerate(self.STAGES):
            if index:
                layers.append(build_convolution(channels, width, 3, 2))
            layers += [ResidualBlock(width, expansion, is_depthwise) for _ in range(block_count)]
            channels = width
        self.backbone = nn.Sequential(*layers, build_convolution(channels, 768, 1), nn.ReLU(True))
        self.embedding = nn.Sequential(
            nn.Linear(768, FEATURE_COUNT, bias=False), nn.BatchNorm1d(FEATURE_COUNT)
        )
        self.conditions = nn.Linear(768, len(CONDITIONS))
        self.head = SceLdlHead()

    def forward(self, pixels: Tensor) -> Tensor:
        """Map RGB pixels (n, 128, 128, 3) to 256 features followed by the condition logits."""
        images = standardize_images(pixels.permute(0, 3, 1, 2))
        with torch.autocast("cuda", torch.bfloat16, enabled=images.is_cuda and self.training):
            maps = self.backbone(images)
        pooled = maps.float().mean((2, 3))
        return torch.cat([self.embedding(pooled), self.conditions(pooled)], 1)
