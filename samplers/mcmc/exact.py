"""Independent draws for a quadratic loss under a Gaussian prior, where the posterior is Gaussian."""

import numpy as np

from samplers.kernels.random import new_stream
from samplers.losses.conjugate import GaussianLaw
from samplers.losses.energy import Energy, Term
from samplers.mcmc.chains import Chains, Report
from samplers.priors.base import Prior


class ExactChains(Chains):
    name = "exact"
    max_windows = 0

    def __init__(self, prior: Prior, term: Term, law: GaussianLaw, chains: int, rng: np.random.Generator) -> None:
        super().__init__(prior, term)
        self.law = law
        self.states = [new_stream(rng) for _ in range(chains)]

    def advance(self, state: np.ndarray, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        values[:] = self.law.draws(len(values), state)
        energy[:] = Energy(self.term).evaluate_many(values)
        report(len(values))
