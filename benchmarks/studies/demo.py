"""The README's picture: the index and two links, as `ewa demo` learns them."""

import tempfile
from pathlib import Path

import ewa
from benchmarks.studies.showing import panels
from ewa.cli.demo import run_demo


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, panels("demo", 3, height=3.0) as (first, *others):
        run_demo(Path(folder), 0)
        model = ewa.load(Path(folder, "model.ewa"))
        ewa.plots.index(model, ax=first).set_title("the shared index")
        for number, axes in enumerate(others, 1):
            ewa.plots.link(model, f"shop {number}", ax=axes)
