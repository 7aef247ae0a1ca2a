"""A user's Numba loss, compiled once more with a point in each lane: its *twin*.

The twin has the same source. Each number that depends on x becomes a vector of lanes, and each such array an array of
them. `numbers.py` and `arrays.py` teach Numba the usual operations on those. A function that needs any other has no
twin, and is called point by point. So are the points of a block that would take different branches.
"""
