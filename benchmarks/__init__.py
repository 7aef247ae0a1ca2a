"""Speed beside the peers: `python -m benchmarks`, then `python -m benchmarks.plot`. Needs Linux and the extra `bench`.

A workload is a function that takes `Settings` and yields `Row`s. List it in `benchmarks.registry`. It uses only
the packages' public names, so that `--against` can run it on another commit.
"""
