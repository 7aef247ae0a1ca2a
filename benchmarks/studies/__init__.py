"""Studies of accuracy: `python -m benchmarks.studies [NAME ...]` prints their tables, and draws into docs/images."""
