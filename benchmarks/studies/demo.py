"""The README's pictures: the index's posterior as `ewa demo` learns it, and the ArviZ plot of its own example."""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

from matplotlib import pyplot

import ewa
from benchmarks.studies.showing import panels
from ewa.cli.demo import made_up_shops, run_demo
from ewa.report.sampler import closing_in, posteriors_over_time

_ROOT = Path(__file__).parents[2]


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run_demo(Path(folder), 0)
        model, truth = ewa.load("model.ewa"), made_up_shops(0)[1]
        with panels("demo", 2, height=3.2) as (first, second):
            closing_in(posteriors_over_time(model, truth), truth, ax=first)
            first.get_legend().remove()
            first.set_title("the shared index, with the truth dashed", fontsize="medium")
            ewa.plots.link(model, "Brighton", ax=second).set_ylabel("sales")
        blocks = re.findall(r"^```python\n(.*?)^```", (_ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
        exec("\n".join(blocks[:2]), {})
        pyplot.savefig(_ROOT / "docs" / "images" / "posterior.png", dpi=70, bbox_inches="tight")
