"""The command: each workload runs in a process of its own, one after another, and a table follows.

It exits with 1 if a workload fails or two sides disagree. A missed target is only printed.
"""

import argparse
import sys
import traceback
from pathlib import Path

from benchmarks.against import PACKAGES, against
from benchmarks.measure import Settings
from benchmarks.processes import available_cores, isolated
from benchmarks.registry import WORKLOADS
from benchmarks.rows import save
from benchmarks.table import render


def parse() -> tuple[list[str], Settings, Path | None]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run the workloads beside their peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that the rows work; saves nothing")
    parser.add_argument("--repeats", type=int, metavar="N", help="by default 3, or 1 with --quick")
    parser.add_argument(
        "--against", type=Path, metavar="DIR", help="time only our side, here and in another checkout; saves nothing"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]!r}: choose from {', '.join(WORKLOADS)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {options.repeats}")
    offered = [name for name, workload in WORKLOADS.items() if workload.alone or not options.against]
    if refused := [name for name in options.names if name not in offered]:
        parser.error(f"{refused[0]} cannot run --against a checkout: choose from {', '.join(offered)}")
    if options.against and not all((options.against / package).is_dir() for package in PACKAGES):
        parser.error(f"--against needs a checkout that holds {', '.join(PACKAGES)}, and {options.against} does not")
    settings = Settings(options.quick, options.repeats or (1 if options.quick else 3))
    return options.names or offered, settings, options.against


def main() -> int:
    names, settings, other = parse()
    results, problems = {}, []
    for name in names:
        workload = WORKLOADS[name]
        if workload.cores > len(available_cores()):
            print(f"Skipping {name}, which needs {workload.cores} cores", file=sys.stderr)
            continue
        print(f"Running {name}", file=sys.stderr)
        try:
            if other:
                rows = against(other, workload, settings)
            else:
                rows = isolated(workload.run, settings, cores=workload.cores)
        except Exception as error:
            traceback.print_exc()
            problems.append(f"{name} FAILED: {error!r}")
            continue
        results[name] = rows
        problems += [
            f"{name}, {row.label}: WE AND {row.peer} DISAGREE by {row.gap:.1f} standard errors; the ratio is void"
            for row in rows
            if not row.agrees
        ]
        if not (settings.quick or other):
            save(name, rows)
    print(render(results))
    if settings.quick:
        print("\nQuick run: the sizes are too small for the ratios and verdicts to count.")
    for problem in problems:
        print(f"!!! {problem}", file=sys.stderr)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
