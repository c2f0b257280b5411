"""The scores of an experiment, as the dictionaries that `--json` prints."""

from typing import Any

import numpy as np

from agecli.evaluation.label_columns import AGE_COLUMN, categorize_rows
from agecli.evaluation.predictions import Predictions
from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.row_metrics import RATE_METRICS, compute_row_metrics
from agecli.evaluation.statistics import (
    Estimate,
    apply_holm_correction,
    compute_fold_std,
    estimate_age_adjusted_means,
    estimate_mean,
)
from agecli.metrics import cumulative_score

SIGNIFICANCE_LEVEL = 0.05
# Keys that every score has, as None where the metric does not apply.
_CONSTANT_KEYS = "mae mae_std cs cs_whole median_mae bundled epsilon kl coverage width"

type Score = dict[str, Any]
type Scores = dict[str, Score]
type RowMetrics = dict[str, np.ndarray]


def get_primary_metric(score: Score) -> str:
    """Return the key of the metric that differences and tests use."""
    return "kl" if score["mae"] is None else "mae"


def compute_scores(results: ExperimentResults) -> Scores:
    """Return the score of each variant; `docs/experiments.md` lists the keys."""
    scores, primary_values = {}, {}
    for name, variant in results.variants.items():
        metrics = compute_row_metrics(results, variant)
        scores[name] = _score_variant(results, variant, metrics)
        primary_values[name] = metrics[get_primary_metric(scores[name])].mean(0)
    _add_paired_tests(scores, primary_values, results.groups[results.scored_rows])
    return scores


def compute_group_scores(results: ExperimentResults, metrics: RowMetrics, column: str) -> Scores:
    """Return every metric for each category of the label `column`, raw and adjusted for age."""
    rows = results.scored_rows
    names, categories = categorize_rows(results.records, rows, column)
    groups, ages = results.groups[rows], results.records.age[rows]
    means = {metric: values.mean(0) for metric, values in metrics.items()}
    adjusted = {}
    if results.has_ages and column.casefold() != AGE_COLUMN:
        adjusted = {
            metric: estimate_age_adjusted_means(values, groups, categories, ages)
            for metric, values in means.items()
        }
    scores = {}
    for index, name in enumerate(names):
        mask = categories == index
        score: Score = {"n": int(mask.sum())}
        score["mean_age"] = float(ages[mask].mean()) if results.has_ages else None
        score |= _summarize({k: estimate_mean(v[mask], groups[mask]) for k, v in means.items()})
        if adjusted:
            score["age_adjusted"] = _summarize({k: v.get(index) for k, v in adjusted.items()})
        scores[name] = score
    return scores


def collect_messages(results: ExperimentResults, scores: Scores) -> list[str]:
    """Return what a reader must know to interpret `scores`."""
    messages = list(results.selection.messages)
    for name, variant in results.variants.items():
        messages += variant.messages
        score = scores[name]
        if score["median_mae"] is not None and score["mae"] > 0.98 * score["median_mae"]:
            messages.append(f"{name} learned nothing useful: it does no better than the median age")
        if "mean_distribution" in score and score["kl"] > score["mean_distribution"]["kl"]:
            messages.append(f"{name} has a higher KL divergence than the mean distribution")
    return list(dict.fromkeys(messages))


