"""A log-concave law, carried by its curvature and kept exact by a chain.

The law is a product of factors: one for each row, and those of the prior. Expectation propagation (Minka 2001) stands a
Gaussian *site* in for each, so their product is a Gaussian, which `gaussian.py` keeps. A site is fitted so that the
Gaussian has the mean and the variance of the *tilted* law, in which that one factor is exact. `row_sites.py` and
`prior_sites.py` fit them, and `rounds.py` says when.

Predictions are that Gaussian's mean. Draws come from the exact law, by the Hamiltonian chain of `chain.py`, for which
the Gaussian is the metric. Once the sites are measured to miss next to nothing, the Gaussian itself is drawn from.
"""
