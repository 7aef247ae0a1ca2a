"""Markov chains: starting them, warming them up, and running them."""
