"""The command."""

import argparse

from benchmarks.studies import base_learners, demo, regret, representation, sharing, sparse, within_task

STUDIES = {
    module.__name__.rpartition(".")[2]: module.run
    for module in (regret, within_task, sharing, representation, sparse, base_learners, demo)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies", description="Run studies of accuracy.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(STUDIES)}; by default all")
    names = parser.parse_args().names or list(STUDIES)
    if unknown := [name for name in names if name not in STUDIES]:
        parser.error(f"no study is named {unknown[0]!r}: choose from {', '.join(STUDIES)}")
    for name in names:
        print(f"\n## {name}")
        STUDIES[name]()


if __name__ == "__main__":
    main()
