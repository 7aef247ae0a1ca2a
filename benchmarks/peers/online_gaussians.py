"""Online learners that keep one Gaussian, with the `draw` and `update` of `OnlineEWA`. The prior is N(0, I)."""

import numpy as np
from scipy.linalg.blas import dger


class SquareRootKalman:
    """Potter's filter for the squared loss, updated in place by BLAS. It is exact."""

    def __init__(self, dim: int, seed: int) -> None:
        self.mean, self.root, self.rng = np.zeros(dim), np.eye(dim, order="F"), np.random.default_rng(seed)

    def draw(self) -> np.ndarray:
        return self.mean + self.root @ self.rng.standard_normal(len(self.mean))

    def update(self, x: np.ndarray, y: float) -> None:
        white = x @ self.root
        total, gain = white @ white + 0.5, self.root @ white
        self.mean += gain * ((y - x @ self.mean) / total)
        dger(-1 / (total + (0.5 * total) ** 0.5), gain, white, a=self.root, overwrite_a=True)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X @ self.mean


class BayesianBandits:
    """The package's logistic `BayesianGLM`, with one of its approximators. Its law is not exact."""

    def __init__(self, approximator: str, dim: int, seed: int) -> None:
        import bayesianbandits

        chosen = getattr(bayesianbandits, approximator)()
        self.model = bayesianbandits.BayesianGLM(alpha=1.0, link="logit", approximator=chosen, random_state=seed)
        self.offer = np.ones((1, dim))

    def draw(self) -> np.ndarray:
        """It draws a prediction, for which it draws theta."""
        return self.model.sample(self.offer)

    def update(self, x: np.ndarray, y: float) -> None:
        self.model.partial_fit(x[None], np.array([float(y > 0)]))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X @ self.model.coef_
