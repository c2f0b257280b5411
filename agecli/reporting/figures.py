"""The figures of the report."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agecli.evaluation.thresholds import ErrorCurve, ReliabilityCurve
from agecli.metrics import CS_LEVELS

# Okabe and Ito's palette, which readers with color vision deficiency can distinguish.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^v<>px"
MAX_LABEL_LENGTH = 32
# Publishers reject Type 3 fonts, matplotlib's default; 42 embeds TrueType.
_RENDER_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "agecli"}


def plot_cumulative_scores(curves: dict[str, list[float]]) -> Figure:
    """Plot CS(m) of each variant."""
    figure, axes = _create_axes("Error level (years)", "Cumulative score (%)")
    for index, fractions in enumerate(curves.values()):
        axes.plot(CS_LEVELS, 100 * np.array(fractions), **_get_line_style(index))
    axes.set(xlim=(0, 10), ylim=(0, 100))
    _add_legend(axes, list(curves), "lower right")
    return figure


def plot_predicted_against_true(true_ages: np.ndarray, estimates: np.ndarray) -> Figure:
    """Plot a two-dimensional histogram of `estimates` against `true_ages`, each `(n,)`."""
    figure, axes = _create_axes("True age", "Predicted age")
    ages = np.concatenate([true_ages, estimates])
    edges = np.arange(np.floor(ages.min()) - 0.5, ages.max() + 2)
    counts = np.histogram2d(estimates, true_ages, [edges, edges])[0]
    axes.imshow(
        np.ma.masked_where(counts == 0, np.log1p(counts)),
        "Blues",
        origin="lower",
        extent=(edges[0], edges[-1]) * 2,
        aspect="auto",
        vmin=-0.7,
        interpolation="none",
    )
    axes.axline((edges[0], edges[0]), slope=1, color=COLORS[1], lw=1)
    return figure


def plot_error_by_age(true_ages: np.ndarray, estimates: np.ndarray) -> Figure:
    """Plot MAE and bias in five-year bins of `true_ages` `(n,)`."""
    figure, axes = _create_axes("True age (five-year bins)", "Years")
    _, bins, sizes = np.unique(true_ages // 5, return_inverse=True, return_counts=True)
    mean_ages, errors = np.bincount(bins, true_ages) / sizes, estimates - true_ages
    for index, values in enumerate((np.abs(errors), errors)):
        axes.plot(mean_ages, np.bincount(bins, values) / sizes, **_get_line_style(index))
    _add_legend(axes, ["MAE", "Bias"], "lower left")
    axes.axhline(0, color="gray", lw=0.8)
    return figure


def plot_distributions(distributions: np.ndarray, true_ages: np.ndarray) -> Figure:
    """Plot `distributions` `(m, MAX_AGE + 1)`, youngest at the bottom, and mark `true_ages`."""
    figure, axes = _create_axes("Age", "Sample faces")
    for level, row in enumerate(np.argsort(true_ages)):
        heights = level + 0.9 * distributions[row] / distributions[row].max()
        axes.fill_between(np.arange(len(heights)), level, heights, color=COLORS[0], alpha=0.6, lw=0)
        axes.plot([true_ages[row]] * 2, [level, level + 0.9], color=COLORS[1])
    max_age = max(np.flatnonzero(distributions.max(0) > 1e-3).max(), true_ages.max())
    axes.set(xlim=(-1, max_age + 2), yticks=[])
    return figure


def plot_error_curves(curves: dict[str, ErrorCurve], threshold_age: float) -> Figure:
    """Plot the false reject against the false accept rate, and mark the cutoff `threshold_age`."""
    figure, axes = _create_axes("False accept rate (%)", "False reject rate (%)")
    for index, curve in enumerate(curves.values()):
        style = _get_line_style(index)
        style["ms"] = 6
        axes.plot(
            100 * curve.false_accept_rates,
            100 * curve.false_reject_rates,
            markevery=[int(np.abs(curve.cutoffs - threshold_age).argmin())],
            **style,
        )
    # A square-root scale spreads out the low rates that matter, and still shows zero.
    scale = {"functions": (lambda x: np.sqrt(np.maximum(x, 0)), np.square)}
    axes.set_xscale("function", **scale)
    axes.set_yscale("function", **scale)
    ticks = [0, 1, 5, 10, 20, 40, 60, 80, 100]
    axes.set(xlim=(0, 100), ylim=(0, 100), xticks=ticks, yticks=ticks)
    _add_legend(axes, list(curves), "upper right")
    return figure


def plot_reliability(curves: dict[str, ReliabilityCurve], threshold_age: float) -> Figure:
    """Plot the observed rate of ages of at least `threshold_age` against its probability."""
    figure, axes = _create_axes(
        f"Predicted probability of age ≥ {threshold_age:g}", "Observed fraction"
    )
    for index, curve in enumerate(curves.values()):
        axes.plot(curve.probabilities, curve.observed_rates, **_get_line_style(index))
    _add_legend(axes, list(curves), "upper left")
    axes.axline((0, 0), slope=1, color="gray", lw=0.8, ls="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return the figure as "svg" or "pdf", without a date, so that it is reproducible."""
    content = io.BytesIO()
    metadata = {"Date" if file_format == "svg" else "CreationDate": None}
    with matplotlib.rc_context(_RENDER_SETTINGS):
        figure.savefig(content, format=file_format, metadata=metadata)
    return content.getvalue()


def _create_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((4.8, 3.6))
    axes = figure.add_axes((0.13, 0.14, 0.83, 0.83), xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _get_line_style(index: int) -> dict[str, Any]:
    color, marker = COLORS[index % len(COLORS)], MARKERS[index % len(MARKERS)]
    return {"color": color, "marker": marker, "ms": 3.5, "lw": 1.2}


def _add_legend(axes: Axes, names: list[str], location: Any) -> None:
    labels = [n if len(n) <= MAX_LABEL_LENGTH else f"{n[: MAX_LABEL_LENGTH - 1]}…" for n in names]
    legend = axes.legend(
        axes.lines, labels, frameon=False, fontsize=8, loc=location, ncols=1 + len(names) // 11
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
