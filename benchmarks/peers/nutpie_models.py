"""Seven of posteriordb's models in PyMC, sampled by nutpie on one core, with either of its mass matrices.

PyMC pins an older Numba, so this file runs as a script in an environment of its own. It reads a model's name and a seed
from each line of its input, and answers with a line of JSON. Its argument is the folder of the posteriors.
"""

import json
import sys
import time
from functools import cache
from pathlib import Path

import arviz
import numpy as np
import nutpie
import pymc as pm


def eight_schools(data):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal("y", mu + tau * pm.Normal("z", shape=8), np.array(data["sigma"], float), observed=data["y"])


def _regression(columns, y, beta, sigma):
    pm.Normal("y", np.column_stack(columns).astype(float) @ beta, sigma, observed=np.array(y, float))


def arK(data):
    columns = [np.ones(195), *(data["y"][5 - k : -k] for k in range(1, 6))]
    _regression(columns, data["y"][5:], pm.Normal("beta", 0, 10, shape=6), pm.HalfCauchy("sigma", 2.5))


def kilpisjarvi_mod(data):
    beta = pm.Normal("beta", np.array([data["pmualpha"], 0]), np.array([data["psalpha"], data["psbeta"]]))
    _regression([np.ones(62), data["x"]], data["y"], beta, pm.HalfFlat("sigma"))


def sblrc(data):
    _regression(np.array(data["X"]).T, data["y"], pm.Normal("beta", 0, 10, shape=5), pm.HalfNormal("sigma", 10))


def earnings(data):
    columns = [np.ones(data["N"]), data["height"], data["male"], np.multiply(data["height"], data["male"])]
    _regression(columns, np.log(data["earn"]), pm.Flat("beta", shape=4), pm.HalfFlat("sigma"))


def mesquite(data):
    names = "diam1", "diam2", "canopy_height", "total_height", "density", "group"
    columns = [np.ones(46), *(data[name] for name in names)]
    _regression(columns, data["weight"], pm.Flat("beta", shape=7), pm.HalfFlat("sigma"))


def low_dim_gauss_mix(data):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1.0, 1.0])
    sigma, share = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pm.math.stack([share, 1 - share]), mu, sigma=sigma, observed=data["y"])


@cache
def compiled(name: str):
    data = json.loads(Path(sys.argv[1], f"{name}.json").read_text())["data"]
    with pm.Model() as model:
        globals()[name.split("-")[0]](data)
    return nutpie.compile_pymc_model(model)


def run(name: str, seed: int, mass_matrix: str) -> dict:
    """The time is that of the sampler alone, without its conversion for ArviZ."""
    options = {"chains": 4, "cores": 1, "seed": seed, "progress_bar": False}
    options["low_rank_modified_mass_matrix"] = mass_matrix == "low_rank"
    model, start = compiled(name), time.perf_counter()
    nutpie.sample(model, return_raw_trace=True, **options)
    seconds = time.perf_counter() - start
    posterior = nutpie.sample(model, **options).posterior
    sigma = posterior.get("tau", posterior.get("sigma")).values
    ess = min(float(each.min()) for each in arviz.ess(posterior).values())
    return {"seconds": seconds, "ess": ess, "scale": sigma.reshape(4, sigma.shape[1], -1)[..., 0].tolist()}


if __name__ == "__main__":
    for line in sys.stdin:
        name, seed, mass_matrix = line.split()
        print(json.dumps(run(name, int(seed), mass_matrix)), flush=True)
