"""Vectorising a user's Numba loss: compiling its source once more, with a point in each lane.

Each number that depends on x becomes a vector of lanes, and each such array an array of them. `numbers.py` and
`arrays.py` teach Numba the usual operations on those, and `fusion.py` joins them into loops. `safety.py` admits only
functions that keep to them, and any other function is called point by point. So are the points of a block that would
take different branches.
"""
