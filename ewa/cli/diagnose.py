"""`ewa diagnose`."""

from pathlib import Path
from typing import Any

from ewa import EWALL, load
from ewa.cli.outputs import make_folder, refuse_to_replace
from ewa.cli.shell import print_json, say
from ewa.report.chains import FILES, write_chains
from ewa.tables import printable
from ewa.tables.messages import listed

_FIGURES = ("ess", "tail_ess", "rhat")
_ADVICE = {
    "too_short": "Take more, with --draws {draws}.",
    "frozen": "Try --method {method}.",
    "separate_modes": "Weigh the modes with --method smc.",
    "high_rhat": "Take more draws, with --draws {draws}.",
    "low_ess": "Take more draws, with --draws {draws}, or try --method {method}.",
    "divergences": "Use --method {method}.",
    "low_bfmi": "Use --method {method}.",
    "funnel": "The rows do not yet single out one index: learn more of them.",
    "unmixed": "Use more particles, or check with --method auto.",
    "too_few_particles": "Use --particles {particles}.",
    "beyond_particles": "More particles will not mend that within the limits: check with --method auto.",
}


def diagnose_model(path: Path, out: Path, as_json: bool, of_class: str | None, **sampling: Any) -> None:
    refuse_to_replace(path, out, FILES)
    model = _of_class(load(path), of_class)
    posterior = model.posterior if isinstance(model, EWALL) else model.index_posterior()
    if posterior.prior.dim < 2:
        raise ValueError(f"{path} has only one feature in its index, so there is nothing to sample.")
    make_folder(out)
    result = (posterior.sample_smc if "particles" in sampling else posterior.sample)(progress=True, **sampling)
    verdict = result.diagnose()
    problems = [_worded(finding, sampling.get("draws", 0)) for finding in verdict.findings]
    write_chains(out, result.to_arviz())
    say(f"Wrote {', '.join(FILES)} in {out}")
    subject = {} if isinstance(model, EWALL) else _subject(model)
    if as_json:
        figures = {key: dict(zip(posterior.names, getattr(verdict, key).tolist(), strict=True)) for key in _FIGURES}
        print_json({"converged": verdict.converged, "problems": problems, **subject, **figures})
    else:
        if subject:
            print(f"The index of {subject['structure']}, which makes {subject['share']:.0%} of the forecast.")
        print(verdict.summary, *(f"- {printable(problem)}" for problem in problems), sep="\n")


def _of_class(model: Any, name: str | None) -> Any:
    if not hasattr(model, "estimators_"):
        return model
    estimators = dict(zip(map(str, model.classes_), model.estimators_, strict=True))
    if name not in estimators:
        raise ValueError(f"each class has its own index. Give --class one of {listed(list(estimators), 20)}.")
    return estimators[name]


def _subject(model: Any) -> dict[str, Any]:
    described = model.describe()
    return {"structure": described.index_structure, "share": described.structures.weight[described.index_structure]}


def _worded(finding: Any, draws: int) -> str:
    """A finding advises in Python's words. These are the command's."""
    remedies = {"draws": draws + (finding.more_draws or 0), "method": finding.method, "particles": finding.particles}
    return f"{finding.observation} {_ADVICE[finding.kind].format(**remedies)}"
