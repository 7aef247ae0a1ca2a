"""Markov moves, one file each. Each leaves its target exactly invariant. `base.py` has the interface."""
