"""The inputs of `predict`: arguments, directories, a list of paths, and a table of boxes."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agecli.datasets.scan import format_scan_messages, get_relative_paths, scan_source
from agecli.errors import AgecliError
from agecli.media.video import VIDEO_SUFFIXES
from agecli.reporting.prediction_formats import STANDARD_INPUT

logger = logging.getLogger(__name__)


@dataclass
class PredictInputs:
    """The files to predict, each once and in order.

    Attributes
    ----------
    sources : sequence of str
        The files and directories as they were given.
    paths : list of str
    missing_paths : list of str
        Those of `paths` that were named and do not exist.
    standard_input : bytes or None
        The content of the path "-".
    boxes : dict of str to ndarray of shape (n, 4), or None
        With a table of boxes, those of each path that has any.
    """

    sources: Sequence[str]
    paths: list[str]
    missing_paths: list[str]
    standard_input: bytes | None = None
    boxes: dict[str, np.ndarray] | None = None

    def get_relative_paths(self) -> dict[str, str]:
        """Return each path below the deepest directory that contains all existing sources."""
        sources = [s for s in self.sources if s != STANDARD_INPUT and os.path.exists(s)]
        excluded = {STANDARD_INPUT, *self.missing_paths}
        paths = [path for path in self.paths if path not in excluded]
        relative_paths = get_relative_paths(sources, paths) if sources else []
        named = dict(zip(paths, relative_paths, strict=True))
        return named | ({} if self.standard_input is None else {STANDARD_INPUT: "stdin"})


def collect_inputs(
    sources: Sequence[str], standard_input: bytes | None, box_table: str | None, sheet: str | None
) -> PredictInputs:
    """Search the directories among `sources`; without sources, take the paths in `box_table`."""
    table = None
    if box_table is not None:
        from agecli.datasets.box_table import match_boxes, read_box_table

        table = read_box_table(box_table, sheet)
        sources = sources or table.resolve_paths()
    paths: dict[str, str] = {}
    missing_paths, scan_results = [], []
    for source in sources:
        if source == STANDARD_INPUT:
            paths[source] = source
        elif os.path.isdir(source):
            scan_results.append(result := scan_source(source, VIDEO_SUFFIXES))
            for path in result.images:
                paths.setdefault(os.path.abspath(path), path)
        elif (absolute_path := os.path.abspath(source)) not in paths:
            paths[absolute_path] = source
            if not os.path.exists(source):
                missing_paths.append(source)
    for message in format_scan_messages(scan_results):
        logger.info(message)
    if not paths:
        raise AgecliError(f"no images or videos in {', '.join(sources) or 'the list of paths'}")
    inputs = PredictInputs(sources, list(paths.values()), missing_paths, standard_input)
    if table:
        inputs.boxes = match_boxes(table, inputs.paths, [s for s in sources if os.path.isdir(s)])
    return inputs
