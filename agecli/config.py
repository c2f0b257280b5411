"""Every setting, declared once with its stage, default and allowed values; and the presets.

A `Settings` dictionary is keyed by public names, which files, fingerprints and the estimators use.
They are written out below, so that renaming a field cannot change the file format.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from agecli import limits
from agecli.constraints import Choices, Constraint, Interval
from agecli.registry import EXTRACTORS, METHODS

type Settings = dict[str, Any]

DETECTORS = ("yunet", "cascade")
FORMS = ("linear", "quadratic", "sigmoid")  # a model stores the index, so the order is fixed
BOOLEAN = Choices((True, False))
FOLD_COLUMN_PREFIX = "column:"
OPTION_ORIGIN = "the command line"
# General label distributions have no ages for MFA, and differ widely in their best noise.
DISTRIBUTION_DEFAULTS: Settings = {"reduce": "none", "noise": "auto"}


@dataclass(frozen=True)
class Setting:
    """A setting's public name, the stage that it belongs to, its default and its allowed values."""

    name: str
    stage: str
    default: Any
    constraint: Constraint | None


def _declare(name: str, stage: str, default: Any, constraint: Constraint | None = None) -> Any:
    return field(default=default, metadata={"setting": Setting(name, stage, default, constraint)})


def _integers(low: int, high: float = float("inf"), keyword: str | None = None) -> Interval:
    return Interval(low, high, is_integer=True, keyword=keyword)


@dataclass(frozen=True)
class PipelineConfig:
    """The settings of all stages; `docs/commands.md` explains each. "auto" depends on the data.

    Attributes
    ----------
    origins : mapping of str to str
        Where each explicitly chosen setting came from, by public name.
    has_distributions : bool
        Whether the targets are general label distributions, which have defaults of their own.
    """

    detector: str | None = _declare("detector", "faces", None)
    extractor: str = _declare("extractor", "features", "bif")
    pool: str = _declare("pool", "features", "std", Choices(("std", "max")))
    reduce: str = _declare("reduce", "reduced", "mfa", Choices(("mfa", "pca", "none")))
    dims: int = _declare("dims", "reduced", 200, _integers(1, limits.MAX_DIMS))
    sqrt_transform: bool = _declare("root", "reduced", True, BOOLEAN)
    k1: int = _declare("k1", "reduced", 5, _integers(1, 200))
    k2: int = _declare("k2", "reduced", 20, _integers(1, 200))
    gap: float = _declare("gap", "reduced", 10.0, Interval(0, limits.MAX_AGE))
    ridge: float = _declare("ridge", "reduced", 0.5, Interval(0, 1e6))
    graph_rows: int = _declare("graph_rows", "reduced", 20_000, _integers(100))
    seed: int = _declare("seed", "reduced", 0, _integers(0, 2**32 - 1))
    normalize: str = _declare("normalize", "normalized", "zscore", Choices(("zscore", "center")))
    method: str = _declare("method", "model", "sce-ldl")
    sparsity: float = _declare("sparsity", "model", 0.005, Interval(0, 1000))
    hidden: int = _declare("hidden", "model", 150, _integers(1, limits.MAX_HIDDEN))
    form: str = _declare("form", "model", "linear", Choices(FORMS))
    optimizer: str = _declare("optimizer", "model", "adam", Choices(("adam", "sgd")))
    learning_rate: float | str = _declare(
        "rate", "model", "auto", Interval(0, 1e9, excludes_low=True, keyword="auto")
    )
    epochs: int = _declare("epochs", "model", 30, _integers(1, limits.MAX_EPOCHS))
    batch_size: int | str = _declare("batch_size", "model", "auto", _integers(1, 8192, "auto"))
    noise: float | str = _declare("noise", "model", 0.4, Interval(0, 100, keyword="auto"))
    sigma: float | str = _declare("sigma", "model", "auto", Interval(0.01, 100, keyword="auto"))
    point_estimate: str = _declare("answer", "model", "median", Choices(("median", "mean", "mode")))
    folds: int | str | None = _declare(
        "folds",
        "protocol",
        None,
        Interval(
            2, limits.MAX_FOLDS, is_integer=True, keyword="subject", prefix=FOLD_COLUMN_PREFIX
        ),
    )
    split: str | None = _declare("split", "protocol", None)
    random_folds: bool = _declare("random_folds", "protocol", False, BOOLEAN)
    origins: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    has_distributions: bool = False

    @property
    def fold_column(self) -> str | None:
        """The label column of `--folds column:NAME`, if that is the protocol."""
        if isinstance(self.folds, str) and self.folds.startswith(FOLD_COLUMN_PREFIX):
            return self.folds.removeprefix(FOLD_COLUMN_PREFIX)
        return None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build a configuration from public names; keys that name no setting are ignored."""
        return cls(**{_FIELD_NAMES[key]: settings[key] for key in settings if key in SETTINGS})

    def to_settings(self) -> Settings:
        """Return every setting under its public name."""
        return {name: getattr(self, field_name) for name, field_name in _FIELD_NAMES.items()}

    def get_stage_settings(self, *stages: str) -> Settings:
        """Return the settings that belong to `stages`, under their public names."""
        return {k: v for k, v in self.to_settings().items() if SETTINGS[k].stage in stages}

    def get_non_default_settings(self) -> Settings:
        """Return the settings that differ from their defaults for this extractor and data."""
        defaults = get_defaults(self.extractor, self.has_distributions)
        return {k: v for k, v in self.to_settings().items() if v != defaults[k]}

    def describe(self) -> str:
        """Return a one-line summary of the pipeline."""
        features = EXTRACTORS.load(self.extractor).describe(self)
        reduction = "no reduction" if self.reduce == "none" else f"{self.reduce} to {self.dims}"
        method = self.method
        if not is_import_path(method):
            method += METHODS.load(method).describe(self)
        return f"{features} -> {reduction} -> {self.normalize} -> {method}, seed {self.seed}"


_DECLARED = {
    item.name: item.metadata["setting"] for item in fields(PipelineConfig) if item.metadata
}
SETTINGS: dict[str, Setting] = {setting.name: setting for setting in _DECLARED.values()}
_FIELD_NAMES = {setting.name: field_name for field_name, setting in _DECLARED.items()}


@dataclass
class StoredSettings:
    """A work directory's explicit choices, and the name of the file that each came from."""

    values: Settings = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    has_distributions: bool = False


