"""The output files of an experiment: a self-contained page, with its figures and tables."""

import base64
import io
import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata, resources
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from agecli import __version__
from agecli.evaluation.label_columns import AGE_COLUMN
from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.row_metrics import compute_row_metrics
from agecli.evaluation.scores import (
    Scores,
    collect_messages,
    compute_group_scores,
    get_primary_metric,
)
from agecli.evaluation.thresholds import (
    ErrorCurve,
    compute_error_curve,
    compute_reliability_curve,
)
from agecli.reporting import csv_files, figures, score_tables, summary
from agecli.reporting.breakdowns import tabulate_input_errors
from agecli.reporting.provenance import format_commands, strip_directories

CAPTIONS = {
    "cs": "The fraction of images within each error level, with ages rounded to whole years.",
    "predicted": "Predicted against true age. Darker cells hold more images.",
    "error-by-age": "Error by true age. A positive bias is an overestimate.",
    "distributions": "Predicted distributions of sample faces; a line marks the true age.",
    "threshold": "Error rates as the cutoff on the estimate varies, on square-root axes. "
    "The marker is the cutoff at the threshold age itself.",
    "reliability": "Reliability of p_over in ten bins. A calibrated model lies on the diagonal.",
}
FIGURE_FORMATS = ("svg", "pdf")
REPORT_FILES = ["report.html", "predictions.csv", "table.csv", "table.md", "table.tex"]
REPORT_FILES += ["groups.csv", "threshold.csv", "threshold.tex"]
REPORT_FILES += [f"figures/{name}.{suffix}" for name in CAPTIONS for suffix in FIGURE_FORMATS]
LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "opencv-python-headless", "onnxruntime")
LARGEST_ERROR_COUNT = 12
MAX_LISTED_INPUT_ERRORS = 200


@dataclass(frozen=True)
class ReportContext:
    """What a report shows besides the results.

    Attributes
    ----------
    experiment_type : {"evaluation", "compare", "sweep"}
    title : str
        The header of the column of variant names.
    commands : list of list of str
        The arguments of the commands that reproduce the results.
    settings : dict
    read_crop : callable or None
        Returns the aligned crop of a row index; without it, no face is shown.
    """

    experiment_type: str
    title: str
    commands: list[list[str]]
    settings: dict[str, Any]
    read_crop: Callable[[int], np.ndarray] | None = None


def build_report(
    results: ExperimentResults, scores: Scores, context: ReportContext
) -> dict[str, bytes]:
    """Return the content of each of `REPORT_FILES` that applies, by relative path."""
    display_names, title = _get_display_names(results), context.title
    display_scores = {display_names[name]: score for name, score in scores.items()}
    error_curves = _compute_error_curves(results)
    plots = _plot_figures(results, scores, error_curves) if results.has_ages else {}
    files = {
        f"figures/{name}.{suffix}": figures.render_figure(figure, suffix)
        for name, figure in plots.items()
        for suffix in FIGURE_FORMATS
    }
    images = [(_encode_image("svg+xml", files[f"figures/{k}.svg"]), CAPTIONS[k]) for k in plots]
    texts = {
        "report.html": _render_page(results, scores, context, images),
        "predictions.csv": csv_files.format_prediction_csv(results),
        "table.csv": csv_files.format_score_csv(scores, title),
        "table.md": score_tables.tabulate_scores(scores, title).to_markdown(),
        "table.tex": score_tables.tabulate_scores(
            display_scores, title, is_for_paper=True
        ).to_latex(),
    }
    if results.options.group_columns:
        texts["groups.csv"] = csv_files.format_group_csv(scores, title)
    if error_curves:
        texts["threshold.csv"] = csv_files.format_error_curve_csv(error_curves, title)
        table = score_tables.tabulate_threshold_scores(display_scores, title, is_for_paper=True)
        texts["threshold.tex"] = table.to_latex()
    return files | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _get_display_names(results: ExperimentResults) -> dict[str, str]:
    """Return each variant's display name, or its own name where several share that one."""
    names = [variant.display_name for variant in results.variants.values()]
    return {
        key: name if names.count(name) == 1 else key
        for key, name in zip(results.variants, names, strict=True)
    }


def _compute_error_curves(results: ExperimentResults) -> dict[str, ErrorCurve]:
    rows, threshold_age = results.scored_rows, results.options.threshold_age
    if threshold_age is None:
        return {}
    is_over = results.records.age[rows] >= threshold_age
    if is_over.all() or not is_over.any():
        return {}
    return {
        name: compute_error_curve(is_over, variant.columns["age"][:, rows])
        for name, variant in results.variants.items()
    }


