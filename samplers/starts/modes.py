"""The search for a posterior's modes: screen many points, descend from the best, and look for other basins."""

import numpy as np

from samplers.folding import folded
from samplers.moves.fit import MAX_DENSE, Preconditioner, StudentFit, fit_student, tuned_frame
from samplers.moves.target import Frame, Target
from samplers.starts.integrability import check_mode
from samplers.starts.newton import Modes, descend, heights_at
from samplers.starts.plateaus import scan_plateau

# Under a vague prior the parameters are of moderate size as a rule, and a loss often overflows at the prior's draws.
_SCALES = np.array([0.3, 1.0, 1.0, 1.0, 3.0, 10.0, 30.0, 300.0])
_WIDTHS_AWAY = np.array([10.0, 30.0, 100.0, 300.0, 1000.0])
_FAR_FROM_ZERO = 30.0  # beyond which a free coordinate is a location, since no log of a scale is
_MOST_SEARCHES = 3  # for other basins. The first descent may have ended on a plateau
_FIRST_WIDTH = 0.1  # of a start's factor, relative to its distance from 0, up to the prior's own width
_TOWARDS = 0.05  # of the way to the best mode, over which a point's height must fall if it lies in that basin
_SAME_MODE = 3.0  # standard deviations
_NEGLIGIBLE = 12.0  # nats of mass below the best mode
_MOST_WIDER = 30.0  # in each direction


