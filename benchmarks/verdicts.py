"""How often a sampler passes its own diagnosis, and how often it passes with a wrong answer.

A run is wrong if the mean or the standard deviation of any coordinate is over 4 of its own standard errors off. For
chains those errors are ArviZ's. A cloud's come from the ESS of its diagnosis.
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.laws import Law, laws, laws_under_other_priors
from samplers.toolkit import import_arviz

RESULTS = Path(__file__).with_name("verdicts.json")
WRONG = 4.0  # standard errors


class Outcome(NamedTuple):
    passed: bool
    error: float  # the largest, in standard errors
    evidence_error: float | None = None  # in its own standard errors


def error_of_chains(law: Law, values: np.ndarray) -> float:
    arviz = import_arviz()
    mean, sd = values.mean(axis=(0, 1)), values.std(axis=(0, 1))
    # As its method="sd" does, which fails in ArviZ 0.23 under NumPy 2.4.
    errors = arviz.mcse(arviz.convert_to_dataset({"x": values, "squares": (values - mean) ** 2}))
    return _largest(law, mean, sd, np.array(errors["x"]), np.array(errors["squares"]) / (2 * sd))


def _largest(law: Law, mean, sd, mean_error, sd_error) -> float:
    return float(max((np.abs(mean - law.mean) / mean_error).max(), np.nanmax(np.abs(sd - law.sd) / sd_error)))


def sample(law: Law, seed: int) -> Outcome:
    draws = law.posterior().sample(rng=seed, threads=1)
    return Outcome(draws.diagnose().converged, error_of_chains(law, draws.values))


def sample_smc(law: Law, seed: int) -> Outcome:
    cloud = law.posterior().sample_smc(rng=seed, threads=1)
    verdict, mean, sd = cloud.diagnose(), cloud.mean(), cloud.std()
    spread_of_squares = np.sqrt(cloud.weights @ ((cloud.values - mean) ** 2 - sd**2) ** 2)
    errors = sd / np.sqrt(verdict.ess), spread_of_squares / np.sqrt(verdict.tail_ess) / (2 * sd)
    evidence_error = (cloud.log_evidence - law.log_evidence) / cloud.log_evidence_error
    return Outcome(verdict.converged, _largest(law, mean, sd, *errors), evidence_error)


def _by_usual_thresholds(law: Law, values: np.ndarray, diverged: bool) -> Outcome:
    arviz = import_arviz()
    data = arviz.convert_to_dataset({"x": values})
    ess = min(float(arviz.ess(data, method=method)["x"].min()) for method in ("bulk", "tail"))
    return Outcome(
        ess >= 400 and float(arviz.rhat(data)["x"].max()) <= 1.01 and not diverged, error_of_chains(law, values)
    )


def emcee(law: Law, seed: int) -> Outcome:
    from benchmarks.peers.defaults import emcee_draws

    return _by_usual_thresholds(law, emcee_draws(law, seed), diverged=False)


def blackjax(law: Law, seed: int) -> Outcome:
    from benchmarks.peers.defaults import nuts_draws

    return _by_usual_thresholds(law, *nuts_draws(law, seed))


SAMPLERS = {sampler.__name__: sampler for sampler in (sample, sample_smc, emcee, blackjax)}


def tally(law: Law, sampler: str, seeds: range) -> dict:
    start = time.perf_counter()
    outcomes = [SAMPLERS[sampler](law, seed) for seed in seeds]
    passed = [outcome for outcome in outcomes if outcome.passed]
    found = {"runs": len(outcomes), "passed": len(passed), "wrong": sum(one.error > WRONG for one in passed)}
    found["failed, though right"] = sum(not one.passed and one.error <= WRONG for one in outcomes)
    if sampler == "sample_smc":
        found["evidence covered"] = sum(bool(abs(one.evidence_error) <= 2) for one in outcomes)
        found["evidence covered, of passed"] = sum(bool(abs(one.evidence_error) <= 2) for one in passed)
    return found | {"seconds a run": round((time.perf_counter() - start) / len(seeds), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("samplers", nargs="*", metavar="SAMPLER", help=f"any of {', '.join(SAMPLERS)}; by default all")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--laws", default="", help="a regular expression for their names")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the verdicts say what they would
    for sampler in options.samplers or SAMPLERS:
        for name, law in (laws() | (laws_under_other_priors() if sampler == "sample" else {})).items():
            if not re.search(options.laws, name):
                continue
            saved = json.loads(RESULTS.read_text())
            found = saved[sampler][name] = tally(law, sampler, range(options.seeds))
            print(sampler, name, found, flush=True)
            RESULTS.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