def _score_variant(results: ExperimentResults, variant: Predictions, metrics: RowMetrics) -> Score:
    rows = results.scored_rows
    groups, folds = results.groups[rows], results.folds[:, rows]
    score: Score = {
        "n": len(rows),
        "labelled": results.labeled_count,
        "missing": variant.missing_count,
        "folds": len(np.unique(folds[0])),
        "repeats": len(folds),
        "synthetic": results.records.synthetic,
        "has_subjects": any(results.records.subject[rows]),
        "active": _compute_mean(variant.columns["active"]) if "active" in variant.columns else None,
        "fit_seconds": _compute_mean(np.array(variant.fit_seconds)),
    }
    score |= dict.fromkeys(_CONSTANT_KEYS.split())
    score |= _summarize({k: estimate_mean(v.mean(0), groups) for k, v in metrics.items()})
    primary = get_primary_metric(score)
    fold_stds = list(map(compute_fold_std, metrics[primary], folds, strict=True))
    score[f"{primary}_std"] = _compute_mean(np.array(fold_stds, float))
    if len(folds) > 1:
        score[f"{primary}_by_repeat"] = metrics[primary].mean(1).tolist()
    if results.has_ages:
        score |= _score_ages(results, variant, metrics)
    elif results.baseline:
        baseline_metrics = compute_row_metrics(results, results.baseline)
        score["mean_distribution"] = {k: float(v.mean()) for k, v in baseline_metrics.items()}
    if columns := results.options.group_columns:
        score["by"] = {column: compute_group_scores(results, metrics, column) for column in columns}
    return score


def _score_ages(results: ExperimentResults, variant: Predictions, metrics: RowMetrics) -> Score:
    rows, options = results.scored_rows, results.options
    true_ages, estimates = results.records.age[rows], variant.columns["age"][:, rows].ravel()
    repeated_ages = np.tile(true_ages, len(results.folds))
    score: Score = {
        "cs": cumulative_score(repeated_ages, estimates).tolist(),
        # Without rounding, a method that predicts whole years gains half a year at each level.
        "cs_whole": cumulative_score(np.rint(repeated_ages), np.rint(estimates)).tolist(),
        "nominal_coverage": options.coverage if "coverage" in metrics else None,
    }
    if results.baseline:
        medians = results.baseline.columns["age"][:, rows]
        score["median_mae"] = float(np.abs(medians - true_ages).mean())
    if results.bundled_ages is not None:
        errors = np.abs(results.bundled_ages[rows] - true_ages)
        if (is_known := ~np.isnan(errors)).any():
            score["bundled"] = {
                "n": int(is_known.sum()),
                "mae": float(errors[is_known].mean()),
                "own_mae": float(metrics["mae"][:, is_known].mean()),
            }
    if options.max_false_accept is not None:
        score["max_false_accept"] = options.max_false_accept
    if options.threshold_age is not None:
        score["over"] = options.threshold_age
    return score


def _add_paired_tests(scores: Scores, values: dict[str, np.ndarray], groups: np.ndarray) -> None:
    """Test the difference of each variant's per-row `values` from the first variant's."""
    reference, *names = scores
    for name in names:
        estimate = estimate_mean(values[name] - values[reference], groups)
        assert estimate
        scores[name] |= {
            "difference": estimate.value,
            "interval": estimate.compute_interval(),
            "p_value": estimate.compute_p_value(),
            "p_holm": None,
            "significant": False,
        }
    tested = [scores[name] for name in names if scores[name]["p_value"] is not None]
    adjusted = apply_holm_correction(np.array([score["p_value"] for score in tested]))
    for score, p_value in zip(tested, adjusted.tolist(), strict=True):
        score |= {"p_holm": p_value, "significant": p_value < SIGNIFICANCE_LEVEL}


def _summarize(estimates: dict[str, Estimate | None]) -> Score:
    """Return each metric's value, with its `confidence_intervals` and `sample_sizes` entries."""
    values, intervals = dict.fromkeys(estimates), dict.fromkeys(estimates)
    for name, estimate in estimates.items():
        if estimate:
            is_rate = name in RATE_METRICS
            limits = (-np.inf if name == "bias" else 0, 1 if is_rate else np.inf)
            interval = estimate.compute_interval(is_rate)
            values[name] = float(np.clip(estimate.value, *limits))
            intervals[name] = interval and np.clip(interval, *limits).tolist()
    sizes = {name: estimate.row_count if estimate else 0 for name, estimate in estimates.items()}
    return values | {"confidence_intervals": intervals, "sample_sizes": sizes}


def _compute_mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
