"""What both training stages share: faces on the device, sampling, schedule and validation."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .networks import AGE_COUNT
from .shards import decode_crops, read_shards

logger = logging.getLogger(__name__)
CHECKPOINT_COUNT = 6
WARMUP_FRACTION = 0.04


@dataclass
class StageSettings:
    """`directory` holds the shards, the pretrained weights and all outputs."""

    directory: Path
    device: str
    seconds: float
    batch_size: int
    use_compiler: bool = False


class FaceTensors:
    """The training and calibration faces of a directory's shards, on the device."""

    def __init__(self, settings: StageSettings) -> None:
        records = [record for record in read_shards(settings.directory) if record.split != "report"]
        device = settings.device
        self.crops = torch.from_numpy(decode_crops(records)).to(device).permute(0, 3, 1, 2)
        bounds = torch.tensor([(r.age_low, r.age_high) for r in records], device=device)
        self.age_low, self.age_high = bounds.clamp(0, AGE_COUNT - 1).T
        self.sources = np.array([record.source for record in records])
        self.is_training = torch.tensor([r.split == "train" for r in records], device=device)
        self.is_single = torch.tensor([r.face_count == 1 for r in records], device=device)
        self.age_bins = torch.arange(AGE_COUNT, dtype=torch.float32, device=device)
        logger.info("loaded %d faces", len(records))

    def map_sources(self, values: dict[str, float], default: float) -> Tensor:
        """Return for each face the entry of `values` for its source, of shape (n,)."""
        mapped = [values.get(source, default) for source in self.sources.tolist()]
        return torch.tensor(mapped, dtype=torch.float32, device=self.crops.device)

    @torch.no_grad()
    def map_crops(
        self, function: Callable[[Tensor], Tensor], indices: Tensor | slice = slice(None)
    ) -> Tensor:
        """Apply `function` to the crops at `indices`, in batches and without compilation."""
        with torch.compiler.set_stance("force_eager"):
            return torch.cat([function(batch) for batch in self.crops[indices].split(512)])

    def log_validation(self, predict_log_probabilities: Callable[[Tensor], Tensor]) -> None:
        """Log the MAE and bias of the median on each source's calibration faces."""
        indices = (~self.is_training).nonzero()[:, 0]
        log_probabilities = self.map_crops(predict_log_probabilities, indices)
        medians = (log_probabilities.exp().cumsum(1) < 0.5).sum(1)
        errors = (medians - self.age_low[indices]).cpu().numpy()
        sources = self.sources[indices.cpu().numpy()]
        by_source = {source: errors[sources == source] for source in np.unique(sources)}
        cells = [f"{name} {abs(e).mean():.2f} ({e.mean():+.1f})" for name, e in by_source.items()]
        logger.info("validation MAE (bias): %s", ", ".join(cells))


def iterate_steps(
    settings: StageSettings,
    name: str,
    network: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    on_checkpoint: Callable[[], None],
) -> Iterator[float]:
    """Yield the completed fraction of `settings.seconds` before each training step.

    Sets the learning rates, writes `NAME-checkpoint.pt` periodically, and resumes from it.
    """
    path = settings.directory / f"{name}-checkpoint.pt"
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    peak_rates = [group["lr"] for group in groups]
    progress, step_count = 0.0, 0
    if path.exists():
        checkpoint = torch.load(path, map_location=settings.device)
        network.load_state_dict(checkpoint["network"])
        for optimizer, state in zip(optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        progress, step_count = checkpoint["progress"], checkpoint["step_count"]
        logger.info("%s: resuming at %.0f%%", name, 100 * progress)
    first_step = step_count
    while progress < 1:
        factor = min(0.01 + progress / WARMUP_FRACTION, 1, (1 - progress) / 0.8)
        for group, rate in zip(groups, peak_rates, strict=True):
            group["lr"] = rate * factor
        start, period = time.monotonic(), int(progress * CHECKPOINT_COUNT)
        yield progress
        step_count += 1
        if step_count > first_step + 1:  # the first step includes compilation
            progress = min(progress + (time.monotonic() - start) / settings.seconds, 1)
        if int(progress * CHECKPOINT_COUNT) > period:
            sample_count = step_count * settings.batch_size
            logger.info("%s: %.0f%%, %d samples", name, 100 * progress, sample_count)
            checkpoint = {
                "network": network.state_dict(),
                "optimizers": [optimizer.state_dict() for optimizer in optimizers],
                "progress": progress,
                "step_count": step_count,
            }
            save_atomically(checkpoint, path)
            on_checkpoint()


def save_atomically(content: object, path: Path) -> None:
    """Serialize `content` so that an interruption leaves the previous file intact."""
    temporary_path = path.with_suffix(".tmp")
    torch.save(content, temporary_path)
    temporary_path.replace(path)
