"""Slow, obvious twins of the kernels, and quadrature. Nothing here calls the code under test."""

import numpy as np
from scipy import optimize, special

LOSSES = {
    "squared": lambda p, y: (p - y) ** 2,
    "absolute": lambda p, y: np.abs(p - y),
    "huber": lambda p, y, delta=1.0: special.huber(delta, p - y),
    "pinball": lambda p, y, q=0.5: np.maximum(q * (y - p), (q - 1) * (y - p)),
    "logistic": lambda p, y: np.logaddexp(0, -y * p),
    "hinge": lambda p, y: np.maximum(0, 1 - y * p),
    "poisson": lambda p, y: np.exp(p) - y * p,
    "zero_one": lambda p, y: 1.0 * (y * p <= 0),
}


def labels(loss, signs):
    """A y that the named loss takes."""
    return signs + 1 if loss == "poisson" else signs


def slope(loss, p, y, step=1e-6):
    return (loss(p + step, y) - loss(p - step, y)) / (2 * step)


def xoshiro(state, count):
    """xoshiro256++ on Python integers."""
    s, mask, out = [int(word) for word in state], 2**64 - 1, []

    def rotate(x, k):
        return (x << k | x >> (64 - k)) & mask

    for _ in range(count):
        out.append((rotate((s[0] + s[3]) & mask, 23) + s[0]) & mask)
        t = s[1] << 17 & mask
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2] ^= t
        s[3] = rotate(s[3], 45)
    return out


def prior_draws(prior, count, rng):
    """Exact draws, by way of the Dirichlet law."""
    kind, dim = type(prior).__name__, prior.dim
    if kind == "Product":
        return np.hstack([prior_draws(block, count, rng) for block in prior.blocks.values()])
    if kind == "Gaussian":
        return rng.normal(prior.mean, prior.scale, (count, dim))
    if kind == "StudentT":
        return prior.scale * rng.standard_t(prior.dof, (count, dim))
    if kind == "Simplex":
        return rng.dirichlet(prior.concentration, count)
    if kind == "CustomPrior":
        return prior.functions[1](count, rng)
    if kind == "Box":
        return rng.uniform(prior.low, prior.high, (count, dim))
    if kind == "L2Ball":  # a sphere in two more dimensions casts a uniform shadow
        x = rng.normal(size=(count, dim + 2))
        return prior.radius * x[:, :dim] / np.linalg.norm(x, axis=1, keepdims=True)
    signs = rng.choice([-1.0, 1.0], (count, dim))
    if kind.endswith("Ball"):
        return signs * rng.dirichlet(np.ones(dim + 1), count)[:, :dim] * prior.radius / getattr(prior, "weights", 1)
    x = rng.dirichlet(np.ones(dim), count)
    if kind == "SparseL1Sphere":
        sizes = 1 + rng.choice(dim, count, p=support_size_law(dim, prior.sparsity))
        x *= rng.random((count, dim)).argsort(axis=1) < sizes[:, None]
    return signs * prior.radius * x / x.sum(axis=1, keepdims=True)


def support_size_law(dim, sparsity=0.1):
    return special.softmax(np.log(sparsity) * np.arange(dim))


def ball_grid(weights, radius, side):
    """Midpoints of equal cells that tile a weighted ball in two dimensions, which is a turned square."""
    line = (np.arange(side) + 0.5) / side * 2 - 1
    u, v = (axis.ravel() for axis in np.meshgrid(line, line))
    return np.column_stack([u + v, u - v]) * radius / 2 / np.asarray(weights)


def circle_grid(side):
    """Midpoints of equal pieces of the unit l1 sphere in two dimensions."""
    t = (np.arange(side) + 0.5) / side
    return np.concatenate([np.column_stack([a * t, b * (1 - t)]) for a in (1, -1) for b in (1, -1)])


def gibbs(energy):
    """The weights of equally likely points under exp(-energy), and the log evidence."""
    return special.softmax(-energy), special.logsumexp(-energy) - np.log(len(energy))


def assert_mean(replicates, expected, reference_error=0.0, *, largest_error=np.inf):
    """Independent estimates agree with `expected` within five standard errors, and those errors are small."""
    replicates = np.asarray(replicates, dtype=float)
    error = np.hypot(replicates.std(axis=0, ddof=1) / np.sqrt(len(replicates)), reference_error) + 1e-12
    scores = (replicates.mean(axis=0) - expected) / error
    assert np.all(np.abs(scores) < 5), f"biased: off by {np.round(scores, 1)} standard errors"
    assert np.all(error <= largest_error + 1e-11), f"too noisy to judge: standard errors {error}"


