"""`ewa aggregate`."""

from pathlib import Path

import numpy as np

from ewa import Aggregator
from ewa.cli.inputs import encoded, new_schema
from ewa.cli.outputs import claimed
from ewa.cli.shell import print_json, say
from ewa.tables import Table, printable, write_csv
from samplers import Loss

FILES = ("predictions.csv", "weights.csv")
_OF_SIGNS = ("logistic", "hinge", "zero_one")  # the losses that take the labels -1 and 1


def named_loss(text: str) -> str | Loss:
    """From a name, or a name and its parameter, such as pinball:0.9."""
    name, colon, parameter = text.partition(":")
    if not colon:
        return name
    try:
        number = float(parameter)
    except ValueError:
        raise ValueError(f"--loss {text}: a number must follow the colon, as in pinball:0.9.") from None
    return Loss(name, number)


def aggregate_table(
    table: Table,
    target: str,
    features: list[str] | None,
    drop: list[str] | None,
    aggregator: Aggregator,
    out: Path | None,
    as_json: bool,
) -> None:
    loss_name = getattr(aggregator.loss, "name", aggregator.loss)
    of_classes = loss_name in ("log", *_OF_SIGNS)
    kind = "auto" if of_classes else "regression"
    schema = new_schema(table, features, drop, target=target, kind=kind, numeric_only=True)
    if of_classes and len(schema.classes or ()) != 2:
        raise ValueError(f"--loss {loss_name} takes forecasts of one of two classes, but {target} does not hold two.")
    dataset = encoded(table, schema)
    names = schema.feature_names
    result = aggregator.run(dataset.X, 2 * dataset.y - 1 if loss_name in _OF_SIGNS else dataset.y)
    if out is not None:
        with claimed(out):
            write_csv(
                out / FILES[0], {"row": np.arange(len(dataset.y)), "y": dataset.y, "prediction": result.predictions}
            )
            write_csv(out / FILES[1], dict(zip(names, result.weights.T, strict=True)))
        say(f"Wrote predictions.csv and weights.csv in {out}")
    losses = {
        "loss": result.loss,
        "average_loss": result.average_loss,
        "best_expert_loss": float(result.expert_losses[result.best_expert]),
        "best_mixture_loss": result.best_mixture_loss,
    }
    table_of_experts = np.column_stack([aggregator.weights, result.best_mixture, result.expert_losses])
    if as_json:
        keys = ("weight", "best_mixture", "loss")
        experts = {
            name: dict(zip(keys, row.tolist(), strict=True)) for name, row in zip(names, table_of_experts, strict=True)
        }
        print_json({"rows": len(dataset.y), **losses, "best_expert": names[result.best_expert], "experts": experts})
        return
    best = printable(names[result.best_expert])
    print(f"Mean {'squared error' if loss_name == 'squared' else f'{loss_name} loss'} over {len(dataset.y):,} rows:")
    labels = ("the aggregate", "the plain average", f"the best expert in hindsight, {best}", "the best fixed mixture")
    for label, loss in zip(labels, losses.values(), strict=True):
        print(f"  {loss:<12.5g}{label}")
    print(f"  {'weight now':<12}{'in mixture':<12}{'loss':<12}expert")
    for name, (weight, share, loss) in zip(names, table_of_experts, strict=True):
        print(f"  {weight:<12.3f}{share:<12.3f}{loss:<12.5g}{printable(name)}")
