"""Calling a function of the user's on many points: in Python, compiled, or in the lanes."""