def _plot_figures(
    results: ExperimentResults, scores: Scores, error_curves: dict[str, ErrorCurve]
) -> dict[str, Figure]:
    rows, ages, names = results.scored_rows, results.records.age, _get_display_names(results)
    reference = next(iter(results.variants.values()))
    true_ages = np.tile(ages[rows], len(results.folds))
    estimates = reference.columns["age"][:, rows].ravel()
    plots = {
        "cs": figures.plot_cumulative_scores({names[k]: v["cs_whole"] for k, v in scores.items()}),
        "predicted": figures.plot_predicted_against_true(true_ages, estimates),
        "error-by-age": figures.plot_error_by_age(true_ages, estimates),
    }
    if examples := reference.examples:
        distributions = np.array(list(examples.values()))
        plots["distributions"] = figures.plot_distributions(distributions, ages[list(examples)])
    if error_curves and (threshold_age := results.options.threshold_age) is not None:
        curves = {names[name]: curve for name, curve in error_curves.items()}
        plots["threshold"] = figures.plot_error_curves(curves, threshold_age)
        if reliability_curves := {
            names[name]: compute_reliability_curve(
                ages[rows] >= threshold_age, variant.columns["p_over"][:, rows]
            )
            for name, variant in results.variants.items()
            if "p_over" in variant.columns
        }:
            plots["reliability"] = figures.plot_reliability(reliability_curves, threshold_age)
    return plots


def _render_page(
    results: ExperimentResults,
    scores: Scores,
    context: ReportContext,
    images: list[tuple[str, str]],
) -> str:
    (reference, score), title = next(iter(scores.items())), context.title
    primary = get_primary_metric(score)
    variables = {
        "experiment_type": context.experiment_type,
        "protocol": summary.format_protocol(results),
        "results": results,
        "reference": reference,
        "score": score,
        "primary_title": score_tables.COLUMNS[primary].title,
        "primary_value": score_tables.format_metric(score, primary),
        "messages": list(map(strip_directories, collect_messages(results, scores))),
        "score_table": score_tables.tabulate_scores(scores, title),
        "conclusions": summary.format_conclusions(scores),
        "images": images,
        "group_tables": {
            f"{name} by {column}": score_tables.tabulate_group_scores(column, group_scores)
            for name in scores
            for column, group_scores in scores[name].get("by", {}).items()
        },
        "input_errors": tabulate_input_errors(results.records, results.input_errors),
        "max_listed_input_errors": MAX_LISTED_INPUT_ERRORS,
        "commands": format_commands(context.commands),
        "settings": {
            name: strip_directories(str(value))
            for name, value in context.settings.items()
            if value is not None
        },
        "versions": {"agecli": __version__, "Python": platform.python_version()}
        | {library: metadata.version(library) for library in LIBRARIES},
    }
    if results.has_ages:
        metrics = compute_row_metrics(results, results.variants[reference])
        band_scores = compute_group_scores(results, metrics, AGE_COLUMN)
        variables |= {
            "cumulative_table": score_tables.tabulate_cumulative_scores(scores),
            "age_band_table": score_tables.tabulate_age_band_scores(band_scores),
            "largest_errors": _list_largest_errors(results, reference, context),
        }
    if "over" in score:
        variables["threshold_rule"] = summary.format_threshold_rule(score)
        variables["gate_lines"] = summary.format_gate_scores(score)
        variables["threshold_table"] = score_tables.tabulate_threshold_scores(scores, title)
    source = resources.files("agecli.reporting").joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    return environment.from_string(source).render(variables)


def _list_largest_errors(
    results: ExperimentResults, name: str, context: ReportContext
) -> list[tuple[str, float, float, str | None]]:
    """Return the path, true age, estimate and thumbnail of the rows with the largest errors."""
    rows, records = results.scored_rows, results.records
    estimates = results.variants[name].columns["age"][0]
    order = np.argsort(-np.abs(estimates - records.age)[rows], kind="stable")
    return [
        (
            strip_directories(records.path[row]),
            records.age[row],
            estimates[row],
            _encode_thumbnail(context.read_crop(row)) if context.read_crop else None,
        )
        for row in rows[order[:LARGEST_ERROR_COUNT]]
    ]


def _encode_image(subtype: str, content: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"


def _encode_thumbnail(crop: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(crop).save(content, "JPEG", quality=85)
    return _encode_image("jpeg", content.getvalue())
