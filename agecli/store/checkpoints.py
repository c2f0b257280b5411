"""Finished fits of an experiment, stored until it ends so that an interruption loses none."""

import contextlib
import shutil
from pathlib import Path

import numpy as np

from agecli.errors import AgecliError
from agecli.evaluation.predictions import FitOutput
from agecli.store.artifact import Artifact
from agecli.store.header import Header
from agecli.store.writer import write_artifact


class FoldCheckpoints:
    """The checkpoints of one experiment, in a hidden directory beside its artifact.

    Attributes
    ----------
    fingerprint : str
        Identifies the data, settings and folds; other experiments' checkpoints are never read.
    """

    def __init__(self, artifact_path: Path, fingerprint: str = "") -> None:
        self._root = artifact_path.with_name(f".{artifact_path.name}.folds")
        self.fingerprint = fingerprint

    def get_path(self, key: str) -> Path:
        """Return the path of the checkpoint `key`, whose directory may not exist yet."""
        return self._root / self.fingerprint / f"{key}.h5"

    def __contains__(self, key: str) -> bool:
        return self.load(key) is not None

    def load(self, key: str) -> list[FitOutput] | None:
        """Return the output of each variant; None if the checkpoint is missing or corrupt."""
        path = self.get_path(key)
        with contextlib.suppress(AgecliError), Artifact(path, "fold") as file:
            return [
                FitOutput(
                    ages=file.read_array(f"{index}/ages"),
                    distributions=file.read_array(f"{index}/distributions"),
                    age_bins=file.read_array(f"{index}/age_bins"),
                    has_distributions=details["has_distributions"],
                    active_fractions=file.read_array(f"{index}/active"),
                    fit_seconds=details["fit_seconds"],
                    best_params=details["best_params"],
                    messages=details["messages"],
                )
                for index, details in enumerate(file.header.metadata["variants"])
            ]
        path.unlink(missing_ok=True)
        return None

    def save(self, key: str, outputs: list[FitOutput]) -> None:
        """Write the output of each variant atomically."""
        arrays: dict[str, np.ndarray] = {}
        details = []
        for index, output in enumerate(outputs):
            arrays |= {
                f"{index}/ages": output.ages,
                f"{index}/distributions": output.distributions,
                f"{index}/age_bins": output.age_bins,
                f"{index}/active": output.active_fractions,
            }
            details.append(
                {
                    "has_distributions": output.has_distributions,
                    "fit_seconds": output.fit_seconds,
                    "best_params": output.best_params,
                    "messages": output.messages,
                }
            )
        header = Header("fold", {}, "", "", metadata={"variants": details})
        self.get_path(key).parent.mkdir(parents=True, exist_ok=True)
        write_artifact(self.get_path(key), header, arrays)

    def discard(self) -> None:
        """Delete all checkpoints of the artifact, including those of abandoned experiments."""
        shutil.rmtree(self._root, ignore_errors=True)
