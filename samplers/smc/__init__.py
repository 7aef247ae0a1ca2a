"""Sequential Monte Carlo: weights, the tempering loop, and its compiled form for a linear model."""
