"""Prediction rows as lines of JSON, CSV or a text table."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from agecli.inference.prediction import PredictionRow
from agecli.runtime.messages import escape_control_characters, format_count

CSV_COLUMNS = (
    *("path", "age", "low", "high", "p_over", "score", "reason", "x", "y", "width", "height"),
    *("decision", "reason_code", "quality_flags", "range_limited", "model"),
    *("frame", "track", "start", "end", "frame_count"),
)
STANDARD_INPUT = "-"
FORMULA_PREFIXES = tuple("=+-@\t\r\n ")
MIN_PRINTED_PROBABILITY = 5e-4


class RowFormat(Protocol):
    """A line format. Both methods return text that is empty or ends with a newline."""

    def format_header(self) -> str: ...

    def format_row(self, row: PredictionRow) -> str: ...


class JsonFormat:
    """An object on each line, in ASCII."""

    def format_header(self) -> str:
        return ""

    def format_row(self, row: PredictionRow) -> str:
        return json.dumps(row) + "\n"


@dataclass(frozen=True)
class CsvFormat:
    """`CSV_COLUMNS`, and a probability column for each of `age_bins`.

    Control characters are escaped only if `is_terminal`, so that a program gets each path exactly.
    """

    age_bins: Sequence[int] = ()
    is_terminal: bool = False

    def format_header(self) -> str:
        return self._format_cells([*CSV_COLUMNS, *(f"p{age}" for age in self.age_bins)])

    def format_row(self, row: PredictionRow) -> str:
        values = row | {
            "path": _prevent_formula(row["path"]),
            "model": _prevent_formula(row["model"]),
            "quality_flags": " ".join(row["quality_flags"]),
            "range_limited": {True: "true", False: "false"}.get(row["range_limited"]),
        }
        values.update(zip(("x", "y", "width", "height"), row["box"] or (), strict=False))
        probabilities = map((row["distribution"] or {}).get, self.age_bins)
        return self._format_cells([*map(values.get, CSV_COLUMNS), *probabilities])

    def _format_cells(self, cells: list[Any]) -> str:
        if self.is_terminal:
            cells = [escape_control_characters(c) if isinstance(c, str) else c for c in cells]
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(cells)
        return line.getvalue()


def _prevent_formula(path: str) -> str:
    """Prefix `./` where a spreadsheet would evaluate `path`; it still names the same file."""
    return f"./{path}" if path.startswith(FORMULA_PREFIXES) and path != STANDARD_INPUT else path


@dataclass(frozen=True)
class TableFormat:
    """Aligned columns. The path comes last, so that lines can be printed as they arrive."""

    coverage: float
    threshold: float | None = None
    has_decision: bool = False

    def format_header(self) -> str:
        interval, probability = f"{100 * self.coverage:g}% interval", f"P({self.threshold or 0:g}+)"
        return self._join("age", interval, probability, "decision", "face (x, y, w, h)", "image")

    def format_row(self, row: PredictionRow) -> str:
        has_age = row["age"] is not None
        line = self._join(
            f"{row['age']:.1f}" if has_age else "-",
            f"{row['low']:.1f} to {row['high']:.1f}" if has_age else "",
            "" if row["p_over"] is None else f"{row['p_over']:.1%}",
            row["decision"] or "",
            ", ".join(f"{value:.0f}" for value in row["box"] or ()),
            escape_control_characters(_describe_row(row)),
        )
        if distribution := row["distribution"]:
            items = (
                f"{a}:{p:.3f}" for a, p in distribution.items() if p >= MIN_PRINTED_PROBABILITY
            )
            line += f"       {' '.join(items)}\n"
        return line

    def _join(
        self, age: str, interval: str, probability: str, decision: str, box: str, source: str
    ) -> str:
        probability = "" if self.threshold is None else f"{probability:>8}"
        decision = f"  {decision:<8}" if self.has_decision else ""
        return f"{age:>5}  {interval:<14}{probability}{decision}  {box:<21}  {source}\n"


def _describe_row(row: PredictionRow) -> str:
    text = row["path"]
    if row["track"] is not None:
        text += f", track {row['track']}"
    if row["start"] is not None:
        end = "" if row["end"] == row["start"] else f" to {row['end']:.1f}"
        text += f", {row['start']:.1f}{end} s"
        text += (
            f" ({format_count(row['frame_count'], 'frame')})" if end and row["frame_count"] else ""
        )
    elif row["frame"] is not None:
        text += f", frame {row['frame']}"
    if row["reason"]:
        return f"{text}: {row['reason']}"
    notes = [
        *row["quality_flags"],
        *["may be cut off by the model's age range"] * row["range_limited"],
    ]
    return f"{text} ({', '.join(notes)})" if notes else text
