"""The landmark network's optimizer."""

import torch
from torch import nn


class Optimizer:
    """Muon (Jordan et al., 2024) for inner convolutions, AdamW for the rest."""

    def __init__(self, network: nn.Module, muon_rate: float, adam_rate: float) -> None:
        weights = list(network.parameters())
        self._filters = [w for w in weights if w.ndim == 4 and w.shape[1] > 3]
        self._momenta = [torch.zeros_like(w) for w in self._filters]
        others = [w for w in weights if not any(w is f for f in self._filters)]
        self._adam = torch.optim.AdamW(others, adam_rate, weight_decay=0.0, fused=True)
        self._network, self._muon_rate, self._adam_rate = network, muon_rate, adam_rate

    def step(self, progress: float) -> None:
        """One step; the rates warm up briefly, then fall to 0 as `progress` reaches 1."""
        factor = min(progress / 0.03, (1 - progress) / 0.97)
        self._adam.param_groups[0]["lr"] = self._adam_rate * factor
        self._adam.step()
        with torch.no_grad():
            for weight, momentum in zip(self._filters, self._momenta, strict=True):
                momentum.mul_(0.9).add_(weight.grad)
                update = weight.grad.add(momentum, alpha=0.9).permute(0, 2, 3, 1)
                update = _orthogonalize(update.flatten(1)).reshape(update.shape).permute(0, 3, 1, 2)
                # Steps are a fraction of the filters' own size, whatever pretraining left it at.
                size = weight.norm().item() / min(len(weight), weight[0].numel()) ** 0.5
                weight.add_(update, alpha=-self._muon_rate * factor * size)
        self._network.zero_grad()


def _orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz steps that bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = (matrix / (matrix.norm() + 1e-12)).bfloat16()
    for _ in range(4):
        gram = matrix @ matrix.T
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, step, matrix, beta=3.4445)
    return matrix.float()
