"""hopsy's Gibbs sampler for a truncated Gaussian, on the weighted l1 ball written as its 2^dim faces.

Thinning inside C++ saves Python's cost for each stored draw, so several thinnings are tried.
"""

from itertools import product

import hopsy
import numpy as np

from benchmarks.chains import peer_side
from benchmarks.measure import Settings, Side


def hopsy_sides(mean, covariance, weights, radius: float, start, settings: Settings) -> list[Side]:
    faces = np.array(list(product((-1.0, 1.0), repeat=len(weights)))) * weights
    problem = hopsy.Problem(faces, np.full(len(faces), radius), hopsy.Gaussian(mean, covariance))

    def side(thinning: int) -> Side:
        chain = hopsy.MarkovChain(problem, hopsy.TruncatedGaussianProposal, starting_point=start)
        rng = hopsy.RandomNumberGenerator(thinning)

        def advance(steps: int) -> np.ndarray:
            return hopsy.sample(chain, rng, steps, thinning=thinning)[1]

        return peer_side(f"hopsy, thinning {thinning}", advance, settings, least=2000)

    return [side(thinning) for thinning in (1, 3, 8)]
