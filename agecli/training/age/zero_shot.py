"""Labels of the training faces from SigLIP 2's text embeddings, before any fine-tuning."""

import logging

import torch
from torch import Tensor
from torch.nn import functional

from .loop import FaceTensors, StageSettings, save_atomically
from .networks import Teacher
from .pretrained import PROMPTS
from .shards import SYNTHETIC_SOURCE

logger = logging.getLogger(__name__)


def load_zero_shot_labels(faces: FaceTensors, settings: StageSettings) -> dict[str, Tensor]:
    """Return each face's probability (n,) of each key of `PROMPTS`, cached in `zero-shot.pt`."""
    path = settings.directory / "zero-shot.pt"
    if not path.exists():
        teacher = Teacher(settings.directory / "pretrained.pt").to(settings.device).eval()
        embeddings = faces.map_crops(lambda crops: teacher.encode_images(crops / 127.5 - 1))
        embeddings = functional.normalize(embeddings)
        is_real = faces.map_sources({SYNTHETIC_SOURCE: 0.0}, 1.0)
        labels = {}
        for name, prompts in teacher.prompts.items():
            logits = embeddings @ prompts.to(settings.device).T
            count = len(PROMPTS[name][0])
            margin = logits[:, :count].amax(1) - logits[:, count:].amax(1)
            labels[name] = is_real * (2 * margin - 2).sigmoid().clamp_max(0.99)
            logger.info("%s: %d faces", name, (labels[name] > 0.5).sum())
        save_atomically(labels, path)
    return torch.load(path, settings.device)
