"""`ewa diagnose`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ewa import EWALL, load
from ewa.cli.outputs import make_folder, refuse_to_replace
from ewa.cli.shell import print_json, say
from ewa.report.chains import FILES, write_chains
from ewa.tables import printable


def diagnose_model(path: Path, out: Path, as_json: bool, **sampling: Any) -> None:
    refuse_to_replace(path, out, FILES)
    model = load(path)
    posterior = model.posterior if isinstance(model, EWALL) else model.index_posterior()
    if posterior.prior.dim < 2:
        raise ValueError(f"{path} has only one feature in its index, so there is nothing to sample.")
    make_folder(out)
    draws = posterior.sample(progress=True, **sampling)
    verdict = draws.diagnose()
    write_chains(out, draws)
    say(f"Wrote {', '.join(FILES)} in {out}")
    if as_json:
        figures = {key: dict(zip(draws.names, getattr(verdict, key).tolist(), strict=True)) for key in ("ess", "rhat")}
        print_json({"converged": verdict.converged, "problems": verdict.problems, **figures})
    else:
        print(replace(verdict, problems=[printable(problem) for problem in verdict.problems]))
