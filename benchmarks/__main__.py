"""The command: each workload runs in a process of its own, one after another, and a table follows.

It exits with 1 if a workload fails or two sides disagree. A missed target is only printed.
"""

import argparse
import sys
import traceback

from benchmarks.measure import Settings
from benchmarks.processes import available_cores, isolated
from benchmarks.registry import WORKLOADS
from benchmarks.rows import save
from benchmarks.table import render


def parse() -> tuple[list[str], Settings]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run the workloads beside their peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that the rows work; saves nothing")
    parser.add_argument("--repeats", type=int, metavar="N", help="by default 3, or 1 with --quick")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]!r}: choose from {', '.join(WORKLOADS)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {options.repeats}")
    return options.names or list(WORKLOADS), Settings(options.quick, options.repeats or (1 if options.quick else 3))


def main() -> int:
    names, settings = parse()
    results, problems = {}, []
    for name in names:
        workload = WORKLOADS[name]
        if workload.cores > len(available_cores()):
            print(f"Skipping {name}, which needs {workload.cores} cores", file=sys.stderr)
            continue
        print(f"Running {name}", file=sys.stderr)
        try:
            results[name] = rows = isolated(workload.run, settings, cores=workload.cores)
        except Exception as error:
            traceback.print_exc()
            problems.append(f"{name} FAILED: {error!r}")
            continue
        problems += [
            f"{name}, {row.label}: WE AND {row.peer} DISAGREE by {row.gap:.1f} standard errors; the ratio is void"
            for row in rows
            if not row.agrees
        ]
        if not settings.quick:
            save(name, rows)
    print(render(results))
    if settings.quick:
        print("\nQuick run: the sizes are too small for the ratios and verdicts to count.")
    for problem in problems:
        print(f"!!! {problem}", file=sys.stderr)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
