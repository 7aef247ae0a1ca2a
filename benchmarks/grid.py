"""Every prior, loss, dimension and use, once and briefly, as one picture. Single workloads hide cliffs.

A cell's three uses share one posterior of 200 rows, which the rounds go through five times at a fifth of the rate.
The rounds are `OnlineEWA`'s, or `SMC`'s for the Numba loss, which is a function of the whole point and has no
gradient. The own loss is the same one, written as a `Loss` of the prediction. `Flat` has chains only, while it has over
two rows for each weight: with fewer, the labels can be separated.

`sample` is judged by its diagnosis, and a cloud by its distance from those draws. It all runs on one thread.
"""

import _thread
import argparse
import json
import math
import signal
import threading
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numba.core import event

from benchmarks.measure import timed
from samplers import (
    SMC,
    Box,
    EmpiricalRisk,
    Flat,
    Gaussian,
    GibbsPosterior,
    L1Ball,
    L1Sphere,
    L2Ball,
    OnlineEWA,
    Simplex,
    SparseL1Sphere,
    StudentT,
)
from samplers.toolkit import Energy

RESULTS = Path(__file__).with_name("grid.json")
IMAGE = Path(__file__).parent.parent / "docs" / "images" / "grid.png"
PRIORS = (
    "ball, wide",
    "ball, binding",
    "sphere",
    "Gaussian",
    "sparse",
    "Student-t",
    "simplex",
    "l2 ball",
    "box",
    "flat",
)
LOSSES = ("squared", "logistic", "absolute", "own", "Numba")
DIMS = (3, 30, 100, 300)
USES = {
    "sample": "sample: an ESS of 1,000",
    "sample_smc": "sample_smc: 1,024 particles",
    "rounds": "1,000 online rounds",
}
CAP = 8.0  # seconds
_ROWS, _ROUNDS = 200, 1000
_AGREES = 0.35  # posterior standard deviations: five standard errors of a mean with an ESS of 200
_BRIEF = 0.3  # seconds, under which loading kernels from disk would show, so the cell is run again


class Cell(NamedTuple):
    prior: str
    loss: str
    dim: int
    use: str
    seconds: float | None  # None at the cap
    evaluations: float | None  # the same, as a multiple of one evaluation of the loss on all rows
    verdict: str  # "fine", "unconverged", "disagrees", "unchecked" or "cap"


@numba.njit(fastmath=True)
def smooth_absolute(x, data):
    X, y = data
    total = 0.0
    for i in range(len(y)):
        error = -y[i]
        for j in range(len(x)):
            error += X[i, j] * x[j]
        total += math.sqrt(1 + error * error)
    return total


@numba.njit
def own_loss(prediction, y):
    return math.sqrt(1 + (prediction - y) ** 2)