def batch_means(values, batches=8):
    """(chains, draws, ...) as nearly independent means."""
    return np.concatenate([piece.mean(axis=1) for piece in np.array_split(values, batches, axis=1)])


def chebyshev(z, size):
    return np.cos(np.arccos(np.clip(z, -1, 1))[..., None] * np.arange(size))


def fourier(z, size):
    return np.stack([(np.cos if j % 2 or j == 0 else np.sin)((j + 1) // 2 * np.pi * z) for j in range(size)], axis=-1)


def ridge_predictions(phi, y, scale, zeta):
    """Each row's posterior mean from the rows before it, solved afresh. phi is (..., n, S)."""
    system = np.zeros((*phi.shape[:-2], 1, 1)) + np.diag(np.ones(phi.shape[-1]) / (2 * zeta * np.square(scale)))
    vector, out = np.zeros((*phi.shape[:-2], phi.shape[-1])), np.empty(phi.shape[:-1])
    for i, target in enumerate(y):
        row = phi[..., i, :]
        out[..., i] = (row * np.linalg.solve(system, vector[..., None])[..., 0]).sum(axis=-1)
        system, vector = system + row[..., :, None] * row[..., None, :], vector + target * row
    return out


def prequential_loss(phi, y, scale, zeta):
    return ((ridge_predictions(phi, y, scale, zeta) - y) ** 2).mean(axis=-1)


def mix_loss(phi, y, scale, zeta):
    """From the residuals at the posterior's mode, which large offsets of y do not spoil."""
    ridge = np.ones(phi.shape[-1]) / (2 * zeta * np.square(scale))
    system = np.swapaxes(phi, -1, -2) @ phi + np.diag(ridge)
    beta = np.linalg.solve(system, (y @ phi)[..., None])
    fit = (((phi @ beta)[..., 0] - y) ** 2).sum(axis=-1) + beta[..., 0] ** 2 @ ridge
    return (fit + (np.linalg.slogdet(system)[1] - np.log(ridge).sum()) / (2 * zeta)) / len(y)


def laplace_predictions(phi, y, scale, zeta):
    """Logistic EWA with each posterior replaced by the Gaussian at its mode."""
    mean, precision, out = np.zeros(phi.shape[1]), np.diag(np.ones(phi.shape[1]) / np.square(scale)), []
    for row, label in zip(phi, y, strict=True):
        out.append(row @ mean)
        gain = np.linalg.solve(precision, label * row)

        def stationary(t, start=label * out[-1], variance=label * row @ gain):
            return t - zeta * special.expit(-start - t * variance)

        mean = mean + gain * optimize.brentq(stationary, 0, zeta, xtol=1e-20)
        precision = precision + zeta * special.expit(row @ mean) * special.expit(-row @ mean) * np.outer(row, row)
    return np.array(out)


def project(beta, radius):
    """The nearest point with sum_j j |beta_j| <= radius."""
    weights = np.arange(1, len(beta) + 1)

    def shrunk(level):
        return np.sign(beta) * np.maximum(np.abs(beta) - level * weights, 0)

    if weights @ np.abs(beta) <= radius:
        return beta
    return shrunk(optimize.brentq(lambda t: weights @ np.abs(shrunk(t)) - radius, 0, np.abs(beta).max(), xtol=1e-15))


def gradient_predictions(phi, y, loss, radius, step):
    beta, out = np.zeros(phi.shape[1]), []
    for row, target in zip(phi, y, strict=True):
        out.append(row @ beta)
        beta = project(beta - step * slope(loss, out[-1], target) * row, radius)
    return np.array(out)


def ewa_on_points(points, phi, y, loss, zeta):
    """Exponential weights over fixed, equally likely links: the predictions, and the log evidence."""
    energy, out = np.zeros(len(points)), []
    for row, target in zip(phi, y, strict=True):
        forecasts = points @ row
        out.append(special.softmax(-energy) @ forecasts)
        energy += zeta * loss(forecasts, target)
    return np.array(out), gibbs(energy)[1]
