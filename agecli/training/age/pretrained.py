"""The pretrained SigLIP 2 weights, reduced to one small file for transfer to a GPU machine."""

from pathlib import Path

import torch
from torch.nn import functional

REPOSITORY = "google/siglip2-base-patch16-224"
GROUP_SIZE = 64
# For each zero-shot label: (prompts that describe it, prompts that describe its absence).
PROMPTS = {
    "eyes_covered": (
        ["a photo of a face wearing dark sunglasses.", "a photo of a face with a blindfold."],
        [
            "a photo of a face wearing clear eyeglasses.",
            "a photo of a face.",
            "a photo of a face with the eyes visible.",
            "a photo of a face with closed eyes.",
            "a blurry photo of a face.",
            "a photo of a face wearing a hat.",
        ],
    ),
    "not_photograph": (
        ["a line drawing of a face.", "a cartoon of a face.", "a pencil sketch of a face."],
        [
            "a photo of a face.",
            "an old black and white photo of a face.",
            "a blurry photo of a face.",
            "a close-up photo of a real person.",
            "a grainy newspaper photo of a face.",
            "a photo of a child.",
        ],
    ),
    "old_print": (
        [
            "an old black and white photo of a face.",
            "a scanned vintage photograph of a face.",
            "a faded color photo of a face from the 1970s.",
        ],
        [
            "a modern digital photo of a face.",
            "a photo of a face.",
            "a blurry photo of a face.",
            "a close-up photo of a real person.",
            "a photo of a child.",
            "a photo of an old person.",
        ],
    ),
}


def download_pretrained(path: Path) -> None:
    """Write the image encoder, with matrices in int8, and the embeddings of `PROMPTS` to `path`."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(REPOSITORY).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    prompts = {}
    for name, (positive, negative) in PROMPTS.items():
        tokens = tokenizer(
            positive + negative, padding="max_length", max_length=64, return_tensors="pt"
        )
        embeddings = model.text_model(input_ids=tokens["input_ids"]).pooler_output
        prompts[name] = functional.normalize(embeddings) * model.logit_scale.exp()
    weights, scales = {}, {}
    for name, tensor in model.vision_model.state_dict().items():
        name = name.removeprefix("vision_model.")
        if tensor.ndim == 2 and "embedding" not in name:
            groups = tensor.view(len(tensor), -1, GROUP_SIZE)
            scales[name] = (groups.abs().amax(2, keepdim=True) / 127).clamp_min(1e-9).bfloat16()
            weights[name] = (groups / scales[name].float()).round().clamp(-127, 127).char()
        else:
            weights[name] = tensor.clone()
    torch.save({"config": {}, "weights": weights, "scales": scales, "prompts": prompts}, path)


def load_pretrained(path: Path) -> tuple[dict, dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Return the encoder's configuration overrides, its float weights and the prompt embeddings."""
    content = torch.load(path)
    weights = content["weights"]
    for name, scale in content["scales"].items():
        weights[name] = (weights[name] * scale.float()).flatten(1)
    return content["config"], weights, content["prompts"]
