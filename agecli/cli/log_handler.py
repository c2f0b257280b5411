"""Printing the package's log messages on standard error."""

import logging
import sys

from agecli.runtime.messages import escape_control_characters


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(record.getMessage()), file=sys.stderr, flush=True)


_HANDLER = _StandardErrorHandler()


def configure_logging() -> None:
    """Send messages of level INFO and above to standard error."""
    logger = logging.getLogger("agecli")
    logger.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
