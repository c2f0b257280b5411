import os
from pathlib import Path

import pytest

from agecli.reporting.provenance import format_commands, strip_directories
from agecli.reporting.tables import Table, format_csv


def test_user_text_stays_text():
    assert format_csv([["=cmd()", "-x", " @a", -1.5, "a,b"]]) == "'=cmd(),'-x,' @a,-1.5,\"a,b\"\n"
    table = Table(["a"], [[r"\input{x}_100%|<b>"]])
    assert r"\textbackslash{}input\{x\}\_100\%" in table.to_latex()
    assert r"\|\<b\>" in table.to_markdown()


def test_latex_has_minus_signs_only_before_numbers():
    latex = Table(["Method", "Δ"], [["ResNet-50", "-0.25 (-0.40 to +0.10)"]]).to_latex()
    assert r"ResNet-50 & $-$0.25 ($-$0.40 to +0.10) \\" in latex


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a b/y.csv, row 3 (/data/x/1.jpg): no image", "y.csv, row 3 (1.jpg): no image"),
        (r"row 3 (C:\Users\a\1.jpg)", "row 3 (1.jpg)"),
        ("train/12/1.jpg: 1 / 2 / 3", "train/12/1.jpg: 1 / 2 / 3"),
    ],
)
def test_absolute_directories_are_stripped(text, expected):
    assert strip_directories(text) == expected


def test_commands_get_relative_paths(empty_directory):
    sibling, distant = empty_directory.parent / "data", Path(os.sep, "private", "user", "images")
    commands = [
        ["align", str(sibling), str(distant), "--pattern", "/(?P<age>..)/"],
        ["compare", "--predictions", f"a={empty_directory / 'p.csv'}"],
    ]
    assert format_commands(commands) == [
        "# First copy or link these into the current directory: images",
        "agecli align ../data images --pattern '/(?P<age>..)/'",
        "agecli compare --predictions a=p.csv",
    ]
