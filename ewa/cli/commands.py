"""The commands' arguments. The work is in a module for each."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ewa.cli import options as o
from ewa.cli.outputs import refuse_to_replace
from ewa.cli.rehearsal import compiling_ahead
from ewa.cli.shell import connected, new_app, working

app = new_app("Continual single-index learning on tables. Start with: ewa demo")
Model = Annotated[Path, Argument(help="A model.ewa file.", show_default=False)]


@app.command()
def demo(out: o.Out = Path("ewa-demo"), seed: o.Seed = 0) -> None:
    """Make up a table of shops and do `ewa run` on it. Its next day, tomorrow.csv, is there for `ewa update`."""
    with working(), compiling_ahead():
        from ewa.cli.demo import run_demo

        run_demo(out or Path("ewa-demo"), seed)


@app.command()
def run(
    table: o.Table,
    target: o.Target,
    task: o.Task = None,
    time: o.Time = "auto",
    key: o.Key = None,
    weight: o.Weight = None,
    features: o.Features = None,
    drop: o.Drop = None,
    kind: o.Kind = "auto",
    order: Annotated[str, Option(help="tasks learns task after task, with no time.", metavar="file|tasks")] = "file",
    structure: o.Structure = "auto",
    half_life: o.HalfLife = None,
    out: Annotated[Path | None, Option(help="For predictions.csv, model.ewa and report.html.", metavar="DIR")] = None,
    seed: o.Seed = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from the model in --out.")] = False,
    allow_gap: o.AllowGap = False,
    as_json: o.Json = False,
    scheduler: o.Scheduler = None,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Predict each row of a table before its y, then learn it."""
    with working(), compiling_ahead():
        from ewa.tables import read_table

        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        from ewa.cli.run import FILES, Options, run_table

        refuse_to_replace(table, out, FILES)
        request = Options(target, task, features, drop, kind, order, structure, half_life, seed, time, key, weight)
        with connected(scheduler) as client:
            run_table(cells, request, out, resume=resume, allow_gap=allow_gap, as_json=as_json, client=client)


