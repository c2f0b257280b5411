"""Run one training stage on a directory of shards: python -m agecli.training.age STAGE DIRECTORY"""

import argparse
import logging
from pathlib import Path

import torch

from .distillation import distill_student
from .finetuning import finetune_teacher
from .loop import StageSettings

STAGES = {"teacher": finetune_teacher, "student": distill_student}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("stage", choices=STAGES)
parser.add_argument("directory", type=Path, help="contains faces-*.npz and pretrained.pt")
parser.add_argument("--device", default="cuda")
parser.add_argument("--seconds", type=float, required=True, help="duration of the training steps")
parser.add_argument("--batch-size", type=int, required=True)
parser.add_argument("--compile", action="store_true", dest="use_compiler", help="use torch.compile")
arguments = vars(parser.parse_args())
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
torch.backends.cudnn.benchmark = True
STAGES[arguments.pop("stage")](StageSettings(**arguments))
