"""The options of an experiment that are not settings of the pipeline."""

from dataclasses import dataclass, field
from pathlib import Path

from agecli.evaluation.results import ScoringOptions
from agecli.store.work_directory import WorkDirectory

NAMED_RUNS_DIRECTORY = "runs"


@dataclass
class ExperimentOptions:
    """What to run, score and write. None of it is stored for later commands.

    Attributes
    ----------
    experiment_type : {"evaluation", "compare", "sweep"}
    scoring : ScoringOptions
    repeat_count : int
        Repeat `r` adds `r` to the fold seed and to the method's seed.
    fold_seed : int or None
        Defaults to the method's seed.
    test_directory : Path or None
        Another work directory, whose rows are scored instead of folds.
    run_name : str or None
    shows_thumbnails : bool
    variant_names : list of str
        The order of the table's rows, if some are not fitted: "bundled" and `prediction_tables`.
    prediction_tables : dict of str to str
        The path of each other system's predictions, by name.
    prediction_column : str or None
    command : list of str
        The arguments that repeat the experiment in any work directory with the same data.
    """

    experiment_type: str
    scoring: ScoringOptions = field(default_factory=ScoringOptions)
    repeat_count: int = 1
    fold_seed: int | None = None
    test_directory: Path | None = None
    run_name: str | None = None
    shows_thumbnails: bool = False
    variant_names: list[str] = field(default_factory=list)
    prediction_tables: dict[str, str] = field(default_factory=dict)
    prediction_column: str | None = None
    command: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The header of the column of variant names."""
        return "Setting" if self.experiment_type == "sweep" else "Method"

    def get_artifact_path(self, work_directory: WorkDirectory) -> Path:
        """Return the path of the experiment's HDF5 file."""
        return WorkDirectory(work_directory.root / self._get_run_path()).get_path(
            self.experiment_type
        )

    def get_relative_path(self, file_name: str) -> str:
        """Return the path of an output file, relative to the work directory."""
        subdirectory = "" if self.experiment_type == "evaluation" else self.experiment_type
        return str(self._get_run_path() / subdirectory / file_name)

    def _get_run_path(self) -> Path:
        return Path(NAMED_RUNS_DIRECTORY, self.run_name) if self.run_name else Path()
