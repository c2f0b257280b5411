"""Tables as text, Markdown, LaTeX and CSV. Users' text stays text in each format."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or \midrule, these would start an optional argument
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "ε": r"$\epsilon$",
    "λ": r"$\lambda$",
    "Δ": r"$\Delta$",
}
_MINUS_SIGN = re.compile(r"(?<![\w)])-(?=\d)")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass
class Table:
    """A table of strings.

    Attributes
    ----------
    header : list of str
    rows : list of list of str
    best_cells : set of tuple
        The `(row, column)` indices of the cells to print in bold.
    footer_row_count : int
        The number of last rows, such as baselines, that a rule separates from the others.
    """

    header: list[str]
    rows: list[list[str]]
    best_cells: set[tuple[int, int]] = field(default_factory=set)
    footer_row_count: int = 0

    def to_text(self) -> str:
        """Return aligned columns for a terminal."""
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
        )

    def to_markdown(self) -> str:
        """Return a GitHub-flavored Markdown table."""
        header, *rows = self._format_cells(_escape_markdown, "**{}**")
        lines = [header, ["---"] * len(header), *rows]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)

    def to_latex(self) -> str:
        """Return a `tabular` environment that requires the `booktabs` package."""
        cells = self._format_cells(_escape_latex, r"\textbf{{\boldmath {}}}")
        header, *rows = (" & ".join(line) + r" \\" for line in cells)
        if self.footer_row_count:
            rows.insert(-self.footer_row_count, r"\midrule")
        lines = [
            r"% Requires \usepackage{booktabs}",
            rf"\begin{{tabular}}{{@{{}}l{'r' * (len(self.header) - 1)}@{{}}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"),
        ]
        return "\n".join(lines) + "\n"

    def _format_cells(self, escape: Callable[[str], str], bold_format: str) -> list[list[str]]:
        lines = [list(map(escape, line)) for line in (self.header, *self.rows)]
        for row, column in self.best_cells:
            lines[row + 1][column] = bold_format.format(lines[row + 1][column])
        return lines


def format_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Return CSV; text that a spreadsheet would run as a formula gets a leading apostrophe."""
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return content.getvalue()


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\|`*_<>\[])", r"\\\1", text)


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(c, c) for c in _MINUS_SIGN.sub("−", text))
