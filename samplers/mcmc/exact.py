"""Independent draws for a quadratic loss under a Gaussian prior, where the posterior is Gaussian."""

import numpy as np

from samplers.kernels.random import fill_normal, new_stream
from samplers.losses.energy import Term
from samplers.mcmc.chains import Chains, Report
from samplers.priors.base import Prior


class ExactChains(Chains):
    name = "exact"
    max_windows = 0

    def __init__(self, prior: Prior, term: Term, chains: int, rng: np.random.Generator) -> None:
        super().__init__(prior, term)
        assert prior.precision is not None
        precision = term.rate * term.loss.A + np.diag(prior.precision)
        try:
            self.root = np.linalg.inv(np.linalg.cholesky(precision))
        except np.linalg.LinAlgError:
            raise ValueError("rate * A + the prior's precision is not positive definite: no such law exists") from None
        self.mean = self.root.T @ (self.root @ (term.rate * term.loss.b + prior.precision * prior.centre))
        self.states = [new_stream(rng) for _ in range(chains)]

    def advance(self, state: np.ndarray, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        fill_normal(state, values)
        values[:] = self.mean + values @ self.root
        energy[:] = self.term.rate * self.term.loss.evaluate_many(values)
        report(len(values))
