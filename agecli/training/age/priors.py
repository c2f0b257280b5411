"""The age distribution of the training faces: sampling weights, and offsets that equalize it."""

import torch
from torch import Tensor
from torch.nn import functional

from .networks import AGE_COUNT


def create_age_memberships(age_low: Tensor, age_high: Tensor) -> Tensor:
    """Return distributions (n, 101), each uniform from `age_low` to `age_high` (n,)."""
    bins = torch.arange(AGE_COUNT, device=age_low.device)
    is_inside = (bins >= age_low.round()[:, None]) & (bins <= age_high.round()[:, None])
    return functional.normalize(is_inside.float(), p=1)


def balance_ages(weights: Tensor, memberships: Tensor) -> Tensor:
    """Return sampling weights (n,) that favor rare ages, and ages 6 to 19 most."""
    bins = torch.arange(AGE_COUNT, device=weights.device)
    factors = _estimate_density(weights, memberships).clamp_min(0.06) ** -0.4
    factors *= 1 + 0.6 * (-((bins - 13) / 6).square()).exp()
    return weights * (memberships @ factors)


def compute_prior_offsets(weights: Tensor, memberships: Tensor, groups: Tensor) -> Tensor:
    """Return logit offsets (groups, 101): each group's log prior of ages minus that of group 0.

    A network that is trained with its faces' offsets added to its logits, and used without them,
    has group 0's prior for every face, so it cannot infer an age from the group (logit
    adjustment; Menon et al., ICLR 2021).
    """
    densities = [
        _estimate_density(weights * (groups == group), memberships)
        for group in range(int(groups.max()) + 1)
    ]
    log_priors = (torch.stack(densities) + 0.01).log()
    return log_priors - log_priors[0]


def compute_minor_offsets() -> Tensor:
    """Return logit offsets (101,) that multiply the prior odds of ages under 18 by e, smoothly.

    Teenagers look older than their real ages. docs/training.md has the rule for this factor.
    """
    return ((18 - torch.arange(AGE_COUNT)) / 2).sigmoid()


def _estimate_density(weights: Tensor, memberships: Tensor) -> Tensor:
    """Return the smoothed histogram (101,) of ages, with a maximum of 1."""
    bins = torch.arange(AGE_COUNT, device=weights.device)
    kernel = (-((bins[:, None] - bins) / 3).square()).softmax(1)
    return functional.normalize(kernel @ (weights @ memberships), p=torch.inf, dim=0)
