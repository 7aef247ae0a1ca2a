"""The owner of the sites' state."""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np

from samplers._numba.lanes import LANES
from samplers._numba.native import INTEGER, REAL, address_for, entry_point, type_of
from samplers.checks import check_memory
from samplers.kernels.blocks import aligned_empty
from samplers.losses.rows import RowLoss
from samplers.losses.scorer import scorer_of
from samplers.online.carrier import Arrays, Carrier
from samplers.online.past import ON_SITES, Past
from samplers.online.settings import Settings
from samplers.online.sites import chain, rounds
from samplers.online.sites import state as layout
from samplers.online.sites.priors import described
from samplers.online.sites.state import MODEL, NUMBERS, State

_LARGEST_BIAS = 0.07  # standard deviations, in the energy of draws that come from the Gaussian in place of the law
_DRAW_CORRELATION = 0.03  # that is left between two draws of one law, on average. The slowest coordinate keeps more
MOST_TRAJECTORIES = 32  # for one draw
_WORK_A_ROUND = 200  # products with the root, roughly, while the chain runs
_VECTOR_NAMES = {
    "mean": layout.MEAN,
    "chain": layout.CHAIN,
    "last_draw": layout.ANCHOR,
    "pass_start": layout.PASS_START,
    "prior_centre": layout.PRIOR_CENTRE,
    "prior_curvature": layout.PRIOR_CURVATURE,
    "prior_slope": layout.PRIOR_SLOPE,
    "norm_direction": layout.NORM_DIRECTION,
}


class SiteCarrier(Carrier):
    code = ON_SITES
    _kernels = rounds.learn, chain.draw, rounds.predict

    def __init__(self, settings: Settings, past: Past, draw_streams: np.ndarray) -> None:
        """With no law yet."""
        super().__init__(settings, past, draw_streams)
        assert isinstance(settings.loss, RowLoss)
        self.loss = settings.loss.loss
        dim = settings.prior.dim
        size = len(past.ledger)
        kind, self._prior = described(settings.prior)
        width = self._prior.shape[1]
        matrices = 2 if kind in (layout.BOX, layout.SIMPLEX) else 1
        check_memory("the learners' covariances", size, matrices * dim, width)
        self.numbers = np.zeros(size, NUMBERS)
        self.numbers["steps"] = chain.FIRST_STEPS
        self.numbers["correlation"] = chain.FIRST_CORRELATION
        self.memory = aligned_empty((size, layout.VECTORS + matrices * dim, width))
        self.memory[:] = 0.0
        self.arrays = self.numbers, self.memory
        self._scorer = scorer_of(self.loss)
        self._probes = _probes(dim)
        self.model = np.zeros(1, MODEL)
        self.model[["prior", "dim", "scorer"]] = kind, dim, self._scorer.address
        self.model["is_own_loss"] = self.loss.function is not None
        self.model["negligible"] = negligible_variance(dim)
        self.model["draw_correlation"] = _DRAW_CORRELATION
        self.model["most_trajectories"] = MOST_TRAJECTORIES
        self.state = self.new_state()
        self._settle_types = type_of(self.state), INTEGER, INTEGER, REAL, REAL
        self.model["settle"] = address_for(rounds.settle, *self._settle_types)
        self.thread_safe = self.needs_no_undo = self.loss.formula is not None
        self.work_a_round = _WORK_A_ROUND * dim * width

    def new_state(self) -> State:
        work = aligned_empty((layout.WORK_ROWS, max(self.memory.shape[2], layout.MOST_POINTS)))
        work[:] = 0.0
        own = self.past.ledger, self.draw_streams, self.numbers, self.memory
        return State(*own, self.model, self._prior, self._probes, self._scorer.parameters, work)

    def start_from_prior(self) -> None:
        """All learners."""
        self.start_again(0)
        self.numbers[1:] = self.numbers[0]
        self.memory[1:] = self.memory[0]

    def start_again(self, k: int) -> bool:
        """False if the sites cannot carry its rows."""
        settle = entry_point(rounds.settle, *self._settle_types)
        return bool(settle(self.state, k, 0, rounds.FROM_PRIOR, self.past.ledger["scale"][k]))

    def is_gaussian(self, k: int) -> bool:
        return chain.is_gaussian.py_func(self.numbers[k], self.model[0])

    def check_unchanged(self, k: int) -> None:
        """Refuse a user's loss that is no longer the one that the rounds met."""
        numbers = self.numbers[k]
        if self.loss.function is not None and self.past.ledger["rows"][k]:
            now = self.loss(numbers["witness_prediction"], numbers["witness_y"])
            if not np.isclose(now, numbers["witness_loss"], rtol=rounds.SAME_LOSS, atol=0):
                raise ValueError(rounds.CHANGED_LOSS)

    def undo_for(self, which: np.ndarray) -> Callable[[], None]:
        """A row's site is backed up when the call first changes it, so this costs nothing for the rows."""
        undo_arrays = super().undo_for(which)
        self.model["call"] += 1

        def undo() -> None:
            undo_arrays()
            for k in which if not self.settings.loss.is_squared else ():
                notes = self.past.notes(k)
                changed = notes[:, layout.BACKED_UP_IN] == self.model["call"]
                notes[changed, : layout.SITE_COLUMNS] = notes[changed, layout.BACKUP : layout.BACKED_UP_IN]

        return undo

    def saved(self, which: np.ndarray) -> Arrays:
        dim = self.settings.prior.dim
        memory = self.memory[which]
        numbers = {name: self.numbers[name][which] for name in NUMBERS.names or ()}
        vectors = {name: memory[:, row, :dim] for name, row in _VECTOR_NAMES.items()}
        root, covariance = np.split(memory[:, layout.VECTORS :, :dim], [dim], axis=1)
        at_probes = memory[:, layout.MISSED_AT_PROBES : layout.MOVED_AT_PROBES + 1, :LANES]
        return numbers | vectors | {"root": root, "covariance": covariance, "at_probes": at_probes}

    def restore(self, which: np.ndarray, saved: Arrays) -> None:
        dim = self.settings.prior.dim
        if not (np.isfinite(saved["root"]).all() and saved["steps"].min() > 0 and np.isfinite(saved["steps"]).all()):
            raise ValueError("the Gaussian or its chain is impossible")
        for name in NUMBERS.names or ():
            self.numbers[name][which] = saved[name]
        for name, row in _VECTOR_NAMES.items():
            self.memory[which, row, :dim] = saved[name]
        self.memory[which, layout.VECTORS :, :dim] = np.concatenate([saved["root"], saved["covariance"]], axis=1)
        self.memory[which, layout.MISSED_AT_PROBES : layout.MOVED_AT_PROBES + 1, :LANES] = saved["at_probes"]


def negligible_variance(dim: int) -> float:
    """What the sites may miss without a chain.

    The Gaussian has the law's means and spreads. Its draws have too much energy by just the variance that is missed,
    beside a standard deviation of sqrt(dim/2).
    """
    return min(layout.NEGLIGIBLE_ALONG_ONE * dim, _LARGEST_BIAS * math.sqrt(dim / 2))


@cache
def _probes(dim: int) -> np.ndarray:
    """A Latin hypercube of normal scores. They are part of the method, and the same for every seed."""
    scores = np.array([NormalDist().inv_cdf((k + 0.5) / LANES) for k in range(LANES)])
    return np.random.default_rng(0).permuted(np.tile(scores / scores.std(), (dim, 1)), axis=1)