def screened(target: Target, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points at which the loss is finite, their energies, and the group of each: a prior's draws, or a scale."""
    prior = target.prior
    groups = rng.integers(len(_SCALES), size=count // 2 if prior.proper else count)
    points = prior.pulled_inside(_SCALES[groups, None] * rng.standard_normal((len(groups), prior.dim)))
    inside = prior.holds(points)
    points = points[inside]
    groups = groups[inside]
    if prior.proper:
        draws = prior.scattered(count - len(points) // 2, rng)
        points = np.vstack([points, draws])
        groups = np.append(groups, -1 - np.arange(len(draws)) % 4)
    energy = target.evaluate(points)
    allowed = energy < np.inf
    if not allowed.any():
        target.raise_any_failure(points)
        raise ValueError(f"the loss is +inf at all {len(points)} points that were tried: give a start with init")
    return points[allowed], energy[allowed], groups[allowed]


def find_modes(
    target: Target, screening: int, starts: int, scans_plateaus: bool, rng: np.random.Generator
) -> tuple[Frame, Modes]:
    """The distinct modes that hold any mass, the heaviest first. The target is lenient.

    If the way to the most mass led on into a funnel's neck, its end is returned alone.
    """
    frame = Frame(target.prior, target.prior.first_tuning())
    points, energy, groups = screened(target, screening, rng)
    free = frame.to_free(points, rng)
    heights = energy - frame.to_points(free)[1]
    # The best of each group, then the second best of each, and so on.
    order = np.lexsort((heights, groups))
    ranks = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    first = order[np.lexsort((heights[order], ranks))[:starts]]
    found = descend(target, frame, _starts_at(free[first], heights[first]))
    if found.in_neck[found.peaks.argmax()]:
        return frame, found.taken(np.array([found.peaks.argmax()]))
    if not target.prior.proper:
        check_mode(target, frame, found.taken(np.array([np.where(found.in_neck, np.inf, found.heights).argmin()])))
    modes = _distinct(target, found)
    if scans_plateaus and len(dips := scan_plateau(target, frame, modes.free[0], starts, rng)):
        modes = _with(target, modes, descend(target, frame, _starts_at(dips, heights_at(target, frame, dips))))
    for _ in range(_MOST_SEARCHES if starts > 1 else 0):
        nearby = _neighbourhood(frame, modes, screening // 4, rng)
        best = modes.log_masses[0]
        free = np.vstack([free, nearby])
        heights = np.append(heights, heights_at(target, frame, nearby))
        is_elsewhere = heights < np.inf
        for mode in modes.free[:starts]:
            for centre in (mode, -mode) if target.energy.symmetric else (mode,):
                nearer = free[is_elsewhere] + _TOWARDS * (centre - free[is_elsewhere])
                is_elsewhere[is_elsewhere] = heights_at(target, frame, nearer) > heights[is_elsewhere]
        others = np.flatnonzero(is_elsewhere)[np.argsort(heights[is_elsewhere], kind="stable")[:starts]]
        if len(others):
            modes = _with(target, modes, descend(target, frame, _starts_at(free[others], heights[others])))
        if modes.log_masses[0] < best + 1.0:  # no new leader, whose neighbourhood would be unknown
            break
    if not target.prior.proper and modes.heights.min() < found.heights.min():
        check_mode(target, frame, modes.taken(np.array([modes.heights.argmin()])))
    return frame, modes


def beside_neck(target: Target, frame: Frame, neck: Modes, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points in a funnel's mouth, the best first. A point stands for a volume, so the densest alone would not do.

    They are screened around 0; around the most mass that the descent met; and around that with only its far
    coordinates kept, for data that lie far from 0 with a scale near 1.
    """
    peak = neck.peak_free[0]
    dim = target.prior.dim
    centres = np.array([np.zeros(dim), peak, np.where(np.abs(peak) > _FAR_FROM_ZERO, peak, 0.0)])
    scales = rng.choice(_SCALES, count)
    free = rng.choice(centres, count) + scales[:, None] * rng.standard_normal((count, dim))
    heights = heights_at(target, frame, free)
    best = np.argsort(heights - dim * np.log(scales), kind="stable")
    return frame.to_points(free[best[heights[best] < np.inf]])[0]


def _with(target: Target, modes: Modes, others: Modes) -> Modes:
    return _distinct(target, Modes(*map(np.concatenate, zip(modes, others, strict=True))))


def _neighbourhood(frame: Frame, modes: Modes, count: int, rng: np.random.Generator) -> np.ndarray:
    """Where a vague prior's draws do not come: some widths from the first mode, and at it with two coordinates swapped.

    A mixture model has its other modes at such swaps.
    """
    mode = modes.free[0]
    dim = modes.free.shape[1]
    offsets = rng.standard_normal((count, dim)) @ modes.factors[0].T * rng.choice(_WIDTHS_AWAY, (count, 1))
    first, second = np.tril_indices(dim, -1)
    point = frame.to_points(mode[None])[0][0]
    pairs = rng.permutation(len(first))[:count]
    swapped = np.tile(point, (len(pairs), 1))
    swapped[np.arange(len(pairs)), first[pairs]] = point[second[pairs]]
    swapped[np.arange(len(pairs)), second[pairs]] = point[first[pairs]]
    swapped = np.vstack([point, swapped[frame.prior.holds(swapped)]])
    return np.vstack([mode + offsets / np.sqrt(dim), frame.to_free(swapped, rng)])


def _starts_at(free: np.ndarray, heights: np.ndarray) -> Modes:
    widths = _FIRST_WIDTH * np.clip(np.sqrt((free**2).mean(axis=1)), 1e-100, 1.0)
    return Modes.at(free, widths[:, None, None] * np.eye(free.shape[1]), heights)


def _distinct(target: Target, modes: Modes) -> Modes:
    """A start that ended unconverged can have any factor, so none counts as far wider than the lowest."""
    modes = modes.taken(np.flatnonzero(~modes.in_neck))
    modes = modes.taken(np.argsort(modes.heights, kind="stable"))
    kept = [0]
    volumes = modes.log_volumes
    masses = np.minimum(volumes, volumes[0] + target.prior.dim * np.log(_MOST_WIDER)) - modes.heights
    for k in range(1, len(masses)):
        if masses[k] < masses[kept].max() - _NEGLIGIBLE:
            continue
        images = [modes.free[k], -modes.free[k]] if target.energy.symmetric else [modes.free[k]]
        if not any(
            _is_one_basin(target, modes.taken(np.array([other])), image, modes.heights[k])
            for other in kept
            for image in images
        ):
            kept.append(k)
    kept.sort(key=lambda k: -masses[k])
    return modes.taken(np.array([k for k in kept if masses[k] >= masses[kept[0]] - _NEGLIGIBLE]))


def _is_one_basin(target: Target, mode: Modes, free: np.ndarray, height: float) -> bool:
    """Whether a higher point is near the mode, or no ridge lies on the line between them."""
    offset = free - mode.free[0]
    if np.linalg.norm(np.linalg.lstsq(mode.factors[0], offset)[0]) < _SAME_MODE:
        return True
    line = mode.free[0] + np.linspace(0, 1, 18)[1:-1, None] * offset
    return bool(heights_at(target, Frame(target.prior, target.prior.first_tuning()), line).max() < height + 1.0)


def around(frame: Frame, modes: Modes, k: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Mode k, followed by points of the support from its Gaussian."""
    offsets = rng.standard_normal((count, modes.free.shape[1])) @ modes.factors[k].T
    points, log_density = frame.to_points(np.vstack([modes.free[k], modes.free[k] + offsets]))
    return points[log_density > -np.inf]


def laplace_fit(target: Target, frame: Frame, mode: Modes, rng: np.random.Generator) -> StudentFit:
    """The t at the first mode, in the coordinates that suit a law of its width."""
    dim = target.prior.dim
    mode = mode.taken(np.arange(1))
    points = around(frame, mode, 0, 4 * dim + 64, rng)
    previous = Preconditioner(frame.tuning, mode.factors[0])
    tuned = tuned_frame(target, points, np.ones(len(points)), previous, rng)[0]
    if tuned.axis is not None or not np.array_equal(tuned.tuning, frame.tuning):
        first = fit_student(target, points, None, len(points), previous, rng)
        tuned = first.frame
        whole = first.frame._replace(axis=None)
        free = whole.to_free(folded(points[:1], tuned.axis), rng)
        mode = Modes.at(free, first.factor[None], heights_at(target, whole, free))
        if mode.heights[0] < np.inf:
            mode = descend(target, whole, mode, iterations=1 if dim > MAX_DENSE / 4 else 4)
    return StudentFit(tuned, mode.free[0], mode.factors[0])
