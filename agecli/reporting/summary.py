"""Results as sentences, and as the text that the terminal shows."""

from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.scores import SIGNIFICANCE_LEVEL, Score, Scores, get_primary_metric
from agecli.learning.calibration import GATE_WINDOW_YEARS
from agecli.reporting.score_tables import (
    COLUMNS,
    format_metric,
    format_with_interval,
    tabulate_cumulative_scores,
    tabulate_group_scores,
    tabulate_scores,
    tabulate_threshold_scores,
)
from agecli.runtime.messages import escape_control_characters, format_count


def format_protocol(results: ExperimentResults) -> str:
    """Return how many rows were scored, and by which protocol."""
    noun = "images" if results.has_ages else "rows"
    caveat = " (synthetic faces: no measure of real accuracy)" * results.records.synthetic
    counts = f"{len(results.scored_rows):,} of {results.labeled_count:,}"
    return f"{counts} labeled {noun}, {results.protocol}{caveat}"


def format_threshold_rule(score: Score) -> str:
    """Return the decision rule of `--over`, and the denominator of each rate."""
    age, sizes = score["over"], score["sample_sizes"]
    return (
        f"Accepting estimates of at least {age:g}. Images under {age:g}: "
        f"{sizes['false_accept_rate']:,}; others: {sizes['false_reject_rate']:,}; "
        f"aged 17, for Challenge-25: {sizes['challenge_25']:,}"
    )


def format_gate_scores(score: Score) -> list[str]:
    """Return a line for each rate of the age gate; none without `--max-false-accept`."""
    if "max_false_accept" not in score:
        return []
    age = score["over"]
    descriptions = {
        "gate_false_accept_rate": f"`over` at {max(age - GATE_WINDOW_YEARS, 0):g} to under {age:g}",
        "gate_false_reject_rate": f"`under` at {age:g} to under {age + GATE_WINDOW_YEARS:g}",
        "gate_unsure_rate": "`unsure` at any age",
    }
    return [
        f"Decisions with --max-false-accept {100 * score['max_false_accept']:g}%:",
        *(
            f"  {description}: {format_with_interval(score, key) or 'none'} "
            f"of {format_count(score['sample_sizes'][key], 'image')}"
            for key, description in descriptions.items()
        ),
    ]


def format_conclusions(scores: Scores) -> list[str]:
    """Return sentences on the repeats, the baseline's rows, and which differences hold."""
    (reference, score), *others = scores.items()
    primary = get_primary_metric(score)
    title, number_format = COLUMNS[primary].title, COLUMNS[primary].number_format
    sentences = []
    if score["repeats"] > 1:
        ranges = (
            f"{name} {min(values):{number_format}} to {max(values):{number_format}}"
            for name in scores
            if (values := scores[name][f"{primary}_by_repeat"])
        )
        sentences.append(f"{title} across {score['repeats']} repeats: {', '.join(ranges)}.")
    if (bundled := score["bundled"]) and bundled["n"] < score["n"]:
        own = ", ".join(f"{name} {s['bundled']['own_mae']:.2f}" for name, s in scores.items())
        sentences.append(
            f"MAE on {bundled['n']:,} of these images that the bundled model was not trained on: "
            f"bundled model {bundled['mae']:.2f}, {own}."
        )
    if not others:
        return sentences
    if others[0][1]["p_holm"] is None:
        return [*sentences, "No difference can be tested: the scored rows form a single group."]
    unit = "subject" if score["has_subjects"] else "row"
    sentences.append(
        f"Paired tests of {title} by {unit}, with Holm's correction, at {SIGNIFICANCE_LEVEL:.0%}:"
    )
    for verdict, sign in (("Better than", -1), ("Worse than", 1), ("Not distinguishable from", 0)):
        if names := [name for name, other in others if _get_significant_sign(other) == sign]:
            sentences.append(f"{verdict} {reference}: {', '.join(names)}.")
    return sentences


def format_summary(results: ExperimentResults, scores: Scores, title: str) -> str:
    """Return the text that an experiment prints; `title` heads the column of variant names."""
    score = next(iter(scores.values()))
    lines = [escape_control_characters(format_protocol(results))]
    if len(scores) == 1 and results.has_ages:
        lines += [*_format_single_score(score), tabulate_cumulative_scores(scores).to_text()]
    else:
        lines.append(tabulate_scores(scores, title).to_text())
    lines += format_conclusions(scores)
    if "over" in score:
        table = tabulate_threshold_scores(scores, title)
        lines += ["", format_threshold_rule(score), table.to_text(), *format_gate_scores(score)]
    for name, variant_score in scores.items():
        for column, group_scores in variant_score.get("by", {}).items():
            table = tabulate_group_scores(column, group_scores)
            lines += ["", f"{name} by {column}", table.to_text()]
    return "\n".join(lines)


def _format_single_score(score: Score) -> list[str]:
    baselines = []
    if score["median_mae"] is not None:
        baselines.append(f"median age: {score['median_mae']:.2f}")
    if (bundled := score["bundled"]) and bundled["n"] == score["n"]:
        baselines.append(f"bundled model: {bundled['mae']:.2f}")
    lines = [f"MAE {format_metric(score, 'mae')} years"]
    lines[0] += f"  ({'; '.join(baselines)})" if baselines else ""
    if score["epsilon"] is not None:
        lines.append(f"ε-error {score['epsilon']:.3f}")
    if score["coverage"] is not None:
        lines.append(
            f"{100 * score['nominal_coverage']:g}% intervals: coverage {score['coverage']:.1%}, "
            f"mean width {score['width']:.1f} years"
        )
    return lines


def _get_significant_sign(score: Score) -> int:
    return (1 if score["difference"] > 0 else -1) if score["significant"] else 0
