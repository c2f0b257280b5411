"""The allowed values of a parameter, shared by the command line and the Python interface."""

import math
import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from agecli.errors import AgecliError


@dataclass(frozen=True)
class Interval:
    """Finite numbers from `low` to `high`, the string `keyword`, or a name after `prefix`."""

    low: float
    high: float = math.inf
    is_integer: bool = False
    excludes_low: bool = False
    keyword: str | None = None
    prefix: str | None = None

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, str):
            has_name = self.prefix and value.startswith(self.prefix) and value != self.prefix
            return value == self.keyword or bool(has_name)
        number_type = numbers.Integral if self.is_integer else numbers.Real
        if isinstance(value, bool) or not isinstance(value, number_type):
            return False
        number = float(value) if abs(value) < 1e308 else math.inf  # type: ignore[operator]
        is_above_low = number > self.low if self.excludes_low else number >= self.low
        return math.isfinite(number) and is_above_low and number <= self.high

    def __str__(self) -> str:
        noun = "an integer" if self.is_integer else "a number"
        left = "(" if self.excludes_low else "["
        right = "inf)" if math.isinf(self.high) else f"{self.high:.10g}]"
        keyword = f" or {self.keyword!r}" if self.keyword else ""
        prefix = f" or '{self.prefix}NAME'" if self.prefix else ""
        return f"{noun} in {left}{self.low:.10g}, {right}{keyword}{prefix}"


@dataclass(frozen=True)
class Choices:
    """One of a fixed set of values."""

    values: tuple[Any, ...]

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, Hashable) and value in self.values

    def __str__(self) -> str:
        return f"one of {', '.join(map(repr, self.values))}"


type Constraint = Interval | Choices


def check_parameter(name: str, value: Any, constraint: Constraint) -> None:
    """Raise `AgecliError` with the name, the allowed values and `value`, unless it is allowed."""
    if value not in constraint:
        raise AgecliError(f"{name} must be {constraint}, got {value!r}")
