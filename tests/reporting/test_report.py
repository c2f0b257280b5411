import html
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import import_rows, invoke_cli, make_age_features


def run_reported_commands(report_path):
    """Run the commands of a report in the work directory `again`, and return them."""
    page = Path(report_path).read_text()
    commands = html.unescape(re.search("<pre>(.*?)</pre>", page, re.S)[1]).splitlines()
    for command in commands:
        invoke_cli(command.replace("agecli", "--workdir again", 1))
    return commands


def test_user_text_stays_text_and_faces_appear_only_on_request(pipeline_copy):
    table = Path("images/labels.csv")
    first_image = min(Path("images").glob("*.jpg"))
    rows = table.read_text().replace(first_image.stem, "=<img src=x>").splitlines()
    table.write_text("\n".join([rows[0] + ",Group", *(row + ",<script>" for row in rows[1:])]))
    first_image.rename("images/=<img src=x>.jpg")
    invoke_cli("run --folds 2 --by group -R 11")
    page = Path("artifacts/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "image/jpeg" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert "\n'=<img src=x>.jpg," in Path("artifacts/predictions.csv").read_text()
    invoke_cli("evaluate --folds 2 --thumbnails")
    assert "image/jpeg" in Path("artifacts/report.html").read_text()
    assert not Path("artifacts/groups.csv").exists()


def test_the_reported_commands_reproduce_cnn_results_without_absolute_paths(pipeline_copy):
    table = pipeline_copy / "table.csv"
    table.write_text(
        re.sub(r"jpg,[\d.]+", "jpg,old", Path("images/labels.csv").read_text(), count=1)
    )
    invoke_cli("align", pipeline_copy / "images", "--labels", table)
    # These are the defaults of BIF, but not of cnn.
    options = "--features cnn --reduce mfa --normalize zscore --noise 0.4 --epochs 3"
    invoke_cli(f"evaluate {options} --folds 2 --fold-seed 4 --repeats 2 --over 30 --coverage 80%")
    page = Path("artifacts/report.html").read_text()
    assert "table.csv, row 2" in page and str(pipeline_copy.parent) not in page
    run_reported_commands("artifacts/report.html")
    expected = Path("artifacts/predictions.csv").read_text()
    assert Path("again/predictions.csv").read_text() == expected


@pytest.mark.parametrize(
    "command",
    [
        "sweep -R 5,9 --lambda 0.1",
        "sweep -R 5,9 --lambda 0.1,0.2",
        "compare --methods 'sklearn.svm:SVR(C=3,gamma=0.1)'",
    ],
)
def test_the_reported_commands_reproduce_a_table(empty_directory, command):
    import_rows(*make_age_features(100))
    invoke_cli("train --dims 5 --epochs 2 --seed 3 -R 7")
    invoke_cli(f"{command} --folds 2")
    name = command.split()[0]
    run_reported_commands(f"artifacts/{name}/report.html")
    expected = Path(f"artifacts/{name}/predictions.csv").read_text()
    assert Path(f"again/{name}/predictions.csv").read_text() == expected


def test_the_page_has_one_value_of_cs5_outside_the_table_that_explains_both(completed_pipeline):
    page = (completed_pipeline / "artifacts/report.html").read_text()
    value = re.search(r"<b>([\d.]+%)</b>CS\(5\), whole years", page)[1]
    assert f"<td>{value}</td>" in page.partition("</table>")[0]
    assert "rounds estimates and" in page


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """The output directory of a comparison with names that LaTeX must escape."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root := tmp_path_factory.mktemp("comparison"))
        features, ages = make_age_features(150)
        import_rows(features, ages, path=[f"{index}.jpg" for index in range(150)])
        rows = "".join(f"{index}.jpg,{age + index % 3}\n" for index, age in enumerate(ages))
        Path("p.csv").write_text("path,age\n" + rows)
        invoke_cli(
            "compare --methods sce-ldl,kpls --folds 3 --over 30 --predictions",
            "[a]_b & 5% $x^$ #1=p.csv",
        )
    return root / "artifacts/compare"


def test_figures_have_no_type_3_fonts(comparison):
    documents = [path.read_bytes() for path in comparison.glob("figures/*.pdf")]
    assert len(documents) == 6
    assert all(b"/Type3" not in content and b"/FontFile2" in content for content in documents)


def test_latex_has_proper_names_and_the_best_in_bold(comparison):
    lines = (comparison / "table.tex").read_text().splitlines()
    assert [line.split(" & ")[0] for line in lines[5:7]] == ["SCE-LDL", "KPLS"]
    assert [line.split(" & ")[1].startswith(r"\textbf") for line in lines[5:8]] == [0, 0, 1]
    assert "$-$" in lines[7] and r"\toprule" in lines


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_tables_and_figures_compile(comparison):
    (comparison / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\small\noindent"
        r"\input{table}\par\noindent\input{threshold}\par"
        r"\includegraphics[width=8cm]{figures/cs}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=comparison, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0 and "Missing character" not in process.stdout, process.stdout
    assert "Overfull" not in process.stdout
