import csv
import io
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from helpers import PROGRAM, invoke_cli, wait_until


@pytest.fixture
def image_names(empty_directory, two_faces, portrait_png):
    names = ["a.png", 'quote " and\nnewline.png', "=1+1.png", "empty.png", "z.png"]
    for name in names:
        Path(name).write_bytes(portrait_png)
    two_faces.save(names[1])
    Path("empty.png").write_bytes(b"")
    return names


@pytest.mark.parametrize("output", ["rows.jsonl", "rows.csv"])
def test_resuming_from_any_prefix_gives_the_uninterrupted_file(image_names, output):
    command = f"predict --over 18 --output {output} --resume"
    assert not invoke_cli(command, *image_names).out
    expected = Path(output).read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(expected) if byte == 10]
    for size in sorted({0, 7, *line_ends, *(end - 1 for end in line_ends[1:4])}):
        Path(output).write_bytes(expected[:size])
        invoke_cli(command, *image_names)
        assert Path(output).read_bytes() == expected, size


def test_a_killed_run_gives_each_image_once(empty_directory, portrait_png):
    names = [f"{index:03}.png" for index in range(80)]
    for name in names:
        Path(name).write_bytes(portrait_png)
    output = Path("rows.jsonl")
    with subprocess.Popen(
        [*PROGRAM, "predict", *names, "--jobs=1", f"--output={output}"]
    ) as process:
        wait_until(lambda: output.exists() and output.stat().st_size)
        process.kill()
    assert len(output.read_bytes().splitlines()) < len(names)
    assert "Resuming after" in invoke_cli(f"predict --output {output} --resume", *names).err
    assert [json.loads(line)["path"] for line in output.read_text().splitlines()] == names


def test_existing_rows_are_never_lost_or_mixed(image_names):
    invoke_cli("predict a.png z.png --output rows.csv --over 18")
    content = Path("rows.csv").read_bytes()
    assert "--resume" in invoke_cli("predict a.png --output rows.csv", status=1).err
    resume = "predict a.png --output rows.csv --resume --over"
    assert "over 18.0, and this run has 21.0" in invoke_cli(resume, 21, status=1).err
    invoke_cli(resume, 18)  # z.png is no input of this run, and keeps its row
    assert Path("rows.csv").read_bytes() == content
    Path("labels.csv").write_text("path,age\na.png,3")
    invoke_cli("predict a.png --output labels.csv --resume", status=1)
    assert Path("labels.csv").read_text() == "path,age\na.png,3"


def test_a_missing_path_gets_a_row_and_is_retried_on_resume(image_names):
    command = "predict a.png late.png z.png --output rows.jsonl --resume"

    def read_reason_codes():
        rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
        return sorted((row["path"], row["reason_code"]) for row in rows)

    for _ in range(2):
        assert "late.png: no such file" in invoke_cli(command, status=1).err
        assert read_reason_codes() == [("a.png", None), ("late.png", "not_found"), ("z.png", None)]
    Path("a.png").copy("late.png")
    invoke_cli(command)
    assert read_reason_codes() == [("a.png", None), ("late.png", None), ("z.png", None)]


def test_csv_is_exact_in_a_pipe_and_escaped_on_a_terminal(empty_directory):
    names = ["\x1b[31mred.jpg", os.fsdecode(b"caf\xe9.jpg"), "line\r\nbreak.jpg", "=1+1.jpg"]
    for name in names:
        Path(name).touch()
    command = [*PROGRAM, "predict", "--csv", *names]
    piped = os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout)
    paths = [row["path"] for row in csv.DictReader(io.StringIO(piped, newline=""))]
    assert paths == [*names[:3], "./=1+1.jpg"] and all(map(os.path.exists, paths))
    controller, terminal = pty.openpty()
    subprocess.run(command, stdout=terminal, stderr=subprocess.DEVNULL, check=True)
    printed = os.read(controller, 1 << 16)
    os.close(controller), os.close(terminal)
    assert rb"\x1b[31mred.jpg" in printed and b"\x1b" not in printed


def test_standard_input_carries_an_image_or_a_list(image_names, portrait_png):
    def read_rows(content, *arguments):
        command = [*PROGRAM, "predict", "--json", *arguments]
        output = subprocess.run(command, input=content, capture_output=True, check=True).stdout
        return [json.loads(line) for line in output.splitlines()]

    listed = read_rows("".join(f"{name}\0" for name in image_names).encode(), "--files-from", "-")
    assert list(dict.fromkeys(row["path"] for row in listed)) == image_names
    assert read_rows(portrait_png, "-", "--annotate", "out") == [listed[0] | {"path": "-"}]
    assert Path("out/stdin.jpg").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"a.png\nz.png",
        b'\xef\xbb\xbf"a.png"\r\n\r\n z.png \r\na.png\r\n',
        ".\\a.png\r\nz.png\r\n".encode("utf-16"),
    ],
)
def test_path_lists_as_they_are_saved(image_names, content):
    Path("list.txt").write_bytes(content)
    rows = invoke_cli("predict --files-from list.txt --json").lines
    assert [os.path.normpath(row["path"]) for row in rows] == ["a.png", "z.png"]
    assert "not a list of paths" in invoke_cli("predict --files-from a.png", status=1).err


@pytest.mark.parametrize(
    "table",
    [
        "path,x,y,width,height\nb.png,320,70,140,170\nb.png,60,110,95.5,115\n",
        "File name;Left;Top;W;H\nB.PNG;320;70;140;170\nb.png;60;110;95,5;115\na.png;;;;\n",
        "filename,width,height,xmin,ymin,xmax,ymax\n"
        "b.png,560,340,320,70,460,240\nb.png,560,340,60,110,155.5,225\n",
    ],
)
def test_a_table_of_boxes_selects_faces(empty_directory, two_faces, table):
    Path("in").mkdir()
    for name in ("in/a.png", "in/b.png"):
        two_faces.save(name)
    Path("boxes.csv").write_text(table)
    unlisted, *rows = invoke_cli("predict in --boxes boxes.csv --json").lines
    assert unlisted["reason_code"] == "no_box"
    assert [row["box"] for row in rows] == [[320, 70, 140, 170], [60, 110, 95.5, 115]]
    assert all(20 < row["age"] < 50 for row in rows)


def test_the_csv_output_serves_as_boxes_and_as_the_list_of_images(image_names):
    invoke_cli("predict a.png empty.png =1+1.png --output rows.csv")
    rows = invoke_cli("predict --boxes rows.csv --json").lines
    assert [row["path"] for row in rows] == ["a.png", "./=1+1.png"]
    assert all(row["age"] is not None for row in rows)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a.png,1,2,3,x", "row 2: height must be a number"),
        ("a.png,1,2,-3,4", "row 2: a box cannot have a negative width"),
        ("a.png,0.1,0.2,0.3,0.4", "must be in pixels"),
        ('a.png,"1,200",2,30,40', "thousands or decimals"),
        ("a.png,1,5,2,30,40", "row 2: has 6 cells"),
        ("other.png,1,2,30,40", "other.png"),
    ],
)
def test_an_invalid_box_is_named(image_names, lines, message):
    Path("boxes.csv").write_text(f"path,x,y,width,height\n{lines}\n")
    assert message in invoke_cli("predict a.png --boxes boxes.csv", status=1).err
