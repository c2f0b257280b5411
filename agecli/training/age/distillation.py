"""Distillation of the teacher into the student, on augmented faces without their labels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .augmentation import augment_crops
from .loop import FaceTensors, StageSettings, iterate_steps, save_atomically
from .networks import CONDITIONS, FEATURE_COUNT, Student, Teacher, select_student_window
from .priors import balance_ages, create_age_memberships
from .zero_shot import load_zero_shot_labels

SOURCE_WEIGHTS = {"utkface": 2.5, "appa-real": 4.0, "aaf": 2.0, "imdb": 0.5}
REPLAY_COUNT = 3  # mean number of times that the student sees each output of the teacher
BUFFER_STEP_COUNT = 1000
SPARSITY = 0.005
INVALID_COLUMNS = slice(CONDITIONS.index("not_photograph"), CONDITIONS.index("not_upright") + 1)


class ReplayBuffer:
    """A ring buffer of equally sized batches of tensors."""

    def __init__(self) -> None:
        self.columns: list[Tensor] = []
        self.row_count = 0

    def append_batch(self, *batch: Tensor) -> None:
        size = len(batch[0])
        if not self.columns:
            self.columns = [t.new_empty(size * BUFFER_STEP_COUNT, *t.shape[1:]) for t in batch]
        start = self.row_count % len(self.columns[0])
        for column, tensor in zip(self.columns, batch, strict=True):
            column[start : start + size] = tensor
        self.row_count += size

    def sample_batch(self, size: int) -> list[Tensor]:
        first = self.columns[0]
        indices = torch.randint(min(self.row_count, len(first)), (size,), device=first.device)
        return [column[indices] for column in self.columns]


class DistillationLoss(nn.Module):
    """The student with a projection onto the teacher's embedding, which only training needs."""

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.student = Student()
        self.projection = nn.Linear(FEATURE_COUNT, embedding_size)

    def forward(
        self, pixels: Tensor, targets: Tensor, embeddings: Tensor, conditions: Tensor
    ) -> Tensor:
        outputs = self.student(pixels.float())
        features, logits = outputs[:, :FEATURE_COUNT], outputs[:, FEATURE_COUNT:]
        log_probabilities, active_counts = self.student.head(features)
        embeddings = embeddings - embeddings.mean(0)
        age_losses = (
            (targets * (SPARSITY * active_counts - log_probabilities)).sum(1)
            + 0.2 * (log_probabilities.exp() - targets).cumsum(1).abs().sum(1)
            + 1.5 * (self.projection(features) - embeddings / embeddings.std()).square().mean(1)
        )
        has_age = conditions[:, INVALID_COLUMNS].amax(1) < 1
        condition_loss = functional.binary_cross_entropy_with_logits(logits, conditions)
        return (age_losses * has_age).mean() + 4 * condition_loss


def distill_student(settings: StageSettings) -> None:
    """Train from `teacher.pt`, and write `student.pt` at every checkpoint."""
    faces = FaceTensors(settings)
    labels, zeros = load_zero_shot_labels(faces, settings), torch.zeros_like(faces.age_low)
    real_conditions = torch.stack([labels.get(name, zeros) for name in CONDITIONS], 1)
    teacher = Teacher(settings.directory / "pretrained.pt").to(settings.device)
    teacher.eval().requires_grad_(False)
    teacher.load_state_dict(torch.load(settings.directory / "teacher.pt", settings.device))
    if faces.crops.is_cuda:
        teacher.encoder.bfloat16()
    ages = faces.map_crops(lambda crops: teacher(crops)[0].exp() @ faces.age_bins)
    weights = faces.map_sources(SOURCE_WEIGHTS, 1.0) * faces.is_training
    weights = balance_ages(weights, create_age_memberships(ages, ages))

    criterion = DistillationLoss(teacher.head.in_features).to(settings.device)
    student = criterion.student.to(memory_format=torch.channels_last)
    kernels = [p for p in student.backbone.parameters() if p.ndim == 4 and p.shape[1] > 3]
    head = list(student.head.parameters())
    others = [p for p in criterion.parameters() if p not in {*kernels, *head}]
    # Muon accepts only matrices, so it updates two-dimensional views of the kernels.
    matrices = [kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in kernels]
    optimizers = [
        torch.optim.Muon(matrices, 3e-3, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        # Each of the head's logits sums 150 units, so a larger rate makes them oscillate.
        torch.optim.AdamW(
            [{"params": others, "lr": 2e-3}, {"params": head, "lr": 4e-4}],
            betas=(0.9, 0.98),
            weight_decay=0.0,
        ),
    ]
    if settings.use_compiler:
        for module in (criterion, *teacher.encoder.encoder.layers):
            module.compile(dynamic=False)

    def predict_log_probabilities(crops: Tensor) -> Tensor:
        outputs = student(select_student_window(crops).permute(0, 2, 3, 1).float())
        return student.head(outputs[:, :FEATURE_COUNT])[0]

    def save_student() -> None:
        student.eval()
        faces.log_validation(predict_log_probabilities)
        student.train()
        state = {k: v.half() if v.ndim == 4 else v for k, v in student.state_dict().items()}
        save_atomically(state, settings.directory / "student.pt")

    buffer, fresh_count = ReplayBuffer(), max(settings.batch_size // REPLAY_COUNT, 2)
    mixed_count = fresh_count // 6
    for _ in iterate_steps(settings, "student", criterion, optimizers, save_student):
        indices = torch.multinomial(weights, fresh_count, replacement=True)
        crops, conditions = faces.crops[indices], real_conditions[indices]
        if mixed_count:  # mixup of aligned faces gives the teacher new identities to label
            ratios = torch.rand(mixed_count, 1, device=settings.device) / 2
            first, last = crops[:mixed_count].float(), crops[-mixed_count:].float()
            crops[:mixed_count] = first.lerp(last, ratios[:, :, None, None]).round().byte()
            conditions[:mixed_count].lerp_(conditions[-mixed_count:], ratios)
        crops, applied = augment_crops(crops, with_invalid=True)
        with torch.no_grad():
            log_targets, embeddings = teacher(crops)
        windows = select_student_window(crops).permute(0, 2, 3, 1)
        buffer.append_batch(windows, log_targets.exp(), embeddings, applied.maximum(conditions))

        pixels, *targets = buffer.sample_batch(settings.batch_size)
        pixels[::2] = pixels[::2].flip(2)
        criterion(pixels, *targets).backward()
        nn.utils.clip_grad_norm_(criterion.parameters(), 5.0)
        for matrix, kernel in zip(matrices, kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.permute(0, 2, 3, 1).reshape(matrix.shape)
        for optimizer in optimizers:
            optimizer.step()
        criterion.zero_grad()
