"""Fine-tuning of the teacher on labeled faces."""

import torch
from torch import Tensor, nn

from .augmentation import augment_crops
from .loop import FaceTensors, StageSettings, iterate_steps, save_atomically
from .networks import Teacher
from .priors import balance_ages, compute_prior_offsets, create_age_memberships
from .shards import SYNTHETIC_SOURCE
from .zero_shot import load_zero_shot_labels

SOURCE_WEIGHTS = {"utkface": 2.2, "appa-real": 3.5, "aaf": 1.5, "imdb": 0.4, "fairface": 0.35}
SOURCE_WEIGHTS[SYNTHETIC_SOURCE] = 0.0
# The assumed fraction of labels that belong to another person or date.
OUTLIER_RATES = {"wiki": 0.1, "imdb": 0.4, "fairface": 0.02}
CELEBRITY_SOURCES = ("wiki", "imdb")
LEARNING_RATE = 1.2e-4
LAYER_DECAY = 0.82


def finetune_teacher(settings: StageSettings) -> None:
    """Train from `pretrained.pt`, and write `teacher.pt`."""
    faces = FaceTensors(settings)
    teacher = Teacher(settings.directory / "pretrained.pt").to(settings.device)
    encoder, layers = teacher.encoder, teacher.encoder.encoder.layers
    modules = [encoder.head, encoder.post_layernorm, *reversed(layers), encoder.embeddings]
    parameter_groups = [
        {"params": list(module.parameters()), "lr": LEARNING_RATE * LAYER_DECAY ** max(i - 1, 0)}
        for i, module in enumerate(modules)
    ]
    parameter_groups.append({"params": list(teacher.head.parameters()), "lr": 1e-3})
    optimizer = torch.optim.AdamW(
        parameter_groups, betas=(0.9, 0.98), weight_decay=0.05, fused=True
    )
    if settings.use_compiler:
        for layer in layers:
            layer.compile(dynamic=False)

    outlier_rates = faces.map_sources(OUTLIER_RATES, 0.002)
    is_usable = faces.is_training & (faces.is_single | (outlier_rates < 0.05))
    memberships = create_age_memberships(faces.age_low, faces.age_high)
    weights = balance_ages(faces.map_sources(SOURCE_WEIGHTS, 1.0) * is_usable, memberships)
    # Old prints and celebrities are nearly all adults here, which must not count as evidence.
    is_old_print = load_zero_shot_labels(faces, settings)["old_print"] > 0.5
    groups = is_old_print + faces.map_sources(dict.fromkeys(CELEBRITY_SOURCES, 2), 0).long()
    prior_offsets = compute_prior_offsets(weights, memberships, groups)[groups]

    def validate_teacher() -> None:
        faces.log_validation(lambda crops: teacher(crops)[0])

    for progress in iterate_steps(settings, "teacher", teacher, [optimizer], validate_teacher):
        indices = torch.multinomial(weights, settings.batch_size, replacement=True)
        log_probabilities, _ = teacher(augment_crops(faces.crops[indices], with_invalid=False)[0])
        loss = compute_label_loss(
            (log_probabilities + prior_offsets[indices]).log_softmax(1),
            faces.age_low[indices],
            faces.age_high[indices],
            outlier_rates[indices] * min(progress / 0.1, 1),
        )
        loss.backward()
        nn.utils.clip_grad_norm_(teacher.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    save_atomically(teacher.state_dict(), settings.directory / "teacher.pt")


def compute_label_loss(
    log_probabilities: Tensor, age_low: Tensor, age_high: Tensor, outlier_rates: Tensor
) -> Tensor:
    """Return the mean loss, each label weighted by the posterior probability that it is correct.

    `log_probabilities` has shape (n, 101), the others (n,). An exact age has a Gaussian target and
    an absolute error term; an age group has the likelihood of its range.
    """
    bins = torch.arange(log_probabilities.shape[1], device=age_low.device).float()
    distances = (age_low[:, None] - bins).clamp_min(0) + (bins - age_high[:, None]).clamp_min(0)
    log_kernel = -0.5 * (distances / (0.6 + age_low[:, None] / 25)).square()
    log_likelihood = (log_probabilities + log_kernel).logsumexp(1)
    exact_loss = -(log_kernel.softmax(1) * log_probabilities).sum(1)
    exact_loss = exact_loss + 0.1 * (log_probabilities.exp() @ bins - age_low).abs()
    inlier = (1 - outlier_rates) * log_likelihood.detach().exp() + 1e-12
    outlier = outlier_rates * log_kernel.exp().mean(1)
    losses = torch.where(age_low == age_high, exact_loss, -log_likelihood)
    return (losses * inlier / (inlier + outlier)).mean()
