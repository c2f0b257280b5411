"""Build the bundled files. docs/training.md describes the data and the steps."""

import argparse
import logging
from pathlib import Path

import torch

from agecli import bundled
from agecli.faces.detectors import load_detector, resolve_detector
from agecli.faces.yunet import YuNet
from agecli.training import landmark_network, synthetic_face_model
from agecli.training.age import bundling, corpus, distillation, finetuning, pretrained
from agecli.training.age.loop import StageSettings
from agecli.training.age.networks import Student
from agecli.training.age.shards import read_shards
from agecli.training.datasets import load_samples

logger = logging.getLogger(__name__)
PARTS = ("points", "portraits", "age")


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser("python -m agecli.training", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="contains utkface, appa-real, aaf and fgnet")
    add("parts", nargs="*", choices=PARTS, help="default: all")
    add("--manifests", type=Path, help="default: DATA/../training/manifests")
    add("--images", type=Path, help="a directory per manifest; default: DATA/../training/images")
    add("--work-directory", type=Path, default=Path("artifacts/training"), help="for checkpoints")
    add("--output-directory", type=Path, default=bundled.DIRECTORY)
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--teacher-seconds", type=float, default=180)
    add("--student-seconds", type=float, default=1200)
    add("--batch-size", type=int, default=1536, help="the student's; the teacher's is a quarter")
    add("--compile", action="store_true", help="use torch.compile")
    return parser.parse_args(arguments)


def build_age_model(options: argparse.Namespace) -> None:
    """Run the steps whose outputs are not in the work directory yet, and bundle the network."""
    directory, training_data = options.work_directory, options.data.parent / "training"
    directory.mkdir(parents=True, exist_ok=True)
    if not (marker := directory / "shards-complete").exists():
        manifest_directory = options.manifests or training_data / "manifests"
        image_directory = options.images or training_data / "images"
        images = list(corpus.iter_manifest_images(manifest_directory, image_directory))
        images += corpus.iter_base_images(options.data)
        images += corpus.iter_synthetic_images(directory / "synthetic", len(images) // 400)
        corpus.write_shards(
            images, load_detector(resolve_detector("yunet", logger.info)), directory
        )
        marker.touch()
    bundling.bundle_network(
        train_student(options), read_shards(directory), options.output_directory
    )


def train_student(options: argparse.Namespace) -> Student:
    """Download and fine-tune the teacher, and return the network distilled from it."""
    directory, batch_size = options.work_directory, options.batch_size

    def create_settings(seconds: float, batch_size: int) -> StageSettings:
        return StageSettings(directory, options.device, seconds, batch_size, options.compile)

    # A student without a checkpoint was trained on another machine.
    if not (directory / "student.pt").exists() or (directory / "student-checkpoint.pt").exists():
        if not (directory / "pretrained.pt").exists():
            pretrained.download_pretrained(directory / "pretrained.pt")
        if not (directory / "teacher.pt").exists():
            finetuning.finetune_teacher(create_settings(options.teacher_seconds, batch_size // 4))
        distillation.distill_student(create_settings(options.student_seconds, batch_size))
    student = Student()
    student.load_state_dict(torch.load(directory / "student.pt", "cpu"))
    return student


def main(arguments: list[str] | None = None) -> None:
    """Build the requested parts."""
    options = parse_arguments(arguments)
    parts = options.parts or PARTS
    options.output_directory.mkdir(parents=True, exist_ok=True)
    builders = {
        "points": (bundled.LANDMARK_NETWORK, landmark_network.build_landmark_network),
        "portraits": (bundled.SYNTHETIC_FACE_MODEL, synthetic_face_model.build_face_model),
    }
    if requested := [builders[part] for part in builders if part in parts]:
        samples = load_samples(options.data, YuNet(resolve_detector("yunet", logger.info).weights))
        for path, build_content in requested:
            (options.output_directory / path.name).write_bytes(build_content(samples))
    if "age" in parts:
        build_age_model(options)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    main()
