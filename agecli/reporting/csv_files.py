"""Scores and predictions as CSV, with plain numbers for further analysis."""

import math
from typing import Any

import numpy as np

from agecli.evaluation.label_columns import get_label_columns
from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.scores import Scores
from agecli.evaluation.thresholds import DECISION_CODES, ErrorCurve
from agecli.metrics import CS_LEVELS, DISTRIBUTION_METRICS
from agecli.reporting.tables import format_csv
from agecli.runtime.messages import escape_control_characters

RESERVED_COLUMNS = ("path", "age", "fold", "repeat", "age_std", "subject", "split")
_LEADING_KEYS = "n labelled folds mae mae_std median_mae epsilon kl active fit_seconds difference"


def format_score_csv(scores: Scores, title: str) -> str:
    """Return `table.csv`: a row for each variant, with every numeric score."""
    rows = []
    for name, score in scores.items():
        row = {title.lower(): name} | {key: score.get(key) for key in _LEADING_KEYS.split()}
        row["difference_low"], row["difference_high"] = score.get("interval") or (None, None)
        for key in ("cs", "cs_whole"):
            row |= {f"{key}{m}": score[key] and score[key][m] for m in CS_LEVELS}
        row |= {key: value for key, value in score.items() if isinstance(value, int | float)}
        for key in ("bundled", "mean_distribution"):
            row |= {f"{key}_{k}": value for k, value in (score.get(key) or {}).items()}
        for key, interval in score["confidence_intervals"].items():
            row[f"{key}_low"], row[f"{key}_high"] = interval or (None, None)
        rows.append(row)
    header = list(dict.fromkeys(key for row in rows for key in row))
    return format_csv([header, *(list(map(row.get, header)) for row in rows)])


def format_group_csv(scores: Scores, title: str) -> str:
    """Return `groups.csv`: a row for each variant, label column, category and metric."""
    rows: list[list[Any]] = [[title.lower(), "column", "group", "n", "mean_age", "metric"]]
    rows[0] += ["value", "low", "high", "adjusted", "adjusted_low", "adjusted_high"]
    for name, score in scores.items():
        for column, group_scores in score["by"].items():
            for category, raw in group_scores.items():
                prefix = [name, column, escape_control_characters(category)]
                for key in raw["confidence_intervals"]:
                    rows.append([*prefix, raw["sample_sizes"][key], raw["mean_age"], key])
                    for part in (raw, raw.get("age_adjusted")):
                        interval = part and part["confidence_intervals"][key]
                        rows[-1] += [part and part[key], *(interval or (None, None))]
    return format_csv(rows)


def format_error_curve_csv(curves: dict[str, ErrorCurve], title: str) -> str:
    """Return `threshold.csv`: the error rates of each variant at each cutoff."""
    rows = [
        [name, *values]
        for name, curve in curves.items()
        for values in np.column_stack(
            [curve.cutoffs, curve.false_accept_rates, curve.false_reject_rates]
        ).tolist()
    ]
    return format_csv([[title.lower(), "cutoff", "false_accept_rate", "false_reject_rate"], *rows])


def format_prediction_csv(results: ExperimentResults) -> str:
    """Return `predictions.csv`: a row for each scored image and repeat."""
    records, rows, repeat_count = results.records, results.scored_rows, len(results.folds)

    def repeat_text(values: np.ndarray) -> list[str]:
        return list(map(escape_control_characters, values[rows])) * repeat_count

    def flatten_numbers(values: np.ndarray, decimals: int = 6) -> list[float | None]:
        numbers = np.broadcast_to(values, results.folds.shape)[:, rows].round(decimals)
        return [None if math.isnan(value) else value for value in numbers.ravel().tolist()]

    columns: dict[str, list[Any]] = {
        "path": repeat_text(records.path),
        "age": flatten_numbers(records.age),
        "fold": flatten_numbers(results.folds),
    }
    if results.has_ages:
        columns |= {k: flatten_numbers(v.columns["age"], 3) for k, v in results.variants.items()}
    keys = ("low", "high", "p_over") if results.has_ages else DISTRIBUTION_METRICS
    for name, variant in results.variants.items():
        prefix = f"{name}_" if len(results.variants) > 1 else ""
        for key in filter(variant.columns.__contains__, keys):
            decimals = 3 if key in ("low", "high") else 6
            columns[prefix + key] = flatten_numbers(variant.columns[key], decimals)
        if "decision" in variant.columns:
            names = {code: decision for decision, code in DECISION_CODES.items()}
            columns["decision"] = [names[code] for code in variant.columns["decision"][0, rows]]
    if repeat_count > 1:
        columns["repeat"] = flatten_numbers(np.arange(repeat_count)[:, None])
    if not np.isnan(records.age_std).all():
        columns["age_std"] = flatten_numbers(records.age_std)
    for name, values in get_label_columns(records).items():
        while name in columns:
            name = f"label_{name}"
        columns[name] = repeat_text(values)
    header = list(map(escape_control_characters, columns))
    return format_csv([header, *zip(*columns.values(), strict=True)])
