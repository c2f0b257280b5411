import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from agecli.datasets import filename_labels
from agecli.datasets.label_table import read_label_table
from agecli.datasets.parsing import parse_label, parse_number
from agecli.datasets.table_reader import read_text
from agecli.errors import AgecliError
from agecli.stages.align_inputs import AlignInputs, load_inputs


def load_labels(image_names, table=None, **options):
    """Return the ages by name, the messages and the labels, for empty image files."""
    for name in image_names:
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        Path("p", name).touch()
    if table is not None:
        Path("t.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        options["labels"] = "t.csv"
    inputs = load_inputs(AlignInputs(**{"sources": ["p"]} | options), Path("artifacts"))
    result = inputs.assignment
    ages = {
        n: None if np.isnan(x.age) else x.age
        for n, x in zip(inputs.relative_paths, result.labels, strict=True)
    }
    return ages, "\n".join(result.messages + result.errors), result.labels


@pytest.mark.parametrize(
    ("name", "convention", "age", "subject"),
    [
        ("078A11.JPG", "FG-NET", 11, "078"),
        ("001a43b.jpg", "FG-NET", 43, "001"),
        ("26_0_4_20170117000000123.jpg.chip.jpg", "UTKFace", 26, ""),
        ("39_1_20170116174525125.jpg.chip.jpg", "UTKFace", 39, ""),
        ("53__0_20170116184028385.jpg", "UTKFace", 53, ""),
        ("24_0_1_20170116220224657 .jpg.chip.jpg", "UTKFace", 24, ""),
        ("012345_1M34.JPG", "MORPH", 34, "012345"),
        ("312345_01F21.jpg", "MORPH", 21, "312345"),
        ("123_SomeName_31_f.jpg", "AgeDB", 31, "SomeName"),
        ("25/111/1234-0.jpg", "AFAD", 25, "1234"),
    ],
)
def test_conventions(empty_directory, name, convention, age, subject):
    ages, messages, (label,) = load_labels([name])
    assert (ages[name], label.subject) == (age, subject) and convention in messages


@pytest.mark.parametrize(
    "name",
    [
        "2019_1_3_holiday.jpg",
        "12_1_3_2019.jpg",
        "2021/05/a.jpg",
        "25/a.jpg",
        "IMG_078A11.jpg",
        "1_2_30_m.jpg",
    ],
)
def test_similar_names_give_no_age(empty_directory, name):
    assert load_labels([name])[0] == {name: None}


def test_directories_and_patterns(empty_directory):
    ages, messages, _ = load_labels(["017/a.jpg", "2021/05/b.jpg", "20-29/c.jpg"], labels="folders")
    assert ages == {"017/a.jpg": 17, "2021/05/b.jpg": None, "20-29/c.jpg": None}
    assert "over 120" in messages and "a range" in messages
    assert (
        load_labels(["bo-44.png"], pattern=r"(?P<subject>\w+)-(?P<age>\d+)\.png")[0]["bo-44.png"]
        == 44
    )


IMAGE_NAMES = ["é one.jpg", "sub/b.JPG"]


@pytest.mark.parametrize(
    "table",
    [
        "path,age\né one.jpg,31.5\nsub/b.JPG,7\n",
        "\ufeffFile Name;Age (years)\r\né one.jpg;31,5\r\nsub\\b.JPG;7\r\n",
        "Ages of my photos\n\n IMAGE \t AGE \n\n é one \t 31.5 \n\t\nb\t7.0\n",
        'Study, 2020,\npath,age,\n"é one.jpg", "31,5",\nC:\\old\\sub\\B.jpg,7 years,\n',
        "sep=;\nage;photo\n31.5;e\u0301 one.jpg\n7;./sub/b.JPG",
        "path,age\né one.jpg,31.5\nsub/b.JPG,7\n".encode("cp1252"),
        "path\tage\né one.jpg\t31.5\nsub/b.JPG\t7\n".encode("utf-16"),
        "path,age,note\né\xa0one.jpg,３１.５,−1\nsub/b.JPG,7,\n",
        "é one.jpg;31.5;4.2\nb.JPG;7;1\n",
        "é one.jpg;31,5;4,2\nb.JPG;7;1\n",
        "é one.jpg,31.5,4.2\nb.JPG,7,1\n",
        "image,mean,stdv\né one.jpg,31.5,4\nb.JPG,7,1\n",
        "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age\n"
        "é one.jpg,9,31.5,2,40\nb.JPG,9,7,1,9\n",
        "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
        "1,0,,,B,M,,31.5,,,Album2/é one.jpg\n2,0,,,W,F,,7,,,Album2/b.JPG\n",
    ],
)
def test_every_form_of_table_gives_the_same_ages(empty_directory, table):
    assert load_labels(IMAGE_NAMES, table)[0] == {"é one.jpg": 31.5, "sub/b.JPG": 7}


def test_workbook_with_a_cover_sheet_and_numeric_names(empty_directory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["Our study"], [], [None, "Photo", "Age"], [None, 12, 31.5]):
        sheet.append(row)
    workbook.save("t.xlsx")
    assert load_labels(["0012.jpg"], labels="t.xlsx")[0] == {"0012.jpg": 31.5}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("", "missing"),
        ("-3", "negative"),
        ("121", "over 120"),
        ("20-29", "a range"),
        ("60+", "a range"),
        ("inf", "not a number"),
        ("3/4/2020", "not a number"),
    ],
)
def test_invalid_ages_are_named_and_never_guessed(empty_directory, cell, cause):
    ages, messages, _ = load_labels(
        ["001A05.jpg", "b.jpg"], f"path,age\nb.jpg,9\n001A05.jpg,{cell}\n"
    )
    assert ages == {"001A05.jpg": None, "b.jpg": 9}
    assert "t.csv, row 3" in messages and cause in messages


