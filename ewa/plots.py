"""Pictures of models, as Matplotlib functions. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ewa.baselines import OVERALL_MEAN, TASK_MEAN
from ewa.scores import MODEL, Record
from ewa.tables.messages import printable
from samplers.toolkit import as_array

__all__ = [
    "calibration",
    "coverage",
    "index",
    "learning_curve",
    "link",
    "sampler_health",
    "shared_indices",
    "task_links",
]

COLOURS = ("#1f6fb2", "#c8451d", "#8a8a8a")
_MOST_FEATURES, _MOST_POINTS = 25, 2000  # beyond these a plot cannot be read
_DOT_AREA = 14  # of a particle of average weight, in square points


def learning_curve(
    y: ArrayLike,
    predictions: ArrayLike,
    tasks: ArrayLike | None = None,
    *,
    log_loss: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean loss so far, beside that of the best simple baseline and of the running mean.

    Parameters
    ----------
    y : array_like of shape (n,)
        The targets, in the order in which they were learned. A row with a missing y is left out.
    predictions : array_like of shape (n,)
        The predictions, each made before its y.
    tasks : array_like of shape (n,), optional
        Each row's task, for the baselines.
    log_loss : bool
        Whether to plot the log loss of probabilities of a 0/1 target, in place of the squared error.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> y = np.sin(np.arange(50.0))
    >>> learning_curve(y, y + 0.5, ax=Figure().subplots()).lines[0].get_ydata()[-1].round(6).item()
    0.25
    """
    ax = _axes(ax)
    y = as_array("y", y, (None,), missing=True)
    labels = None if tasks is None else np.asarray(tasks, dtype=object)
    record = Record(y, as_array("predictions", predictions, y.shape), labels, None, log_loss).learned()
    return losses_so_far(record, ax=ax)


def losses_so_far(record: Record, *, ax: Axes) -> Axes:
    """Of the model, the best simple baseline and the running mean."""
    if len(record.scored):
        mean = OVERALL_MEAN if record.tasks is None else TASK_MEAN
        best = mean if record.tasks is None and record.best_baseline == TASK_MEAN else record.best_baseline
        losses = record.losses[list(dict.fromkeys([MODEL, best, mean]))]
        for (name, values), colour in zip(losses.items(), COLOURS, strict=False):
            _plot_running_mean(ax, values.to_numpy(), color=colour, label=name)
        if losses.to_numpy().any():
            ax.set_yscale("log")
        ax.legend(frameon=False)
    ax.set(xlabel="rows learned", ylabel=f"mean {'log loss' if record.log_loss else 'squared error'} so far")
    return ax


