"""Sequential Monte Carlo: weights, the tempering loop, and the population that it carries."""