def test_disagreements_and_gaps_are_counted(empty_directory):
    table = "path,age\na.jpg,5\na.jpg,6\nb.jpg,7\nb.jpg,7.0\ngone.jpg,1\n001A05.jpg,9\n"
    ages, messages, _ = load_labels(["a.jpg", "b.jpg", "c.jpg", "001A05.jpg"], table)
    assert ages == {"a.jpg": None, "b.jpg": 7, "c.jpg": None, "001A05.jpg": 9}
    for expected in (
        "disagrees with row 2",
        "1 row had no image",
        "1 image had no row",
        "overrides 1 age",
    ):
        assert expected in messages


def test_the_same_file_name_in_another_directory_gets_no_label(empty_directory):
    image_names = ["valid/1.jpg", "valid/2.jpg", "x/3.jpg", "y/3.jpg"]
    ages, messages, _ = load_labels(
        image_names, "path,age\ntrain/1.jpg,5\ntrain/2.jpg,6\nvalid/1.jpg,50\n3.jpg,9\n"
    )
    assert list(ages.values()) == [50, None, None, None] and "could be" in messages


def test_a_directory_and_table_for_each_split_and_appa_crops(empty_directory):
    for split, age in (("train", 20), ("valid", 30)):
        Path(f"{split}.csv").write_text(f"1.jpg;{age};2\n")
    sets = [[split, f"p/{split}", f"{split}.csv"] for split in ("train", "valid")]
    ages, _, labels = load_labels(
        ["train/1.jpg", "train/1.jpg_face.jpg", "valid/1.jpg"], sources=[], sets=sets
    )
    assert ages == {"train/1.jpg": 20, "valid/1.jpg": 30}
    assert [(label.split, label.std) for label in labels] == [("train", 2), ("valid", 2)]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("path,age\na.jpg,31,5\n", "row 2: 3 cells"),
        ("path,age,Age\na.jpg,3,4\n", "could each be the age"),
        ("path,months\na.jpg,3\n", "--age-column"),
        ('path,age,note\na.jpg,3,"oops\nb.jpg,4,x\n', "never closed"),
        (
            'path,age,note\na.jpg,3,"6 tall\nb.jpg,4,x\nc.jpg,5,"y"\nd.jpg,6,z',
            "row 2.*never closed",
        ),
        ('path,age,note\na.jpg,3,"6 tall\nb.jpg,4,5"\nd.jpg,6,z', "row 2.*never closed"),
        ('path,note,age\na.jpg,"6 tall,3\nb.jpg,5",4\nd.jpg,z,6', "row 2.*never closed"),
        ("path,age\nother.jpg,3\n", "no row names"),
        ("path,age\n", "no rows"),
        (b"\xd0\xcf\x11\xe0\0\0\0\0", "save it as"),
    ],
)
def test_ambiguous_tables_are_rejected(empty_directory, table, cause):
    with pytest.raises(AgecliError, match=f"t.csv.*{cause}"):
        load_labels(["a.jpg"], table)


def test_column_options(empty_directory):
    columns = {"path": "Bild", "age": "Alter"}
    assert load_labels(["a.jpg"], "Bild,age,Alter\na.jpg,1,2\n", columns=columns)[0] == {"a.jpg": 2}


