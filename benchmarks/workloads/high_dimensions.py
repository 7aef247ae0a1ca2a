"""Q: one default call on cells of the grid at d = 300. Both sides' times include the warm-up."""

from functools import partial

from benchmarks.agreement import of_chains
from benchmarks.chains import UNIT
from benchmarks.grid import problem, terms
from benchmarks.measure import Peer, Run, Settings, Side, compare, timed
from benchmarks.peers.many_chains import many_chains
from benchmarks.rows import Target
from samplers import GibbsPosterior

_CELLS = (
    ("Gaussian", "own"),
    ("ball, wide", "own"),
    ("ball, binding", "own"),
    ("sphere", "logistic"),
    ("simplex", "logistic"),
    ("ball, wide", "absolute"),
)


def _run(sample, seed: int) -> Run:
    seconds, values = timed(sample, seed)
    estimate, ess = of_chains(values)
    return Run(1e6 * seconds / ess, estimate)


def _ours(posterior, seed: int):
    return posterior.sample(rng=seed, threads=1).values


def grid_cells(settings: Settings):
    for name, loss in settings.size(_CELLS, _CELLS[:1]):
        prior, X, y = problem(name, loss, 300)
        posterior = GibbsPosterior(prior, **terms(loss, X, y, 1.0))
        ours = Side("ours", partial(_run, partial(_ours, posterior)), timed(posterior.sample, 16, warmup=16, rng=0)[0])
        peer = Side("HMC in NumPy", partial(_run, partial(many_chains, prior, loss, X, y)))
        yield from compare(f"d = 300, {name}, {loss}", UNIT, ours, [Peer([peer], Target(1, 10))], settings)
