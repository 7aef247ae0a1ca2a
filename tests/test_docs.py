"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shlex
from importlib import import_module

import matplotlib
import pytest

from tests.conftest import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    found = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in found if kind == "python" or code.startswith(("ewa ", "dcml "))]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=() if page.stem == "README" else pytest.mark.slow) for page in filter(blocks, PAGES)],
    ids=lambda page: page.stem,
)
def test_examples(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": "example"}
    for kind, code in blocks(page):
        if kind == "python":
            exec(compile(code, str(page), "exec"), names)
        else:
            for line in code.splitlines():
                command(*shlex.split(line, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


MODULES = ["samplers", "ewa", "ewa.theory", "ewa.plots", "dcml_bridge", "dcml_bridge.theory"]


@pytest.mark.parametrize("name", [f"{module}.{name}" for module in MODULES for name in import_module(module).__all__])
def test_a_public_name_is_in_the_reference_with_its_arguments_and_an_example(name):
    module, _, own = name.rpartition(".")
    found, page = getattr(import_module(module), own), ROOT / "docs" / "api" / f"{name.partition('.')[0]}.rst"
    text = inspect.getdoc(found)
    assert f":: {name}\n" in page.read_text() and ">>> " in text
    if inspect.isclass(found) and issubclass(found, Warning):
        return
    signature = inspect.signature(found)
    listed = [word for line in re.findall(r"^\**([\w, ]+) : ", text, re.MULTILINE) for word in line.split(", ")]
    assert set(signature.parameters) <= set(listed)
    assert inspect.isclass(found) or signature.return_annotation is None or "\nReturns\n" in text