@app.command()
def update(
    model: Model,
    table: o.Table,
    out: Annotated[
        Path | None, Option(help="For these rows' predictions.csv, and a new report.html.", metavar="DIR")
    ] = None,
    task: o.SavedTask = None,
    target: o.SavedTarget = None,
    key: o.Key = None,
    weight: o.Weight = None,
    again: Annotated[bool, Option("--again", help="Learn every row as a new one, even if it was sent before.")] = False,
    allow_gap: o.AllowGap = False,
    as_json: o.Json = False,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Learn a table's new and corrected rows, and replace the model's file."""
    with working():
        from ewa.cli.results import PREDICTIONS, REPORT
        from ewa.cli.update import Options, update_model
        from ewa.tables import read_table

        for source in (table, model):
            refuse_to_replace(source, out, [PREDICTIONS, REPORT])
        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        update_model(model, cells, out, Options(task, target, key, weight, again, allow_gap), as_json)


@app.command()
def remove(
    model: Model,
    table: o.Table,
    task: o.SavedTask = None,
    target: o.SavedTarget = None,
    as_json: o.Json = False,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Take a table's rows back, and replace the model's file. The columns that identify a row are enough."""
    with working():
        from ewa.cli.update import remove_rows
        from ewa.tables import read_table

        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        remove_rows(model, cells, task, target, as_json)


@app.command()
def predict(
    model: Model,
    table: Annotated[str | None, Argument(help="The rows to predict. --horizon may stand in for it.")] = None,
    horizon: Annotated[int | None, Option(help="Forecast every task so many steps ahead.", min=1, metavar="H")] = None,
    task: o.SavedTask = None,
    level: Annotated[float, Option(help="The share of y that the intervals should hold.")] = 0.9,
    out: o.ForecastFile = None,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Predict a table's rows, or the coming steps, with a saved model. Nothing is learned."""
    with working():
        from ewa.cli.predict import output_file, predict
        from ewa.tables import read_table

        reading = {"decimal": decimal, "dates": dates, "encoding": encoding, "sheet": sheet}
        cells = None if table is None else read_table(table, missing=missing or (), **reading)
        sources: list[str | Path] = [model] if table is None else [table, model]
        predict(model, cells, horizon, task, level, None if out is None else output_file(out, sources))


@app.command()
def backtest(
    table: o.Table,
    target: o.Target,
    horizon: Annotated[int, Option(help="The steps to forecast from each origin.", min=1, metavar="H")],
    task: o.Task = None,
    time: o.Time = "auto",
    key: o.Key = None,
    weight: o.Weight = None,
    origins: Annotated[int, Option(help="How many times to forecast.", min=1, metavar="N")] = 10,
    features: o.Features = None,
    drop: o.Drop = None,
    kind: o.Kind = "auto",
    structure: o.Structure = "auto",
    half_life: o.HalfLife = None,
    out: Annotated[Path | None, Option(help="For backtest.csv and report.html.", metavar="DIR")] = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Forecast a table's last part from several origins, and measure the error at each distance."""
    with working(), compiling_ahead():
        from ewa.tables import read_table

        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        from ewa.cli.backtest import FILES, backtest_table
        from ewa.cli.run import Options

        refuse_to_replace(table, out, FILES)
        request = Options(target, task, features, drop, kind, "file", structure, half_life, seed, time, key, weight)
        backtest_table(cells, request, horizon, origins, out, as_json)


@app.command()
def diagnose(
    model: Model,
    out: Annotated[
        Path | None, Option(help="For the plots and the NetCDF file; by default the model's folder.")
    ] = None,
    draws: Annotated[int, Option(help="Draws a chain.", min=8)] = 1000,
    chains: Annotated[int, Option(help="Independent chains.", min=2)] = 4,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    scheduler: o.Scheduler = None,
    method: Annotated[
        str, Option(help="smc tempers particles, which weigh separate modes.", metavar="auto|mixture|slice|smc|...")
    ] = "auto",
    warmup: Annotated[int | None, Option(help="Draws a chain for tuning; by default as needed.", min=0)] = None,
    particles: Annotated[int, Option(help="For --method smc.", min=32)] = 1024,
    of_class: Annotated[str | None, Option("--class", help="Of more than two classes, whose index.")] = None,
) -> None:
    """Run chains on the index's posterior, and say whether they mix."""
    with working(), connected(scheduler) as client:
        from ewa.cli.diagnose import diagnose_model

        chain_options = {"draws": draws, "chains": chains, "method": method, "warmup": warmup, "client": client}
        sampling = {"particles": particles} if method == "smc" else chain_options
        diagnose_model(model, out or model.parent, as_json, of_class, rng=seed, **sampling)


_AGGREGATE_LOSSES = (
    "squared, absolute, huber, pinball or poisson, with any parameter as in pinball:0.9. For a target of two classes, "
    "log takes probabilities of the one that sorts last, and logistic, hinge and zero_one take scores."
)


@app.command()
def aggregate(
    table: o.Table,
    target: o.Target,
    features: Annotated[
        list[str] | None, Option(help="The forecasts; by default all numeric columns.", metavar="A,B")
    ] = None,
    drop: o.Drop = None,
    loss: Annotated[str, Option(help=_AGGREGATE_LOSSES, metavar="NAME[:PARAMETER]")] = "squared",
    rate: Annotated[float | None, Option(help="A fixed rate; by default it is tuned online.")] = None,
    share: Annotated[float | None, Option(help="A fixed share; by default it is tuned online.")] = None,
    out: Annotated[Path | None, Option(help="For predictions.csv and weights.csv.", metavar="DIR")] = None,
    as_json: o.Json = False,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Combine columns of forecasts with exponential weights."""
    with working():
        from ewa import Aggregator
        from ewa.cli.aggregate import FILES, aggregate_table, named_loss
        from ewa.tables import read_table

        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        refuse_to_replace(table, out, FILES)
        aggregator = Aggregator(loss=named_loss(loss), rate=rate, share=share)
        aggregate_table(cells, target, features, drop, aggregator, out, as_json)
