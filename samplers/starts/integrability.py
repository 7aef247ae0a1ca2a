"""Refusing a posterior under an improper prior that does not integrate.

Rays from its centre show a density that falls too slowly, or that levels off. A ray misses a ridge that it follows only
roughly, so Newton's method also descends from far out, and shows whether it comes back. Neither sees a cone that widens
as fast as its density falls, so the warm-up's furthest point is also moved outwards, several coordinates at a time.
"""

import math
from typing import NoReturn

import numpy as np

from samplers.moves.target import Frame, Target
from samplers.starts.newton import Modes, descend, heights_at

_FAR = 1e6  # standard deviations. The density must fall by that factor on the way there, and again on as long a way
_BEYOND_FLOATS = 600.0  # nats. A higher plateau is a guard such as log(p + 1e-300), which no chain reaches
_RUN_OFF = 1e100  # a coordinate, or a width, that no proper posterior has
_WIDEST_CONE = 40  # coordinates. In more, the density at the edge of integrating falls beyond floats on the way out
_LEAST_TAIL_INDEX = 0.01  # of a law that counts as proper. A Cauchy's is 1, and rounding must decide nothing at 0
_SINGULAR = 1e10  # a ridge's length over its width, at which only float64's rounding has ended it
_OUTWARDS = 8.0  # the factor of each step out along a ridge, and the first one's length in standard deviations
_STEPS_OUT = 8  # which reach ten million standard deviations, as a vague penalty may, and float64 resolves the ridge
_ALONG_RIDGE = 12.0  # nats of rise at the first step, under which an axis may follow a ridge. A Gaussian's is 32
_MOST_RIDGES = 2  # that are followed
_ITERATIONS = 4  # of Newton's method at each step


def check_cones(target: Target, points: np.ndarray) -> None:
    """Stretching k coordinates by a factor multiplies the volume by its k-th power, and the density must fall by more.

    The chains' most outlying point is stretched in its most outlying coordinate, then in the two most, and so on.
    """
    offsets = points - np.median(points, axis=0)
    sizes = np.abs(offsets)
    with np.errstate(all="ignore"):
        scores = np.nan_to_num(sizes / np.median(sizes, axis=0), posinf=0.0)
    outlier = scores.max(axis=1).argmax()
    ranks = np.argsort(np.argsort(-scores[outlier]))
    widest = min(int(np.count_nonzero(offsets[outlier])), _WIDEST_CONE)
    counts = np.arange(1, widest + 1)
    directions = offsets[outlier] * (ranks < counts[:, None])
    rise, next_rise = _rises(target, points[outlier], directions)
    falls_slowly = next_rise < (counts + _LEAST_TAIL_INDEX) * math.log(_FAR)
    if (is_open := falls_slowly & (rise < _BEYOND_FLOATS)).any():
        _refuse(target, directions[is_open.argmax()])


def check_rays(target: Target, centre: np.ndarray, axes: np.ndarray) -> None:
    """Along these axes, each a standard deviation long, along the coordinates, and outwards."""
    prior = target.prior
    longest = max(np.abs(axes).max(), np.abs(centre).max(), 1.0)
    if not longest < _RUN_OFF:
        _refuse(target, centre if np.abs(centre).max() >= _RUN_OFF else axes[np.abs(axes).max(axis=1).argmax()])
    unbounded = np.concatenate([np.full(leaf.dim, not leaf.proper) for _, leaf in prior.leaves()])
    widest = np.argsort(-np.abs(axes).max(axis=0) * unbounded, kind="stable")[: len(axes)]
    directions = np.vstack([axes, centre, np.arange(prior.dim) == widest[:, None]]) * unbounded
    sizes = np.abs(directions).max(axis=1, keepdims=True)
    directions = (directions / np.maximum(sizes, 1e-300))[sizes[:, 0] > 0]
    directions = np.vstack([directions, -directions])
    rise, next_rise = _rises(target, centre, longest * directions)
    levels_off = (next_rise < math.log(_FAR)) & (rise < _BEYOND_FLOATS)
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


def _rises(target: Target, start: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By how many nats the density falls from the start to _FAR times each direction, and from there to _FAR**2."""
    lenient = target.made_lenient()

    def heights(points: np.ndarray) -> np.ndarray:
        return lenient.evaluate(points, target.prior.holds(points)) - target.prior.log_density(points)

    with np.errstate(all="ignore"):
        far = heights(start + _FAR * directions)
        further = heights(start + _FAR**2 * directions)
        return far - heights(start[None]), further - far


def _refuse(target: Target, direction: np.ndarray) -> NoReturn:
    shown = np.array2string(direction / np.abs(direction).max(), precision=3, suppress_small=True, threshold=12)
    chief = np.abs(direction).argmax()
    spans = target.prior.spans.items()
    block = "".join(f", chiefly in {name}" for name, span in spans if span.start <= chief < span.stop)
    raise ValueError(
        f"the posterior does not integrate: {target.prior!r} is improper, and the loss does not grow enough along the "
        f"direction {shown}{block}. Use a proper prior, such as Gaussian, or add a penalty to the loss"
    )
