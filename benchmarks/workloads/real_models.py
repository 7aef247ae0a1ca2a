"""P: one default call on each of ten real posteriors, under `Flat`. Box and JAX: the same on two made-up laws.

Both sides' times include the warm-up. nutpie needs an environment of its own, whose Python `NUTPIE_PYTHON` names. The
sides are compared on the model's scale parameter, and each run of ours is checked against the published reference.
"""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

import samplers
from benchmarks.agreement import of_chains
from benchmarks.chains import UNIT
from benchmarks.measure import Peer, Run, Settings, Side, compare, timed
from benchmarks.posteriors import DATA, NAMES, errors, real_model
from benchmarks.rows import Target
from samplers import EmpiricalRisk, GibbsPosterior, L1Ball

_WITH_NUTPIE = NAMES[:7]
_NUTPIE = Path(__file__).parents[1] / "peers" / "nutpie_models.py"


def _default_call(name: str, posterior, view=lambda values: values, check=lambda draws: None) -> Side:
    def run(seed: int) -> Run:
        seconds, draws = timed(posterior.sample, rng=seed, threads=1)
        check(draws)
        return Run(1e6 * seconds / draws.diagnose().ess.min(), of_chains(view(draws.values))[0])

    return Side(name, run, timed(posterior.sample, rng=0, threads=1)[0])


def _scale_of(model, values: np.ndarray) -> np.ndarray:
    named = model.named(values.reshape(-1, model.dim))
    scale = next((named[name] for name in ("tau", "sigma", "sigma[1]") if name in named), values[..., 0])
    return scale.reshape(len(values), -1, 1)


def _check(model, draws) -> None:
    if max(errors(model, draws.values)) > 0.1 or not draws.diagnose().converged:
        raise AssertionError(f"off the reference by {errors(model, draws.values)}. {draws.diagnose()}")


def _ask(nutpie: subprocess.Popen, name: str, mass_matrix: str, seed: int) -> Run:
    print(name, seed, mass_matrix, file=nutpie.stdin, flush=True)
    answer = json.loads(nutpie.stdout.readline())
    return Run(1e6 * answer["seconds"] / answer["ess"], of_chains(np.array(answer["scale"])[..., None])[0])


def posteriordb(settings: Settings):
    python, nutpie = os.environ.get("NUTPIE_PYTHON"), None
    if python:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        nutpie = subprocess.Popen([python, _NUTPIE, DATA / "posteriors"], **pipes)
    for name in settings.size(NAMES, NAMES[:1]):
        model = real_model(name)
        posterior = GibbsPosterior(samplers.Flat(model.dim), model.loss, data=model.data)
        ours = _default_call("ours", posterior, partial(_scale_of, model), partial(_check, model))
        sides = [Side(f"nutpie, {kind}", partial(_ask, nutpie, name, kind)) for kind in ("diagonal", "low_rank")]
        peers = [Peer(sides, Target(1, 30))] if nutpie and name in _WITH_NUTPIE else []
        yield from compare(name.split("-")[0], UNIT, ours, peers, settings)
    if nutpie:
        nutpie.communicate()


def box_and_jax(settings: Settings):
    """A box and an l1 ball that both bind, under the same rows. The two laws differ, so only their costs compare."""
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 25))
    signal = X @ rng.normal(size=25) * 0.4
    for loss, y in {
        "squared": signal + rng.normal(size=200),
        "logistic": np.sign(signal + rng.logistic(size=200)),
    }.items():
        box, ball = (
            _default_call(name, GibbsPosterior(prior, EmpiricalRisk(X, y, loss), 100))
            for name, prior in {
                "Box": samplers.Box(np.full(25, -0.2), 0.2),
                "ours in an l1 ball": L1Ball(25, 4.0),
            }.items()
        )
        for row in compare(f"a Box that binds, d = 25, {loss}", UNIT, box, [Peer([ball], Target(0.3))], settings):
            row.gap = None
            yield row
    loss = samplers.from_jax(lambda x, scales: jnp.logaddexp(x / scales, -x / scales).sum())
    posterior = GibbsPosterior(samplers.Flat(150), loss, data=np.geomspace(0.1, 10, 150))
    yield from compare("a JAX loss, d = 150", UNIT, _default_call("ours", posterior), [], settings)
