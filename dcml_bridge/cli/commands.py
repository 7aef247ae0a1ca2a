"""The commands' arguments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ewa.cli import options as o
from ewa.cli.outputs import claimed, refuse_to_replace
from ewa.cli.shell import new_app, working

app = new_app("Continual meta-learning in shifting environments. Start with: dcml synthetic")

Learner = Annotated[str, Option(help="The base learner.", metavar="gibbs|rlm|sgd|sgld")]
Chances = Annotated[list[float] | None, Option("--p", help="The chance of a change. Repeatable.", min=0, max=1)]
Tasks = Annotated[int, Option(help="Tasks in the stream.", min=1, max=10**7)]
Methods = Annotated[
    list[str] | None,
    Option("--method", help="alone, default, paper-true, paper-none, paper-window or paper-bocpd. Repeatable."),
]


@app.command()
def run(
    table: o.Table,
    target: o.Target,
    task: Annotated[str, Option(help="The column that names each row's task.", metavar="COL", show_default=False)],
    features: o.Features = None,
    drop: o.Drop = None,
    kind: o.Kind = "auto",
    learner: Learner = "gibbs",
    out: o.Out = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Learn a linear model for each task of a table. Each is judged on its second half, from its first."""
    with working():
        from dcml_bridge.cli.table import FILES, run_table
        from ewa.cli.inputs import new_schema
        from ewa.tables import read_table

        refuse_to_replace(table, out, FILES)
        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        schema = new_schema(cells, features, drop, target=target, task=task, kind=kind)
        with claimed(out):
            run_table(cells, schema, learner, seed, out, as_json)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model.ewa that `dcml run` wrote.", show_default=False)],
    table: o.Table,
    task: o.SavedTask = None,
    out: o.ForecastFile = None,
    missing: o.Missing = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Predict a table's rows. A new task is learned from its rows above its first empty target."""
    with working():
        from dcml_bridge.cli.predict import predict_table
        from ewa.cli.predict import output_file
        from ewa.tables import read_table

        cells = read_table(table, missing=missing or (), decimal=decimal, dates=dates, encoding=encoding, sheet=sheet)
        predict_table(model, cells, task, None if out is None else output_file(out, [table, model]))


@app.command()
def synthetic(
    p: Chances = None,
    tasks: Tasks = 200,
    learner: Learner = "sgd",
    methods: Methods = None,
    out: o.Out = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """The authors' estimation of a moving mean in two dimensions."""
    with working(), claimed(out):
        from dcml_bridge.cli.experiment import run_experiment
        from dcml_bridge.experiments import setups

        run_experiment(setups.synthetic(learner), p or [0.01, 0.05, 0.2, 0.5, 1.0], tasks, methods, seed, out, as_json)


@app.command()
def few_shot(
    p: Chances = None,
    tasks: Tasks = 2000,
    learner: Learner = "gibbs",
    methods: Methods = None,
    out: o.Out = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Regression from five noisy looks at each of ten weights."""
    with working(), claimed(out):
        from dcml_bridge.cli.experiment import run_experiment
        from dcml_bridge.experiments import setups

        run_experiment(setups.few_shot(learner), p or [0.0, 0.05, 0.2], tasks, methods, seed, out, as_json)


@app.command()
def images(
    folder: Annotated[Path, Argument(help="Holds omniglot.npz, mnist.npz and fashion.npz.", show_default=False)],
    p: Chances = None,
    tasks: Tasks = 10_000,
    learner: Learner = "sgd",
    network: Annotated[
        bool, Option("--network", help="Adapt a pretrained convolutional network, as the poster does. Needs PyTorch.")
    ] = False,
    methods: Methods = None,
    out: o.Out = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """10-way, 5-shot classification that shifts between Omniglot, MNIST and FashionMNIST."""
    with working(), claimed(out):
        from dcml_bridge.cli.experiment import run_experiment
        from dcml_bridge.experiments import setups

        if network and learner != "sgd":
            raise ValueError("a network is learned by gradient descent: leave out --learner, or --network.")
        setup = setups.images_by_network(folder, seed) if network else setups.images(learner, folder)
        run_experiment(setup, p or [0.2], tasks, methods, seed, out, as_json)
