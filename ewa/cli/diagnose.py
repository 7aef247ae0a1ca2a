"""`ewa diagnose`."""

from pathlib import Path
from typing import Any

from ewa.cli.shell import make_folder, print_json, say
from ewa.lifelong.ewall import EWALL
from ewa.report.chains import write_chains
from ewa.storage.models import load
from ewa.tables import printable


def diagnose_model(path: Path, out: Path, as_json: bool, **sampling: Any) -> None:
    model = load(path)
    posterior = model.posterior if isinstance(model, EWALL) else model.index_posterior()
    if posterior.prior.dim < 2:
        raise ValueError(f"{path} has only one feature in its index, so there is nothing to sample.")
    make_folder(out)
    draws = posterior.sample(progress=True, **sampling)
    verdict = draws.diagnose()
    say(f"Wrote {', '.join(file.name for file in write_chains(out, draws))} in {out}")
    if as_json:
        figures = {key: dict(zip(draws.names, getattr(verdict, key).tolist(), strict=True)) for key in ("ess", "rhat")}
        print_json({"converged": verdict.converged, "problems": verdict.problems, **figures})
    else:
        print(str(type(verdict)([printable(problem) for problem in verdict.problems], verdict.ess, verdict.rhat)))
