import base64
import html
import io
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ewa

NAMES = ["<script>document.title='broken'</script>", "=1+1", "a\x1b[2J$\\frac{$ 店"]
# Added to the page, to report what the browser made of it.
PROBE = """<script>addEventListener("load", () => {
const shown = () => [...document.querySelectorAll("#links figure")].filter(figure => !figure.hidden).length;
const all = shown(), box = document.getElementById("find");
if (box) { box.value = "TASK 199"; box.dispatchEvent(new Event("input")); }
const pictures = document.images.length > 6 && [...document.images].every(image => image.naturalWidth > 0);
const fits = document.documentElement.scrollWidth <= innerWidth;
document.body.textContent = ["probe", document.title, all, shown(), pictures, fits].join("|");
})</script>"""


def write_page(command, folder, tasks):
    rng, labels = np.random.default_rng(0), NAMES + [f"task {k}" for k in range(3, tasks)]
    table = pd.DataFrame(rng.normal(size=(max(tasks, 60), 3)), columns=NAMES)
    table.assign(shop=np.resize(labels, len(table)), y=np.tanh(table["=1+1"]) + rng.normal(0, 0.1, len(table))).to_csv(
        folder / "t.csv", index=False
    )
    return command("ewa", "run", folder / "t.csv", "--task", "shop", "--target", "y", "--out", folder)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
@pytest.mark.parametrize(("tasks", "found"), [(3, 3), pytest.param(2000, 11, marks=pytest.mark.slow)])
def test_the_page_in_a_browser(command, tmp_path, tasks, found):
    write_page(command, tmp_path, tasks)
    page = tmp_path / "report.html"
    page.write_text(page.read_text("utf-8").replace("</body>", PROBE + "</body>"), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    browser = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    shown = subprocess.run(browser, capture_output=True, text=True, timeout=300, check=True).stdout
    assert f"probe|t.csv: ewa report|{tasks}|{found}|true|true" in shown


def test_names_stay_text_and_nothing_is_fetched(command, tmp_path):
    result = write_page(command, tmp_path, 3)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<script>") == 1 and "&lt;script&gt;" in page and not re.search(r"https?:|href=", page)
    assert "\x1b" not in page + result.stdout + result.stderr and r"a\x1b[2J" in result.stdout
    pictures = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)"', page)]
    assert "a\\x1b[2J$\\frac{$ 店" in [text for picture in pictures for text in picture.itertext()]
    assert "'=1+1" in pd.read_csv(tmp_path / "predictions.csv").task.tolist()


def test_the_page_tells_the_truth_about_a_known_table(command, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.arange(600) % 3, "warmth": rng.normal(size=600), "price": rng.normal(size=600)})
    walks = rng.normal(size=(200, 3)).cumsum(axis=0).ravel()
    table["y"] = walks + 0.6 * table.warmth - 1.5 * table.price + 0.1 * rng.normal(size=600)
    table.to_csv(tmp_path / "t.csv", index=False)
    command("ewa", "run", tmp_path / "t.csv", "--task", "shop", "--target", "y", "--out", tmp_path)
    text = " ".join(re.sub(r"<[^>]*>", " ", html.unescape((tmp_path / "report.html").read_text("utf-8"))).split())
    rows = pd.read_csv(tmp_path / "predictions.csv")
    error = np.sqrt(np.mean((rows.prediction - rows.y)[9:] ** 2))  # without each shop's first three rows
    last = np.sqrt(np.mean(rows.groupby("task").y.diff()[9:] ** 2))
    assert f"model {error:.3g} " in text
    assert float(re.search(r"task's last value ([\d.]+)", text)[1]) == pytest.approx(last, rel=0.01)
    assert re.search(r"price [\d.]+ more lowers it warmth [\d.]+ more raises it", text)
    described = ewa.load(tmp_path / "model.ewa").describe()
    name = described.index_structure
    assert f"The index of {name}, which makes {described.structures.weight[name]:.0%} of the forecast" in text


def test_the_link_plot_follows_the_truth():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = 10 - np.tanh(X[:, 0]) + 0.1 * rng.normal(size=400)
    model = ewa.SingleIndexRegressor(random_state=0).fit(X, y, tasks="$a_$")
    axes = ewa.plots.link(model, "$a_$", ax=Figure().subplots())
    axes.figure.savefig(io.BytesIO())
    index, link = axes.lines[1].get_data()
    assert np.abs(link - 10 + np.tanh(index))[np.abs(index) < 2].max() < 0.12
    with pytest.raises(ValueError, match="no task 'b'"):
        ewa.plots.link(model, "b")
