"""The entry point of `python -m agecli`."""

from agecli.cli import main

main()