def is_import_path(method_name: str) -> bool:
    """Return whether `method_name` has the form `module:Class` rather than a registered name."""
    return ":" in method_name


def is_precomputed(settings: Mapping[str, Any]) -> bool:
    """Return whether the features of `settings` come from a file rather than from images."""
    return "extractor" in settings and not EXTRACTORS.load(settings["extractor"]).reads_images


def get_defaults(extractor: str | None, has_distributions: bool = False) -> Settings:
    """Return the default settings, with those that `extractor` and the type of targets replace."""
    defaults = PipelineConfig().to_settings()
    if extractor:
        defaults.update(EXTRACTORS.load(extractor).default_settings)
    return defaults | DISTRIBUTION_DEFAULTS if has_distributions else defaults


_PAPER = PipelineConfig(
    sqrt_transform=False,
    gap=0.0,
    optimizer="sgd",
    learning_rate=0.1,
    noise=0.0,
    sigma=1.0,
    point_estimate="mode",
).get_stage_settings("features", "reduced", "normalized", "model")
del _PAPER["seed"]
PRESETS: dict[str, Settings] = {
    "default": {},
    "paper-morph": _PAPER | {"folds": 10, "split": None, "random_folds": True},
    "paper-chalearn": _PAPER
    | {"reduce": "none", "folds": None, "split": "", "random_folds": False},
}


def resolve_config(
    options: Settings, preset: str | None = None, stored: StoredSettings | None = None
) -> PipelineConfig:
    """Take each setting from `options`, else `preset`, else `stored`, else the default.

    Parameters
    ----------
    options : dict
        Settings by public name. None means that the option was not given.
    preset : str, optional
        A key of `PRESETS`. "default" discards the stored settings of the learned stages.
    stored : StoredSettings, optional

    Returns
    -------
    PipelineConfig
    """
    stored = stored or StoredSettings()
    options = {k: v for k, v in options.items() if k in SETTINGS and v is not None}
    discarded_stages = set()
    if any(SETTINGS[name].stage == "protocol" for name in options):
        discarded_stages = {"protocol"}  # a protocol is requested as a whole
    if preset == "default":
        discarded_stages = {"reduced", "normalized", "model", "protocol"}
    # Random folds bias a score optimistically, so every command must request them itself.
    inherited = {
        name: value
        for name, value in stored.values.items()
        if SETTINGS[name].stage not in discarded_stages and name != "random_folds"
    }
    preset_settings = dict(PRESETS[preset]) if preset else {}
    if is_precomputed(inherited):  # there are no faces to extract other features from
        preset_settings.pop("extractor", None)
    settings = inherited | preset_settings | options
    if "folds" in options:
        settings.pop("split", None)
    if "split" in options:
        settings.pop("folds", None)
    if "split" in options or isinstance(options.get("folds"), str):
        settings.pop("random_folds", None)
    origins = stored.origins | dict.fromkeys(preset_settings, f"--preset {preset}")
    origins |= dict.fromkeys(options, OPTION_ORIGIN)
    has_distributions = stored.has_distributions and is_precomputed(settings)
    defaults = get_defaults(settings.get("extractor"), has_distributions)
    return replace(
        PipelineConfig.from_settings(defaults | settings),
        origins={name: origins[name] for name in settings},
        has_distributions=has_distributions,
    )
