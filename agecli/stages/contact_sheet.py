"""A grid of evenly spaced crops from `faces.h5`, for visual inspection."""

import math

import cv2
import numpy as np

from agecli.datasets.records import Records
from agecli.faces.geometry import CROP_SIZE
from agecli.store.work_directory import WorkDirectory

CONTACT_SHEET_NAME = "contact-sheet.jpg"
MAX_COLUMN_COUNT, MAX_TILE_COUNT = 10, 60


def write_contact_sheet(work_directory: WorkDirectory, records: Records) -> None:
    """Write the contact sheet, with each crop's age from `records` in its corner."""
    rows = sorted(set(np.linspace(0, len(records) - 1, MAX_TILE_COUNT).astype(int).tolist()))
    column_count = min(len(rows), MAX_COLUMN_COUNT)
    height, width = math.ceil(len(rows) / column_count) * CROP_SIZE, column_count * CROP_SIZE
    sheet = np.full((height, width, 3), 255, np.uint8)
    with work_directory.open("faces") as faces:
        crops = faces.open_dataset("images")
        for index, row in enumerate(rows):
            tile = cv2.cvtColor(crops[row], cv2.COLOR_RGB2BGR)
            if not math.isnan(age := records.age[row]):
                tile[-18:, :42] = 0
                origin = (3, CROP_SIZE - 4)
                cv2.putText(tile, f"{age:.3g}", origin, 0, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
            top, left = (CROP_SIZE * position for position in divmod(index, column_count))
            sheet[top : top + CROP_SIZE, left : left + CROP_SIZE] = tile
    content = cv2.imencode(".jpg", sheet)[1].tobytes()
    work_directory.get_output_directory().write(CONTACT_SHEET_NAME, content)
