import json

import click
import h5py
import pytest
from helpers import import_rows, invoke_cli, make_age_features, read_config
from hypothesis import given
from hypothesis import strategies as st

from agecli.cli import options
from agecli.config import PRESETS, StoredSettings, resolve_config

CHOICES = {
    "extractor": ["bif", "cnn"],
    "pool": ["std", "max"],
    "reduce": ["mfa", "pca"],
    "root": [True, False],
    "normalize": ["zscore", "center"],
    "noise": [0.4, 1.5, "auto"],
    "rate": ["auto", 1e-5],
    "seed": [0, 3],
    "folds": [3, "subject", "column:my fold"],
    "split": ["", "test"],
    "random_folds": [True, False],
}
SETTINGS = st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in CHOICES.items()})


@click.command()
@click.option("--seed", type=int)
@options.config_options()
def parse_arguments(**params):
    return params


@given(SETTINGS, st.sampled_from([None, *PRESETS]), SETTINGS)
def test_arguments_reproduce_a_configuration_whatever_is_stored(explicit, preset, stored):
    expected = resolve_config(explicit, preset)
    params = parse_arguments.main(options.config_to_arguments(expected), standalone_mode=False)
    stored_settings = StoredSettings(stored, dict.fromkeys(stored, "model.h5"))
    actual = resolve_config(params, params["preset"], stored_settings).to_settings()
    if expected.extractor != "bif":
        actual["pool"] = expected.pool  # only BIF uses it
    assert actual == expected.to_settings()


def get_recipe_line(command):
    return next(line for line in invoke_cli(command).err.splitlines() if line.startswith("Recipe:"))


def test_recipe_lists_non_default_settings_with_their_origins(empty_directory):
    import_rows(*make_age_features(60))
    assert "from" not in get_recipe_line("train")
    invoke_cli("train --epochs 3 --random-folds --folds 2")
    recipe = get_recipe_line("evaluate --no-root")
    assert "--epochs 3 --folds 2 (from model.h5)" in recipe and "random" not in recipe
    assert "--no-root (from the command line)" in recipe
    assert "--answer mode --folds 10 --random-folds (from --preset" in get_recipe_line(
        "train --preset paper-morph"
    )
    assert "from" not in get_recipe_line("train --preset default")


@pytest.mark.parametrize("command", ["train --epochs 1 --reduce mfa", "reduce --reduce mfa"])
def test_explicit_default_survives_a_change_of_extractor(pipeline_copy, command):
    invoke_cli(command)
    invoke_cli("train --epochs 1 --features cnn")
    config = read_config("artifacts/model.h5")
    assert (config["reduce"], config["normalize"]) == ("mfa", "center")


@pytest.mark.parametrize("overrides", [{"method": "sklearn.svm:SVR"}, {"epochs": -1}])
def test_invalid_stored_setting_names_its_file(empty_directory, overrides):
    import_rows(*make_age_features(60))
    invoke_cli("train --epochs 1")
    with h5py.File("artifacts/model.h5", "r+") as file:
        file.attrs["details"] = json.dumps({"overrides": overrides})
    assert f"model.h5: {next(iter(overrides))} must be" in invoke_cli("evaluate", status=1).err
