"""Positions for labels that overlap neither faces nor each other."""

import math

import cv2
import numpy as np

type Rectangle = tuple[float, float, float, float]  # x, y, width, height

CELL_SIZE = 4  # pixels of the occupancy grid
FOOTER_COST = 1e4


class LabelLayout:
    """The free area of a canvas of `size` (width, height) that has faces at `boxes`.

    Rows from `footer_top` on are below the image, and are used only as a last resort.
    """

    def __init__(self, size: tuple[int, int], boxes: list[Rectangle], footer_top: int) -> None:
        self._footer_row = footer_top // CELL_SIZE
        self._occupied = np.zeros((size[1] // CELL_SIZE, size[0] // CELL_SIZE), np.uint8)
        for box in boxes:
            self._reserve(box)

    def place_label(
        self, box: Rectangle, size: tuple[float, float], max_gap: float
    ) -> Rectangle | None:
        """Reserve and return the free rectangle of `size` nearest to `box`, within `max_gap`."""
        columns, rows = (math.ceil((side + 1) / CELL_SIZE) for side in size)
        x, y, width, height = (value / CELL_SIZE for value in box)
        reach = min(max_gap / CELL_SIZE, sum(self._occupied.shape)) + 1
        left, top = max(int(x - columns - reach), 0), max(int(y - rows - reach), 0)
        right, bottom = int(x + width + columns + reach) + 1, int(y + height + rows + reach) + 1
        window = self._occupied[top : max(bottom, 0), left : max(right, 0)]
        if window.shape[0] < rows or window.shape[1] < columns:
            return None
        sums = cv2.integral(window)
        covered = sums[rows:, columns:] - sums[:-rows, columns:] - sums[rows:, :-columns]
        is_free = covered + sums[:-rows, :-columns] == 0
        offset_x = left + np.arange(is_free.shape[1]) + (columns - width) / 2 - x
        offset_y = (top + np.arange(is_free.shape[0]) + (rows - height) / 2 - y)[:, None]
        gap = np.hypot(
            np.maximum(np.abs(offset_x) - (columns + width) / 2, 0),
            np.maximum(np.abs(offset_y) - (rows + height) / 2, 0),
        )
        # Among equally near positions: centered on the box, and below rather than above it.
        cost = gap + 0.2 * np.abs(offset_x) + 0.02 * np.abs(offset_y) + 1.5 * (offset_y < 0)
        cost += FOOTER_COST * (top + rows + np.arange(len(cost)) > self._footer_row)[:, None]
        cost = np.where(is_free & (gap <= reach), cost, np.inf)
        row, column = np.unravel_index(cost.argmin(), cost.shape)
        if np.isinf(cost[row, column]):
            return None
        label = (float(left + column) * CELL_SIZE, float(top + row) * CELL_SIZE, *size)
        self._reserve((label[0], label[1], size[0] + 1, size[1] + 1))
        return label

    def _reserve(self, rectangle: Rectangle) -> None:
        x, y, width, height = rectangle
        left, top = (max(math.floor(value / CELL_SIZE), 0) for value in (x, y))
        right, bottom = (max(math.ceil(value / CELL_SIZE), 0) for value in (x + width, y + height))
        self._occupied[top:bottom, left:right] = 1