@given(
    st.lists(st.integers(0, 1200), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", " "]),
    st.sampled_from([[], ["My faces"]]),
)
def test_any_dialect_round_trips(
    tmp_path_factory, tenths, delimiter, newline, encoding, padding, title
):
    decimal_mark = "," if delimiter == ";" else "."
    rows = [
        f"顔{i}.jpg{padding}{delimiter}{padding}{t // 10}{decimal_mark}{t % 10}"
        for i, t in enumerate(tenths)
    ]
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(newline.join([*title, f"Path{delimiter}Age", *rows]).encode(encoding))
    actual = [(entry.name, entry.label.age) for entry in read_label_table(str(path), {}).entries]
    assert actual == [(f"顔{i}.jpg", t / 10) for i, t in enumerate(tenths)]


@given(
    st.binary(max_size=60)
    | st.text('age,;"\n path1.jpg\t-', max_size=60).map(lambda t: b"path,age\n" + t.encode())
)
def test_any_bytes_give_valid_ages_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(content)
    try:
        entries = read_label_table(str(path), {}).entries
    except AgecliError as error:
        assert "noise.csv" in str(error)
    else:
        assert all(entry.error or 0 <= entry.label.age <= 120 for entry in entries)


@given(st.integers(0, 999), st.integers(0, 1), st.integers(0, 4), st.integers(10**13, 10**17))
def test_utkface_names_give_their_age_and_named_codes(age, gender, ethnicity, timestamp):
    _, fields = filename_labels.parse_dataset_filename(
        f"{age}_{gender}_{ethnicity}_{timestamp}.jpg"
    )
    label, error = parse_label(fields)
    assert (label.age == age and not error) if age <= 120 else (np.isnan(label.age) and error)
    assert label.extra_columns == {
        "gender": ["male", "female"][gender],
        "ethnicity": ["White", "Black", "Asian", "Indian", "Others"][ethnicity],
    }


@given(
    st.text("0123456789_AaMFf-", max_size=7)
    | st.from_regex(r"\d+_\d_\d_\d{1,13}", fullmatch=True).filter(lambda s: s.isascii())
)
def test_other_names_give_no_age(stem):
    assume(not re.match(r"\d{3}[Aa]\d\d", stem))
    assert filename_labels.parse_dataset_filename(f"/images/{stem}.jpg") is None


def save_workbook(sheets, merged_ranges=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cell_range in merged_ranges:
        sheet.merge_cells(cell_range)
    workbook.save("t.xlsx")


def test_several_sheets_need_the_sheet_option_or_the_name_of_a_split(empty_directory):
    header = ["File", "Age"]
    save_workbook({"train": [header, ["a.jpg", 50]], "Test": [header, ["b.jpg", 20]]})
    names = ["a.jpg", "b.jpg"]
    with pytest.raises(AgecliError, match="'train', 'Test'.*--sheet"):
        load_labels(names, labels="t.xlsx")
    with pytest.raises(AgecliError, match="--sheet must be one of.*'other'"):
        load_labels(names, labels="t.xlsx", sheet="other")
    assert load_labels(names, labels="t.xlsx", sheet="test")[0] == {"a.jpg": None, "b.jpg": 20}
    sets = [["train", "p", "t.xlsx"], ["test", "p", "t.xlsx"]]
    labels = load_labels(names, sources=[], sets=sets)[2]
    assert [(label.age, label.split) for label in labels] == [(50, "train"), (20, "test")]


def test_merged_cells_apply_to_each_of_their_rows(empty_directory):
    rows = [["Study"], ["File", "Age", "Person"], ["a.jpg", 5, "x"], ["b.jpg"], ["c.jpg", 7, "y"]]
    save_workbook({"labels": rows}, ["A1:C1", "B3:B4", "C3:C4"])
    labels = load_labels(["a.jpg", "b.jpg", "c.jpg"], labels="t.xlsx")[2]
    assert [(label.age, label.subject) for label in labels] == [(5, "x"), (5, "x"), (7, "y")]


def create_subject_table(header):
    names = [f"{index:02}.jpg" for index in range(20)]
    rows = [f"{index // 2},{name},{index}" for index, name in enumerate(names)]
    return names, "\n".join([f"{header},file,age", *rows])


@pytest.mark.parametrize("header", ["name", "ID", "user_id", "Subject No", "Celebrity", "pid"])
def test_subject_columns(empty_directory, header):
    labels = load_labels(*create_subject_table(header))[2]
    assert [label.subject for label in labels] == [str(index // 2) for index in range(20)]


def test_an_unknown_identifier_column_needs_a_decision(empty_directory):
    names, table = create_subject_table("badge_no")
    with pytest.raises(AgecliError, match="'badge_no'.*--subject-column"):
        load_labels(names, table)
    for column, expected in (("badge_no", "9"), ("none", "")):
        assert load_labels(names, table, columns={"subject": column})[2][-1].subject == expected


def test_a_row_id_is_not_a_subject_and_a_fold_is_kept(empty_directory):
    labels = load_labels(["a.jpg", "b.jpg"], "id,file,age,Fold\n1,a.jpg,5,0\n2,b.jpg,6,1\n")[2]
    assert [(x.subject, x.extra_columns["fold"]) for x in labels] == [("", "0"), ("", "1")]


@pytest.mark.parametrize("column", ["subject", "split"])
def test_empty_subjects_and_splits_are_counted(empty_directory, column):
    names, table = ["a.jpg", "b.jpg"], f"file,age,{column}\na.jpg,5,train\nb.jpg,6,"
    with pytest.raises(AgecliError, match=f"t.csv, row 3.*1 of 2 .*empty {column}"):
        load_labels(names, table)
    assert load_labels(names, table + "NA")[0] == {"a.jpg": 5, "b.jpg": 6}
    assert not getattr(load_labels(names, table, columns={column: "none"})[2][0], column)


@pytest.mark.parametrize("rows", ["a.jpg,0,20\nb.jpg,1,21", "a.jpg,31,20\nb.jpg,32,21.5"])
def test_a_headerless_table_needs_the_number_of_its_age_column(empty_directory, rows):
    with pytest.raises(AgecliError, match="t.csv.*--age-column"):
        load_labels(["a.jpg"], rows)
    assert load_labels(["a.jpg"], rows, columns={"age": "3"})[0] == {"a.jpg": 20}


def test_a_second_header_applies_to_the_rows_under_it(empty_directory):
    table = "path,age,subject\na.jpg,20,7\nFile,subject,age\nb.jpg,7,24\n"
    assert load_labels(["a.jpg", "b.jpg"], table)[0] == {"a.jpg": 20, "b.jpg": 24}
    with pytest.raises(AgecliError, match="row 3: looks like a second header"):
        load_labels(["a.jpg", "b.jpg"], table.replace("File,subject,age", "Datei,Wer,Alter"))


def test_a_multiline_note_is_not_an_open_quotation_mark(empty_directory):
    table = 'path,age,note\na.jpg,3,"one\ntwo, three"\nb.jpg,4,x\n'
    assert load_labels(["a.jpg", "b.jpg"], table)[0] == {"a.jpg": 3, "b.jpg": 4}


@given(st.text("aeéüñßøÉ’ ", min_size=1, max_size=12), st.sampled_from(["utf-8", "cp1252"]))
def test_accented_text_is_decoded(tmp_path_factory, name, encoding):
    path, text = tmp_path_factory.getbasetemp() / "text.csv", f"path,age\nx{name}x.jpg,3\n"
    content = text.encode(encoding)
    path.write_bytes(content)
    assume(encoding == "utf-8" or "\ufffd" in content.decode(errors="replace"))
    assert read_text(str(path)) == text


@pytest.mark.parametrize("text", ["1,215.75", "1.215,75", "1\xa0215,75", "1'215.75", "1215,75"])
def test_unambiguous_thousands_separators(text):
    assert parse_number(text) == 1215.75


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('path,age\na.jpg,20\n"b.jpg,21', "row 3: a quotation mark"),
        ('path,age\na.jpg,20\nb.jpg,"21\n', "row 3: a quotation mark"),
        ("path,age,score\na,20,7\nDatei,Note,Alter\nb,7,21", "row 3.*second header"),
        ("path,age,score\na.jpg,20,7\npath,2019,Alter\nb.jpg,7,21", "row 3.*second header"),
        ("a.jpg,1\nb.jpg,2\nc.jpg,1\nd.jpg,2", "--age-column"),
    ],
)
def test_ambiguous_table_structures_are_rejected(empty_directory, table, expected):
    with pytest.raises(AgecliError, match=expected):
        load_labels(["a.jpg", "b.jpg"], table)


def test_a_commented_header_applies_to_the_rows_under_it(empty_directory):
    table = "#path,age,score\na.jpg,20,7\n# a note, with a comma\n#path,score,age\nb.jpg,7,21"
    assert load_labels(["a.jpg", "b.jpg"], table)[0] == {"a.jpg": 20, "b.jpg": 21}


def test_names_that_repeat_in_another_letter_case_are_subjects(empty_directory):
    table = "path,age,name\na.jpg,20,Ann\nb.jpg,21,ann\nc.jpg,22,Bo"
    labels = load_labels(["a.jpg", "b.jpg", "c.jpg"], table)[2]
    assert [label.subject for label in labels] == ["Ann", "ann", "Bo"]
