"""Three shared indices, beside one index, a ridge regression for each task, and the method of moments.

Each row is predicted before its y. The method of moments (Tripuraneni, Jin and Jordan 2021) takes the three leading
eigenvectors of the earlier tasks' sum of y^2 x x', and runs a ridge regression on them. Both ridge regressions get the
penalty that is best in hindsight. `EWALL` gets the simulation's own settings, on the tables too.
"""

import numpy as np

import ewa
from benchmarks.hard_streams import NOISE, shared_directions
from benchmarks.peers.strong import DATA, strong_peers
from samplers import L1Sphere, Product

_INDICES = 3
_SCALES = {"linear": np.array([1.0, 3.0]), "curved": np.array([1.0, 3.0, 3.0, 2.0])}
_PENALTIES = np.logspace(-1, 3, 9)


def run() -> None:
    for name, scale in _SCALES.items():
        theta, tasks = shared_directions(200, 100, 30, scale)
        links = _links(scale, NOISE**2)
        told = links.over(ewa.Indices(_INDICES)).runs(theta[None], 0)
        losses = {"told the indices": np.array([(told.after(X, y)[1][:, 0] - y) ** 2 for X, y in tasks[100:]])}
        losses |= _shared(tasks, links, 100) | _peers(tasks, 100)
        _show(f"{name} links, tasks 101 to 200", losses)
    for name in ("school_ilea", "landmine") if DATA.exists() else ():
        tasks, losses = _table(name), {}
        for kind, scale in _SCALES.items():
            losses |= {f"{way}, {kind}": loss for way, loss in _shared(tasks, _links(scale, 1.0), 1).items()}
        variance = np.concatenate([y for _, y in tasks[1:]]).var()
        _show(f"{name}, over y's variance", {way: loss / variance for way, loss in (losses | _peers(tasks, 1)).items()})


def _show(title: str, losses: dict[str, np.ndarray]) -> None:
    print(f"{title}: " + "; ".join(f"{way} {loss.mean():.4f}" for way, loss in losses.items()), flush=True)


def _table(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Features in [-1, 1], y in the first task's units, and each task's rows shuffled, since the files sort them."""
    X, y, task, _ = strong_peers().load(DATA / "tables" / f"{name}.csv")
    X, y, rng = X - X.mean(axis=0), (y - y[task == 0].mean()) / y[task == 0].std(), np.random.default_rng(0)
    X /= np.abs(X).max(axis=0)
    return [(X[rows], y[rows]) for rows in (rng.permutation(np.flatnonzero(task == t)) for t in range(task.max() + 1))]


def _links(scale: np.ndarray, noise_variance: float):
    return ewa.GaussianEWA(ewa.Chebyshev(len(scale)), scale=scale, zeta=1 / (2 * noise_variance))


def _shared(tasks, links, first: int) -> dict[str, np.ndarray]:
    """The squared errors from task `first` on."""
    found = {}
    for name, count in ("three indices", _INDICES), ("one index", 1):
        prior = Product(**{f"index_{m}": L1Sphere(tasks[0][0].shape[1]) for m in range(count)})
        options = {"representation": ewa.Indices(count), "task_loss": "mix", "predict": "average", "rng": 0}
        learner = ewa.EWALL(prior, links, eta=1.0, **options)
        errors = [(learner.learn_task(X, y, eta=links.zeta * len(y)).predictions - y) ** 2 for X, y in tasks]
        found[name] = np.concatenate(errors[first:])
    return found


def _peers(tasks, first: int) -> dict[str, np.ndarray]:
    """The method of moments assumes white features, so it gets them."""
    values, axes = np.linalg.eigh(np.cov(np.vstack([X for X, _ in tasks]).T))
    varies = values > 1e-9 * values.max()
    whitening, moments, projected = axes[:, varies] / np.sqrt(values[varies]), np.eye(varies.sum()), []
    for X, y in tasks:
        white = X @ whitening
        projected.append((white @ np.linalg.eigh(moments)[1][:, -_INDICES:], y))
        moments = moments + white.T * (y - y.mean()) ** 2 @ white
    standardised = [(X / np.vstack([X for X, _ in tasks]).std(axis=0), y) for X, y in tasks]
    return {"ridge for each task": _best_ridge(standardised[first:]), "moments": _best_ridge(projected[first:])}


def _best_ridge(tasks) -> np.ndarray:
    errors = np.hstack([(_ridge_predictions(X, y) - y) ** 2 for X, y in tasks])
    return errors[errors.mean(axis=1).argmin()]


def _ridge_predictions(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each penalty and row, by recursive least squares. The intercept's penalty is 1."""
    X = np.column_stack([np.ones(len(X)), X])
    covariances = np.array([np.diag([1.0] + [1 / penalty] * (X.shape[1] - 1)) for penalty in _PENALTIES])
    coefficients, predictions = np.zeros(covariances.shape[:2]), np.empty((len(_PENALTIES), len(y)))
    for i, x in enumerate(X):
        predictions[:, i], spread = coefficients @ x, covariances @ x
        gain = spread / (1 + spread @ x)[:, None]
        coefficients += gain * (y[i] - predictions[:, i])[:, None]
        covariances -= gain[:, :, None] * spread[:, None]
    return predictions
