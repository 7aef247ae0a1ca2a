"""Refusing a posterior under an improper prior that does not integrate.

Rays from its centre show a density that falls too slowly, or that levels off. A ray misses a ridge that it follows only
roughly, so Newton's method also descends from far out, and shows whether it comes back.
"""

import math
from typing import NoReturn

import numpy as np

from samplers.moves.target import Frame, Target
from samplers.starts.newton import Modes, descend, heights_at

_FAR = 1e6  # standard deviations. The density must fall by that factor on the way there, and again on as long a way
_BEYOND_FLOATS = 600.0  # nats. A higher plateau is a guard such as log(p + 1e-300), which no chain reaches
_RUN_OFF = 1e100  # a coordinate, or a width, that no proper posterior has
_SINGULAR = 1e10  # a ridge's length over its width, at which only float64's rounding has ended it
_OUTWARDS = 8.0  # the factor of each step out along a ridge, and the first one's length in standard deviations
_STEPS_OUT = 5  # which reach some 30,000 standard deviations, where float64 still resolves the ridge
_ALONG_RIDGE = 12.0  # nats of rise at the first step, under which an axis may follow a ridge. A Gaussian's is 32
_MOST_RIDGES = 2  # that are followed
_ITERATIONS = 4  # of Newton's method at each step


def check_run_off(target: Target, points: np.ndarray) -> None:
    """For walkers whose loss has failed. Under an improper prior they may have gone so far that it overflowed."""
    furthest = points[np.abs(points).max(axis=1).argmax()]
    if not target.prior.proper and np.abs(furthest).max() >= _RUN_OFF:
        _refuse(target, furthest)


def check_rays(target: Target, centre: np.ndarray, axes: np.ndarray) -> None:
    """Along these axes, each a standard deviation long, along the coordinates, and outwards."""
    prior = target.prior
    lenient = target.made_lenient()
    longest = max(np.abs(axes).max(), np.abs(centre).max(), 1.0)
    if not longest < _RUN_OFF:
        _refuse(target, centre if np.abs(centre).max() >= _RUN_OFF else axes[np.abs(axes).max(axis=1).argmax()])
    unbounded = np.concatenate([np.full(leaf.dim, not leaf.proper) for _, leaf in prior.leaves()])
    widest = np.argsort(-np.abs(axes).max(axis=0) * unbounded, kind="stable")[: len(axes)]
    directions = np.vstack([axes, centre, np.arange(prior.dim) == widest[:, None]]) * unbounded
    sizes = np.abs(directions).max(axis=1, keepdims=True)
    directions = (directions / np.maximum(sizes, 1e-300))[sizes[:, 0] > 0]
    directions = np.vstack([directions, -directions])

    def heights(points: np.ndarray) -> np.ndarray:
        return lenient.evaluate(points, prior.holds(points)) - prior.log_density(points)

    with np.errstate(all="ignore"):
        far, further = (heights(centre + times * longest * directions) for times in (_FAR, _FAR**2))
        rise = far - heights(centre[None])
        levels_off = (further - far < math.log(_FAR)) & (rise < _BEYOND_FLOATS)
    if (is_open := (rise < math.log(_FAR)) | levels_off).any():
        _refuse(target, directions[is_open.argmax()])


def check_mode(target: Target, frame: Frame, mode: Modes) -> None:
    """`mode` holds one, and the target is lenient."""
    free = mode.free[0]
    factor = mode.factors[0]
    height = mode.heights[0]
    directions, lengths, _ = np.linalg.svd(factor)
    axes = (directions * lengths).T
    centre = frame.to_points(free[None])[0][0]
    with np.errstate(all="ignore"):
        in_points = frame.to_points(free + axes)[0] - centre
    check_rays(target, centre, np.where(np.isfinite(in_points), in_points, 0.0))
    in_deviations = factor / np.linalg.norm(factor, axis=1, keepdims=True)
    if lengths[0] > _FAR and np.linalg.cond(in_deviations) > _SINGULAR:
        _refuse(target, in_points[0])
    offsets = _OUTWARDS * np.vstack([axes, -axes])
    rises = heights_at(target, frame, free + offsets) - height
    for k in np.argsort(rises, kind="stable")[:_MOST_RIDGES]:
        if rises[k] < _ALONG_RIDGE:
            _follow_ridge(target, frame, mode, offsets[k])


def _follow_ridge(target: Target, frame: Frame, mode: Modes, offset: np.ndarray) -> None:
    """A proper law lets some descent come back, or is by then far lower than at its mode."""
    for _ in range(_STEPS_OUT):
        free = mode.free + offset
        start = Modes.at(free, mode.factors, heights_at(target, frame, free))
        if start.heights[0] == np.inf:
            return
        end = descend(target, frame, start, _ITERATIONS)
        kept = end.free[0] - mode.free[0]
        if kept @ offset < 0.5 * (offset @ offset) or end.heights[0] > mode.heights[0] + 1.0:
            return
        offset = _OUTWARDS * kept
    _refuse(target, kept)


def _refuse(target: Target, direction: np.ndarray) -> NoReturn:
    shown = np.array2string(direction / np.abs(direction).max(), precision=3, suppress_small=True, threshold=12)
    chief = np.abs(direction).argmax()
    spans = target.prior.spans.items()
    block = "".join(f", chiefly in {name}" for name, span in spans if span.start <= chief < span.stop)
    raise ValueError(
        f"the posterior does not integrate: {target.prior!r} is improper, and the loss does not grow along the "
        f"direction {shown}{block}. Use a proper prior, such as Gaussian, or add a penalty to the loss"
    )