def coverage(y: ArrayLike, intervals: ArrayLike, *, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Plot the share of targets so far that fell inside their intervals.

    Parameters
    ----------
    y : array_like of shape (n,)
        The targets, in order.
    intervals : array_like of shape (n, 2)
        The lower and upper end of each interval.
    level : float
        The nominal coverage, which is drawn as a dashed line.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> coverage([0.5, 2.0], [[0, 1], [0, 1]], ax=Figure().subplots()).lines[0].get_ydata().tolist()
    [1.0, 0.5]
    """
    ax = _axes(ax)
    y = as_array("y", y, (None,))
    lower, upper = as_array("intervals", intervals, (len(y), 2)).T
    _plot_running_mean(ax, (lower <= y) & (y <= upper), color=COLOURS[0], label="measured")
    ax.axhline(level, color=COLOURS[2], linestyle="--", label=f"promised, {level:.0%}")
    ax.set(
        xlabel="rows learned",
        ylabel="share inside the interval so far",
        ylim=(min(ax.get_ylim()[0], level - 0.1), 1.01),
    )
    ax.legend(frameon=False)
    return ax


def calibration(y: ArrayLike, predictions: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the mean y against the mean prediction in each tenth of the predictions, with two standard errors.

    Parameters
    ----------
    y : array_like of shape (n,)
        The targets, which are 0 or 1 for a classifier.
    predictions : array_like of shape (n,)
        The predictions or probabilities.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> y = np.arange(20.0)
    >>> calibration(y, y, ax=Figure().subplots()).lines[0].get_xdata().tolist()
    [0.5, 18.5]
    """
    ax = _axes(ax)
    y = as_array("y", y, (None,))
    predictions = as_array("predictions", predictions, y.shape)
    groups = np.array_split(np.argsort(predictions, kind="stable"), min(10, len(y)))
    said, seen, error = np.array([(predictions[g].mean(), y[g].mean(), y[g].std() / len(g) ** 0.5) for g in groups]).T
    ax.plot(said[[0, -1]], said[[0, -1]], color=COLOURS[2], linestyle="--", label="perfect")
    ax.errorbar(said, seen, 2 * error, fmt="o", color=COLOURS[0], markersize=4, label="tenths of the rows")
    ax.set(xlabel="mean prediction", ylabel="mean y")
    ax.legend(frameon=False)
    return ax


def index(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a fitted estimator's 25 largest index weights, with 90% posterior intervals.

    Parameters
    ----------
    model : SingleIndexRegressor or SingleIndexClassifier
        A fitted estimator.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from ewa import SingleIndexRegressor
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> model = SingleIndexRegressor(random_state=0).fit(X, np.tanh(X @ [0.2, 1.0]))
    >>> index(model, ax=Figure().subplots()).get_yticklabels()[0].get_text()
    'x1'
    """
    ax = _axes(ax)
    features = model.describe().features
    weights, low, high = (features[column].to_numpy() for column in ("weight", "lower", "upper"))
    names = features.index
    order = np.argsort(-np.abs(weights), kind="stable")[:_MOST_FEATURES]
    places = np.arange(len(order))
    ax.axvline(0, color=COLOURS[2], linewidth=0.8)
    ax.hlines(places, low[order], high[order], color=COLOURS[0], linewidth=2)
    ax.plot(weights[order], places, "o", color=COLOURS[0], markersize=4)
    ax.set_yticks(places, [short_label(names[j]) for j in order], parse_math=False)
    rest = f" ({len(order)} largest of {len(weights)})" if len(order) < len(weights) else ""
    ax.set(xlabel=f"weight on the standardised feature{rest}", ylim=(len(order) - 0.5, -0.5))
    return ax


def link(model: Any, task: Hashable = None, *, ax: Axes | None = None) -> Axes:
    """Plot one task's link against the index, with its 90% band and its rows.

    Parameters
    ----------
    model : SingleIndexRegressor or SingleIndexClassifier
        A fitted estimator.
    task : hashable, optional
        The task's label. `None` is the unnamed task.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from ewa import SingleIndexRegressor
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> model = SingleIndexRegressor(random_state=0).fit(X, np.tanh(X @ [0.2, 1.0]))
    >>> len(link(model, ax=Figure().subplots()).lines[0].get_xdata())  # a point for each row
    40
    """
    (curve,) = model.links([task])
    ax = _axes(ax)
    shown = slice(None, None, 1 + len(curve.y) // _MOST_POINTS)
    ax.plot(curve.indices[shown], curve.y[shown], ".", color=COLOURS[2], markersize=3, alpha=0.6)
    ax.fill_between(curve.grid, curve.lower, curve.upper, color=COLOURS[0], alpha=0.25, linewidth=0)
    ax.plot(curve.grid, curve.mean, color=COLOURS[0])
    ax.set(xlabel="index, in standard deviations", ylabel="probability" if hasattr(model, "classes_") else "y")
    ax.set_title("" if task is None else short_label(task), parse_math=False)
    return ax


def sampler_health(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the particles on the index's two largest weights, each with an area proportional to its weight.

    A healthy cloud has many distinct points of similar size.

    Parameters
    ----------
    model : SingleIndexRegressor or SingleIndexClassifier
        A fitted estimator.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from ewa import SingleIndexRegressor
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> model = SingleIndexRegressor(random_state=0).fit(X, np.tanh(X @ [0.2, 1.0]))
    >>> sampler_health(model, ax=Figure().subplots()).get_xlabel()
    'x1'
    """
    ax = _axes(ax)
    described = model.describe()
    if described.particles is None:
        ax.text(0.5, 0.5, "With one varying feature or none,\nthere is no index to sample.", ha="center", va="center")
        ax.set_axis_off()
        return ax
    values = described.particles.to_numpy()
    names = described.particles.columns
    weights = described.particle_weights
    first, second = np.argsort(-np.abs(weights @ values), kind="stable")[:2]
    sizes = _DOT_AREA * len(weights) * weights
    ax.scatter(values[:, first], values[:, second], sizes, COLOURS[0], alpha=0.5, linewidths=0)
    ax.set_xlabel(short_label(names[first]), parse_math=False)
    ax.set_ylabel(short_label(names[second]), parse_math=False)
    distinct = len(np.unique(values.round(12), axis=0))
    ess = 1 / (weights**2).sum()
    ax.set_title(f"{len(weights)} particles: {distinct} distinct, effective size {ess:.0f}", fontsize="medium")
    ax.locator_params(nbins=5)
    return ax


def shared_indices(learner: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the weights of an `EWALL`'s indices, one index in each row, at the densest of its particles.

    Several indices may come in any order and with any signs, and under linear links only their span is learned.

    Parameters
    ----------
    learner : EWALL
        A learner of one index, or of `Indices`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import ewa, samplers
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(2), scale=1.0, zeta=5.0)
    >>> learner = ewa.EWALL(samplers.L1Ball(6), links, eta=1.0, representation=ewa.Indices(2), rng=0)
    >>> shared_indices(learner, ax=Figure().subplots()).images[0].get_array().shape
    (2, 3)
    """
    indices = learner.indices()
    ax = _axes(ax)
    largest = np.abs(indices).max()
    image = ax.imshow(indices, cmap="RdBu_r", vmin=-largest, vmax=largest, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="weight")
    ax.set_yticks(range(len(indices)), [f"index {m + 1}" for m in range(len(indices))])
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="column of X")
    return ax


def task_links(learner: Any, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot one task's link of each shared feature, at the densest particle. The other features stay at their means.

    Parameters
    ----------
    learner : EWALL
        A learner of any representation. It does not change.
    X : array_like of shape (n, columns)
        The task's rows.
    y : array_like of shape (n,)
        Their targets.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> import ewa, samplers
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(2), scale=1.0, zeta=5.0)
    >>> learner = ewa.EWALL(samplers.L1Ball(6), links, eta=1.0, representation=ewa.Indices(2), rng=0)
    >>> X, y = ewa.simulate(tasks=1, rows=20, features=3, rng=0)[1][0]
    >>> len(task_links(learner, X, y, ax=Figure().subplots()).lines)
    2
    """
    curves = learner.links(X, y)
    ax = _axes(ax)
    for m, (grid, predictions) in enumerate(curves):
        ax.plot(grid, predictions, label=f"feature {m + 1}")
    ax.set(xlabel="shared feature", ylabel="prediction")
    ax.legend(frameon=False)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short_label(name: Any) -> str:
    text = printable(str(name))
    return text if len(text) <= 32 else f"{text[:18]}...{text[-11:]}"


def _plot_running_mean(ax: Axes, values: np.ndarray, **style: Any) -> None:
    """The first hundredth is left out: its swings would flatten the rest."""
    shown = np.unique(np.linspace(len(values) // 100, len(values) - 1, min(len(values), 400)).astype(int))
    ax.plot(shown + 1, np.cumsum(values)[shown] / (shown + 1), **style)
