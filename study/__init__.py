"""The study harness: `python -m study --help`."""
