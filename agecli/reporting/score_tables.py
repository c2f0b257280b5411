"""Scores as tables for people."""

from collections.abc import Callable
from dataclasses import dataclass

from agecli.evaluation.scores import Score, Scores, get_primary_metric
from agecli.metrics import CS_LEVELS, DISTRIBUTION_METRICS, GREATER_IS_BETTER
from agecli.reporting.tables import Table
from agecli.runtime.messages import escape_control_characters


@dataclass(frozen=True)
class Column:
    """A metric's title and number format; `select_best` is None if no value is the best."""

    title: str
    number_format: str
    select_best: Callable[[list[float]], float] | None = min


COLUMNS = {
    "mae": Column("MAE", ".2f"),
    "bias": Column("Bias", "+.2f", None),
    "cs5_whole": Column("CS(5), whole years", ".1%", max),
    "epsilon": Column("ε-error", ".3f"),
    "coverage": Column("Coverage", ".1%", None),
    "width": Column("Width", ".1f", None),
    "false_accept_rate": Column("False accepts", ".1%", None),
    "false_reject_rate": Column("False rejects", ".1%", None),
    "challenge_25": Column("Challenge-25", ".1%", None),
    "brier": Column("Brier", ".3f"),
    "gate_false_accept_rate": Column("Gate: false accepts", ".1%", None),
    "gate_false_reject_rate": Column("Gate: false rejects", ".1%", None),
    "gate_unsure_rate": Column("Gate: unsure", ".1%", None),
    "active": Column("Active units", ".1%", None),
    "fit_seconds": Column("Fit (s)", ".2f", None),
} | {
    name: Column(
        "KL" if name == "kl" else name.title(), ".4f", max if name in GREATER_IS_BETTER else min
    )
    for name in DISTRIBUTION_METRICS
}
THRESHOLD_METRICS = ("false_accept_rate", "false_reject_rate", "challenge_25", "brier")
_AGE_METRICS = ("mae", "cs5_whole", "epsilon", "kl", "coverage", "width")


def format_metric(score: Score, key: str) -> str:
    """Return the metric `key`, with its standard deviation across folds if it has one."""
    if score.get(key) is None:
        return ""
    values = [value for value in (score[key], score.get(f"{key}_std")) if value is not None]
    return " ± ".join(format(value, COLUMNS[key].number_format) for value in values)


def format_with_interval(score: Score, key: str) -> str:
    """Return the metric `key` with its 95% confidence interval."""
    if score.get(key) is None:
        return ""
    return _format_estimate(
        score[key], score["confidence_intervals"][key], COLUMNS[key].number_format
    )


def format_p_value(p_value: float | None) -> str:
    """Return a p-value with three decimals."""
    return "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def tabulate_scores(scores: Scores, title: str, is_for_paper: bool = False) -> Table:
    """Return a row for each variant and each baseline, without the columns that none has.

    With `is_for_paper`, diagnostic columns are omitted, so that the table fits a page.
    """
    reference = next(iter(scores.values()))
    primary = get_primary_metric(reference)
    keys = list(_AGE_METRICS if primary == "mae" else DISTRIBUTION_METRICS)
    if is_for_paper:
        keys = [key for key in keys if primary == "kl" or key not in ("kl", "coverage", "width")]
    else:
        keys += ["active", "fit_seconds"]
    keys = [key for key in keys if any(score.get(key) is not None for score in scores.values())]

    baselines = _get_baseline_rows(reference)
    table = Table([title], [[name] for name in (*scores, *baselines)], set(), len(baselines))
    for key in keys:
        rows = [*scores.values(), *baselines.values()]
        column_title = COLUMNS[key].title.partition(",")[0] if is_for_paper else COLUMNS[key].title
        _add_column(table, column_title, [format_metric(row, key) for row in rows])
        _mark_best(table, key, list(scores.values()))
        if len(scores) > 1 and key == primary:
            _add_difference_columns(table, scores, primary, is_for_paper)
    return table


def tabulate_threshold_scores(scores: Scores, title: str, is_for_paper: bool = False) -> Table:
    """Return the error rates of `--over`, with confidence intervals."""
    table = Table([title], [[name] for name in scores])
    for key in THRESHOLD_METRICS:
        cells = [format_with_interval(score, key) for score in scores.values()]
        if is_for_paper and key != "brier" and any(cells):
            _add_column(table, f"{COLUMNS[key].title} (%)", list(map(_shorten_estimate, cells)))
        elif not is_for_paper and any(cells):
            _add_column(table, COLUMNS[key].title, cells)
    return table