def problem(prior: str, loss: str, dim: int):
    """The true weights have the l1 norm 1, and the signal has the standard deviation 2."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=dim) * (np.arange(dim) < (3 if prior in ("sparse", "Student-t") else dim))
    truth = np.abs(truth) if prior == "simplex" else truth
    truth /= np.abs(truth).sum()
    X = rng.normal(size=(_ROWS, dim)) * 2 / np.linalg.norm(truth)
    y = X @ truth + rng.logistic(size=_ROWS)
    priors = {
        "ball, wide": L1Ball(dim, 3.0),
        "ball, binding": L1Ball(dim, 0.5),
        "sphere": L1Sphere(dim),
        "Gaussian": Gaussian(np.zeros(dim), truth.std() + 0.1 / dim),
        "sparse": SparseL1Sphere(dim),
        "Student-t": StudentT(dim, 1 / dim),
        "simplex": Simplex(dim),
        "l2 ball": L2Ball(dim, np.linalg.norm(truth)),
        "box": Box(np.full(dim, -2 / dim), 2 / dim),
        "flat": Flat(dim),
    }
    return priors[prior], X, np.sign(y) if loss == "logistic" else y


def terms(loss: str, X: np.ndarray, y: np.ndarray, share: float) -> dict:
    if loss == "Numba":
        return {"loss": smooth_absolute, "rate": share, "data": (X, y)}
    noise_precision = 0.15 if loss == "squared" else 1.0  # 1/(2 variance) of the logistic noise
    return {"loss": EmpiricalRisk(X, y, own_loss if loss == "own" else loss), "rate": share * noise_precision * len(y)}


def _play(prior, loss: str, X: np.ndarray, y: np.ndarray):
    order = np.arange(_ROUNDS) % _ROWS
    if loss != "Numba":
        one = terms(loss, X[:1], y[:1], _ROWS / _ROUNDS)
        learner = OnlineEWA(prior, one["loss"].loss, rate=one["rate"], rng=0, threads=1)
        learner.run(X[order], y[order])
        return learner.cloud
    smc = SMC(prior, rng=0, threads=1)
    for t in order:
        smc.draw()
        smc.update(**terms(loss, X[t : t + 1], y[t : t + 1], _ROWS / _ROUNDS))
    return smc.cloud


def _capped(work):
    """The seconds and the result, or None at the cap. A run that compiled is made again."""
    for attempt in range(8):
        alarm = threading.Timer(CAP, _thread.interrupt_main)
        with event.install_recorder("numba:compile") as compilations:
            try:
                alarm.start()
                found = timed(work)
                alarm.cancel()
            except KeyboardInterrupt:
                alarm.join(0.1)
                if alarm.is_alive():  # the user's own Ctrl-C
                    raise
                found = None
        if not compilations.buffer and (attempt or found is None or found[0] > _BRIEF):
            break
    return found


def cells(prior_name: str, loss: str, dim: int) -> list[Cell]:
    prior, X, y = problem(prior_name, loss, dim)
    posterior = GibbsPosterior(prior, **terms(loss, X, y, 1.0))
    points = prior.scattered(256, np.random.default_rng(0))
    one = min(timed(Energy(posterior.term).evaluate_many, points)[0] for _ in range(3)) / len(points)
    cell = partial(Cell, prior_name, loss, dim)
    found, draws = _capped(partial(posterior.sample, rng=0, threads=1)), None
    if found is None:
        results = [cell("sample", None, None, "cap")]
    else:
        diagnosis = found[1].diagnose()
        seconds = found[0] * 1000 / float(np.nanmin(diagnosis.ess))
        draws = found[1].values.reshape(-1, dim) if diagnosis.converged else None
        results = [cell("sample", seconds, seconds / one, "fine" if diagnosis.converged else "unconverged")]
    works = {"sample_smc": partial(posterior.sample_smc, rng=0, threads=1), "rounds": partial(_play, prior, loss, X, y)}
    for use, work in works.items() if prior.proper else ():
        found = _capped(work)
        results.append(
            cell(use, None, None, "cap")
            if found is None
            else cell(use, found[0], found[0] / one, _verdict(found[1], draws))
        )
    return results


def _verdict(cloud, draws: np.ndarray | None) -> str:
    if draws is None:
        return "unchecked"
    spread = np.maximum(draws.std(axis=0), 0.1 * draws.std(axis=0).max())  # a coordinate that is rarely used has none
    return "fine" if (np.abs(cloud.mean() - draws.mean(axis=0)) < _AGREES * spread).all() else "disagrees"


def draw(results: list[Cell]) -> Figure:
    figure = Figure(figsize=(11, 14), layout="constrained")
    lines, scale = list(product(PRIORS, LOSSES)), LogNorm(1e-3, CAP)
    marks = {"fine": "", "unchecked": " ?", "unconverged": " !", "disagrees": " !"}
    for axes, (use, title) in zip(figure.subplots(1, len(USES), sharey=True), USES.items(), strict=True):
        seconds = np.full((len(lines), len(DIMS)), np.nan)
        for cell in (cell for cell in results if cell.use == use):
            i, j = lines.index((cell.prior, cell.loss)), DIMS.index(cell.dim)
            seconds[i, j] = cell.seconds or CAP
            text = f"> {CAP:g}" if cell.seconds is None else f"{cell.seconds:.2g}{marks[cell.verdict]}"
            axes.text(
                j, i, text, ha="center", va="center", fontsize=9, color="white" if seconds[i, j] > 0.7 else "black"
            )
        axes.imshow(seconds, norm=scale, cmap="YlOrRd", aspect="auto")
        axes.set_title(title, fontsize=11)
        axes.set_xticks(range(len(DIMS)), [f"d = {dim}" for dim in DIMS])
        axes.set_yticks(range(len(lines)), [f"{prior} / {loss}" for prior, loss in lines])
        axes.hlines(np.arange(len(LOSSES), len(lines), len(LOSSES)) - 0.5, -0.5, len(DIMS) - 0.5, color="white")
    note = "Seconds on one core.   ! fails its diagnosis, or is off the chains' means.   ? has no chains to check it."
    figure.supxlabel(note, fontsize=10)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grid", description="Run the grid, and draw it.")
    parser.add_argument("--draw", action="store_true", help="only draw the saved results")
    if not parser.parse_args().draw:
        warnings.simplefilter("ignore")  # the verdicts say what they would
        signal.signal(signal.SIGINT, signal.default_int_handler)  # the cap needs it, and a background job has none
        results = []
        for dim, prior, loss in product(DIMS, PRIORS, LOSSES):
            found = cells(prior, loss, dim) if prior != "flat" or 2 * dim < _ROWS else []
            results += found
            print(*found, sep="\n", flush=True)
        RESULTS.write_text("[\n" + ",\n".join(json.dumps(cell._asdict()) for cell in results) + "\n]\n")
    draw([Cell(**cell) for cell in json.loads(RESULTS.read_text())]).savefig(IMAGE, dpi=110)


if __name__ == "__main__":
    main()
