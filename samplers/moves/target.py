"""The law that a move leaves invariant: exp(-energy) * prior."""

from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from samplers.folding import folded
from samplers.losses.conjugate import GaussianLaw, conjugate_law, gram_form
from samplers.losses.energy import Energy, bad_loss
from samplers.losses.quadratic import QuadraticLoss
from samplers.priors.base import Prior

_NEGLIGIBLE = 25.0  # nats above a walker, and beyond the usual range in so many dimensions: the posterior is not there
_EDGE_PRECISION = 2.0**-12  # to which the edge of the failures is found, as a share of its distance from a walker
_MOST_HALVINGS = 100  # of the way to a point that fails, which a heavy-tailed proposal can put 1e20 times as far out


class Walkers(NamedTuple):
    """Points at which the posterior lies, from which a failure of the loss is judged to be near or far out."""

    points: np.ndarray
    energy: np.ndarray


class Target:
    """A loss that is NaN, or fails in its arithmetic, is an error where the posterior lies. Far out it forbids the
    point, as it does everywhere while the target is `lenient`, in the search for a start.
    """

    def __init__(self, prior: Prior, energy: Energy, threads: int = 1, *, lenient: bool = False) -> None:
        self.prior = prior
        self.energy = energy
        self.threads = threads
        self.lenient = lenient
        self.met_forbidden = False

    def made_lenient(self) -> "Target":
        return Target(self.prior, self.energy, self.threads, lenient=True)

    @property
    def log_concave(self) -> bool:
        """Whether it is known to be, and so to have one mode and light tails."""
        return self.prior.log_concave and self.energy.convex

    @property
    def may_be_funnel(self) -> bool:
        """Some losses, such as a linear model's, have one scale all over. Their prior may not."""
        is_even = not any(getattr(term.loss, "may_be_funnel", True) for term in self.energy.terms)
        return not (self.log_concave or (is_even and not self.prior.hides_mass))

    @property
    def differentiable(self) -> bool:
        return self.prior.connected and self.prior.differentiable and self.energy.differentiable

    @cached_property
    def gaussian_law(self) -> GaussianLaw | None:
        return conjugate_law(self.prior, self.energy)

    @cached_property
    def cut_quadratic(self) -> QuadraticLoss | None:
        """The energy, if it is a convex quadratic and the prior is uniform within a boundary."""
        quadratic = gram_form(self.prior, self.energy) if self.prior.uniform else None
        return quadratic if quadratic is not None and quadratic.is_convex() else None

    def evaluate(
        self, points: np.ndarray, inside: np.ndarray | None = None, walkers: Walkers | None = None
    ) -> np.ndarray:
        """The energies. Where `inside` is False the loss is not asked, and the energy is +inf."""
        if inside is not None and not inside.all():
            energy = np.full(len(points), np.inf)
            energy[inside] = self.evaluate(points[inside], walkers=walkers)
            return energy
        energy = self.energy.evaluate_many(points, self.threads, lenient=True)
        if not np.isfinite(energy).all():
            self.met_forbidden = True
            failed = np.isnan(energy)
            self.check_far_out(points[failed], walkers)
            energy[failed] = np.inf
        return energy

    def raise_any_failure(self, points: np.ndarray) -> None:
        """Where every point is forbidden, a loss that fails at one of them is the likely cause."""
        failed = np.isnan(self.energy.evaluate_many(points, self.threads, lenient=True))
        if failed.any():
            self.raise_failure(points[failed.argmax()])

    def check_far_out(self, failed: np.ndarray, walkers: Walkers | None) -> None:
        """Raise unless the density becomes negligible on the way from a walker to each of these points."""
        if self.lenient or not len(failed):
            return
        if walkers is None:
            self.raise_failure(failed[0])
        points, energy = walkers
        heights = energy - self.prior.log_density(points)
        highest = np.median(heights) + _NEGLIGIBLE + 5 * np.sqrt(self.prior.dim)
        walker = points[heights.argmin()]
        near = np.tile(walker, (len(failed), 1))
        far = failed
        middle = failed
        for _ in range(_MOST_HALVINGS):
            if not self.prior.holds(middle).all():
                break
            heights = self.energy.evaluate_many(middle, lenient=True) - self.prior.log_density(middle)
            fails = np.isnan(heights)[:, None]
            is_open = ~(heights > highest)
            near = np.where(fails, near, middle)[is_open]
            far = np.where(fails, middle, far)[is_open]
            failed = failed[is_open]
            if not len(failed):
                return
            is_at_edge = np.abs(far - near).max(axis=1) < _EDGE_PRECISION * np.abs(near - walker).max(axis=1)
            if is_at_edge.any():
                self.raise_failure(failed[is_at_edge.argmax()])
            middle = (near + far) / 2
        self.raise_failure(failed[0])

    def raise_failure(self, point: np.ndarray) -> NoReturn:
        """Raise what the loss or its gradient does at a point where it fails."""
        self.energy.evaluate_many(point[None].copy())
        for loss, *_ in self.energy.terms if self.energy.differentiable else ():
            loss.gradient_many(point[None].copy())
        raise bad_loss(point)


class Frame(NamedTuple):
    """A prior's free coordinates under one tuning. A symmetric target is kept to the half x . axis >= 0."""

    prior: Prior
    tuning: np.ndarray
    axis: np.ndarray | None = None

    def keeps_light_tails(self, target: Target) -> bool:
        """Whether the law is known to be log-concave in these coordinates. A curved map does not keep that."""
        linear = self.prior.linear_map
        return target.log_concave and linear is not None and self.tuning[0] == linear[0][0]

    def to_free(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.prior.to_free(folded(points, self.axis), self.tuning, rng)

    def to_points(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the prior's log density in free coordinates, which is -inf where there is no point."""
        points, log_density = self.prior.to_points(free, self.tuning)
        if self.axis is not None:
            log_density[points @ self.axis < 0] = -np.inf
        return points, log_density
