"""Exceptions for failures that a user can correct."""


class AgecliError(ValueError):
    """A failure whose message names the cause; the command line prints it without a traceback."""


class ImageError(AgecliError):
    """One image cannot be used. Commands list it with this reason and continue."""
