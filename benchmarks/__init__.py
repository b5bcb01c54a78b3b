"""cronfan against its peers, and against itself at scale. Run `python -m benchmarks --help`."""