def tabulate_cumulative_scores(scores: Scores) -> Table:
    """Return CS(m) of each variant, in whole years and unrounded."""
    rows = [
        [f"{name}, {rounding}", *(f"{fraction:.1%}" for fraction in score[key])]
        for key, rounding in (("cs_whole", "whole years"), ("cs", "unrounded"))
        for name, score in scores.items()
    ]
    return Table(["CS(m), m =", *map(str, CS_LEVELS)], rows)


def tabulate_group_scores(column: str, group_scores: Scores) -> Table:
    """Return a row for each category and metric of one variant, raw and adjusted for age."""
    is_adjusted = any("age_adjusted" in score for score in group_scores.values())
    header = ["Metric", column, "Rows", "Value (95% CI)", *["Age-adjusted (95% CI)"] * is_adjusted]
    rows = []
    for key in next(iter(group_scores.values()))["confidence_intervals"]:
        title = COLUMNS[key].title
        for name, score in group_scores.items():
            if value := format_with_interval(score, key):
                row_count = f"{score['sample_sizes'][key]:,}"
                rows.append([title, escape_control_characters(name), row_count, value])
                if is_adjusted:
                    rows[-1].append(format_with_interval(score["age_adjusted"], key) or "n/a")
                title = ""
    return Table(header, rows)


def tabulate_age_band_scores(band_scores: Scores) -> Table:
    """Return a row for each age band, with its error and its intervals' coverage."""
    table = Table(["Age", "Rows"], [[name, f"{s['n']:,}"] for name, s in band_scores.items()])
    for key in ("mae", "bias", "coverage", "width"):
        if any(cells := [format_with_interval(score, key) for score in band_scores.values()]):
            _add_column(table, f"{COLUMNS[key].title} (95% CI)", cells)
    return table


def _get_baseline_rows(score: Score) -> Scores:
    rows: Scores = {}
    if (bundled := score["bundled"]) and bundled["n"] == score["n"]:
        rows["Bundled model"] = {"mae": bundled["mae"]}
    if score["median_mae"] is not None:
        rows["Median age"] = {"mae": score["median_mae"]}
    if "mean_distribution" in score:
        rows["Mean distribution"] = score["mean_distribution"]
    return rows


def _add_difference_columns(table: Table, scores: Scores, key: str, is_for_paper: bool) -> None:
    reference, *others = scores
    number_format = f"+{COLUMNS[key].number_format}"
    differences = [
        _format_estimate(scores[name]["difference"], scores[name]["interval"], number_format)
        for name in others
    ]
    if is_for_paper:
        differences = list(map(_shorten_estimate, differences))
    if key == "mae" or not is_for_paper:  # six distribution metrics already fill a page
        _add_column(table, f"Δ{COLUMNS[key].title} (95% CI)", ["reference", *differences])
    p_values = [format_p_value(scores[name]["p_holm"]) for name in others]
    _add_column(table, "p (Holm)", ["", *p_values])


def _add_column(table: Table, title: str, cells: list[str]) -> None:
    table.header.append(title)
    for index, row in enumerate(table.rows):
        row.append(cells[index] if index < len(cells) else "")


def _mark_best(table: Table, key: str, scores: list[Score]) -> None:
    """Mark the cells of the last column that equal the best value as it is printed."""
    column = COLUMNS[key]
    values = {row: score[key] for row, score in enumerate(scores) if score.get(key) is not None}
    if column.select_best and len(values) > 1:
        best = format(column.select_best(list(values.values())), column.number_format)
        table.best_cells |= {
            (row, len(table.header) - 1)
            for row, value in values.items()
            if format(value, column.number_format) == best
        }


def _shorten_estimate(text: str) -> str:
    return text.replace(" to ", ", ").replace("%", "").replace("+", "")


def _format_estimate(value: float, interval: list[float] | None, number_format: str) -> str:
    text = format(value, number_format)
    if interval is None:
        return text
    return f"{text} ({interval[0]:{number_format}} to {interval[1]:{number_format}})"
