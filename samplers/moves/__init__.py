"""Markov moves. Each leaves its target exactly invariant."""
