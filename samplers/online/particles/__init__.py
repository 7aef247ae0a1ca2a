"""Weighted particles, for a law that may have several modes.

`rounds.py` is the compiled round, on the state of `state.py`, and `carrier.py` owns that state in Python. `renewal.py`,
`stage.py` and `pcn.py` renew its particles. What the compiled round cannot do goes to `tracker.py`, which serves any
loss by the general tempering loop. `pilots.py` watches for a new leader on both.
"""
