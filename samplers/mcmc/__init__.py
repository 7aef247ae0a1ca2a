"""Markov chains: choosing a method, warming it up, and running it."""
