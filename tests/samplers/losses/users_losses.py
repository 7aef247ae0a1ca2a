"""Numba losses as users write them, of x (3,) and the data (X (7, 3), y (7,)), and a generator of random ones."""

import math
from collections import namedtuple

import numba
import numpy as np
from numba.extending import register_jitable

IN_LANES, POINT_BY_POINT = {}, {}
WEIGHTS, CENTRE, PAIR = np.array([1.0, 2.0, 0.5]), 0.3, (0.5, 2.0)
Scales = namedtuple("Scales", "low high")
SCALES = Scales(0.5, 2.0)


def in_lanes(function):
    IN_LANES[function.__name__] = function
    return function


def point_by_point(function):
    POINT_BY_POINT[function.__name__] = function
    return function


@in_lanes
def reuses_arrays(x, data):
    X, y = data
    errors = y - X @ np.exp(-np.abs(x))
    hidden = np.tanh(errors @ X) - errors.mean()
    for _ in range(2):
        errors = 0.5 * errors - X @ hidden
    return errors @ (errors * y) + np.linalg.norm(hidden * hidden - x) + sum(errors[1:] - errors[:-1])


@numba.njit
def softplus(t):
    return max(t, 0.0) + math.log1p(math.exp(-abs(t)))


@numba.njit
def mean_and_square(x):
    return x.mean(), x @ x


@register_jitable
def cube(t):
    return t * t * t


@numba.njit("int64(float64)")
def truncated(t):
    return t


@numba.njit
def guarded_ratio(a, b):
    try:
        return a / b if a > 0 else -a
    except Exception:
        return 0.0


@numba.njit
def power(t, n):
    return 1.0 if n == 0 else t * power(t, n - 1)


@in_lanes
def loops(x, data):
    X, y = data
    total = 0.0
    for i in range(len(y)):
        error = -y[i]
        for j in range(len(x)):
            error += X[i, j] * x[j]
        total += max(error, 0.0) + math.log1p(math.exp(-abs(error))) + min(error, 1.0) ** 2 + math.tanh(error)
    return total


@in_lanes
def arrays(x, data):
    X, y = data
    return np.logaddexp(0.0, -y * (X @ x)).mean() + np.linalg.norm(x) ** 1.5


@in_lanes
def slices(x, data):
    return np.abs(x[1:] - x[:-1]).sum() + (x[::2] ** 2).sum() + x[::-1] @ data[1][:3] + x[-1]


@point_by_point
def broadcasts_one_item(x, data):
    return ((x[:1] * data[1] - x[1:2]) ** 2).sum()


@in_lanes
def broadcasts_a_number(x, data):
    return np.sum(np.exp(np.minimum(x[0] * data[1], 5.0)) - x[1])


@in_lanes
def conditional_expression(x, data):
    return 0.5 * x[0] ** 2 if abs(x[0]) < 1 else abs(x[0]) - 0.5


@in_lanes
def returns_early(x, data):
    if x[0] < -1.0 or x[1] > 2.0:
        return math.inf
    return x[0] * x[1]


@in_lanes
def breaks_and_continues(x, data):
    total = 0
    for value in data[1]:
        if value < -1.0:
            continue
        total += (value - x[0]) ** 2
        if total > 50.0:
            break
    return total


@in_lanes
def while_over_rows(x, data):
    i, total = 0, 0.0
    while i < len(data[1]):
        total += abs(data[1][i] - x[i % 3])
        i += 1
    return total


@in_lanes
def while_on_x(x, data):
    t, steps = abs(x[0]), 0
    while t > 0.1:
        t *= 0.5
        steps += 1
    return t + steps


@in_lanes
def overflows(x, data):
    return math.exp(3 * x[0]) - math.log(abs(x[1]))


@in_lanes
def unpacks_x(x, data):
    a, b, c = x
    return (a - b * c) ** 2


@in_lanes
def zips_and_enumerates(x, data):
    total = 0.0
    for k, (row, value) in enumerate(zip(data[0], data[1])):  # noqa: B905  (Numba has no `strict`)
        total += (row @ x - value) ** 2 / (1 + k)
    return total


@in_lanes
def calls_a_helper(x, data):
    return softplus(x[0]) + softplus(-x[1]) + softplus(data[1][0])


@in_lanes
def helper_returns_a_tuple(x, data):
    mean, square = mean_and_square(x)
    return square - mean


@in_lanes
def calls_a_jitable(x, data):
    return abs(cube(x[0] - 1))


@in_lanes
def reads_globals(x, data):
    return (WEIGHTS * (x - CENTRE) ** 2).sum() + PAIR[0] * x[0] + SCALES.high * math.pi


def _closure(centre, weights):
    def reads_a_closure(x, data):
        return np.dot(weights, np.abs(x - centre))

    return reads_a_closure


in_lanes(_closure(0.25, np.arange(3.0)))


@in_lanes
def prepares_its_data(x, data):
    y = data[1]
    return (((y - y.mean()) / np.std(y) - x[0]) ** 2).sum()


@in_lanes
def recurses_over_time(x, data):
    level, total = x[0], 0.0
    for value in data[1]:
        total += (value - level) ** 2
        level += math.tanh(x[1]) * (value - level)
    return total


@in_lanes
def special_functions(x, data):
    return math.lgamma(1 + abs(x[0])) + math.erf(x[1]) + np.sin(x).sum() + np.sign(x[2])


@in_lanes
def asserts_its_data(x, data):
    assert len(x) == data[0].shape[1]
    return math.sqrt(1 + x[0] ** 2)


@in_lanes
def chained_comparison(x, data):
    return x[1] ** 2 if -1 < x[0] < 1 else 1.0


@point_by_point
def keeps_a_list(x, data):
    levels = [x[0]]
    for value in data[1]:
        levels.append(levels[-1] + 0.1 * math.tanh(x[1]) * (value - levels[-1]))
    return levels[-1] ** 2 + levels[2]


@point_by_point
def list_comprehension(x, data):
    return sum([(value - x[0]) ** 2 for value in data[1]])


@point_by_point
def array_from_a_list(x, data):
    return np.array([x[0], x[1] ** 2]).sum()


@point_by_point
def keeps_a_dict(x, data):
    terms = {0: x[0], 1: x[1]}
    return terms[0] * terms[1]


@point_by_point
def scratch_array(x, data):
    errors = np.empty(len(data[1]))
    for i in range(len(errors)):
        errors[i] = data[1][i] - x[0]
    return errors @ errors


@point_by_point
def scratch_like_x(x, data):
    squares = np.zeros_like(x)
    for j in range(len(x)):
        squares[j] = x[j] ** 2
    return squares.sum()


@point_by_point
def copies_x(x, data):
    shifted = x.copy()
    shifted[0] -= 1.0
    return shifted @ shifted


@point_by_point
def writes_to_x(x, data):
    x[0] = 1.0
    return x @ x


@point_by_point
def changes_an_alias_in_place(x, data):
    errors = data[0] @ x
    alias = errors
    errors -= data[1]
    return alias @ alias


@point_by_point
def broadcasts_over_rows(x, data):
    return ((data[0] - x) ** 2).sum()


@point_by_point
def indexes_by_an_array(x, data):
    return x[np.array([0, 2, 2])].sum() ** 2


@point_by_point
def indexes_by_a_mask(x, data):
    return x[x > 0].sum()


@point_by_point
def indexes_by_x(x, data):
    return data[1][int(abs(x[0])) % 7]


@point_by_point
def sorts(x, data):
    return np.sort(x)[1] + np.median(data[0] @ x)


@point_by_point
def takes_the_largest(x, data):
    return np.abs(data[0] @ x - data[1]).max()


@point_by_point
def concatenates(x, data):
    return np.cumsum(np.concatenate((x, -x))).sum()


@point_by_point
def chooses_by_where(x, data):
    errors = data[0] @ x
    return np.where(errors > 0, errors, -0.1 * errors).sum()


@point_by_point
def allocates_and_branches(x, data):
    errors = data[0] @ x
    return errors.sum() if x[0] > 0 else 0.0


@point_by_point
def tries(x, data):
    total = 0.0
    for value in data[1]:
        try:
            error = abs(value - x[0])
            total += 0.5 * error * error if error < 1.0 else error - 0.5
        except Exception:
            pass
    return total


@point_by_point
def helper_tries(x, data):
    return guarded_ratio(x[0], 2.0)


@point_by_point
def helper_casts(x, data):
    return truncated(x[0]) + x[1]


@point_by_point
def helper_recurses(x, data):
    return power(x[0], 4)


@point_by_point
def inner_function(x, data):
    def square(t):
        return t * t

    return square(x[0]) + square(x[1])


@point_by_point
def rounds_to_float32(x, data):
    return np.float32(x[0]) * x[1]


@point_by_point
def counts_errors(x, data):
    return (data[0] @ x * data[1] <= 0).sum()


@point_by_point
def draws_a_random_number(x, data):
    return x[0] ** 2 + 0.0 * np.random.random()


_UNARY = ("abs({})", "-{}", "math.exp(-abs({}))", "math.log(1e-3 + abs({}))", "math.sqrt({})", "math.tanh({})", "{}**2")
_BINARY = ("{} + {}", "{} * {}", "{} - {}", "{} / (1 + abs({}))", "max({}, {})", "min({}, {})", "np.maximum({}, {})")
_STATEMENTS = (
    "a = {0}",
    "b += {0}",
    "a, b = b, {0}",
    "if {0} > {1}:\n        a = {2}",
    "if {0} < {1}:\n        return {2}",
    "for value in y:\n        b += math.tanh(value * {0})",
    "for j in range(3):\n        a = 0.5 * a + x[j] * {0}",
    "a += np.abs(X @ x - y * {0}).mean()",
    "b -= (x[1:] * {0}).sum()",
    "kept = [{0}, {1}]\n    a += kept[1]",
)


def random_loss(seed):
    """The source of a small function, and the function. A square root makes NaN, which `max` and `if` then meet."""
    rng = np.random.default_rng(seed)

    def expression(depth):
        if depth == 0:
            return rng.choice(["x[0]", "x[1]", "x[2]", "a", "b", "y[2]", "0.5", "2"])
        template = rng.choice(_UNARY + _BINARY)
        return "(" + template.format(expression(depth - 1), expression(rng.integers(depth))) + ")"

    body = [rng.choice(_STATEMENTS).format(*(expression(2) for _ in range(3))) for _ in range(4)]
    lines = ["def loss(x, data):", "X, y = data", "a, b = x[0], 0.0", *body, "return a + b"]
    source, names = "\n    ".join(lines), {"math": math, "np": np}
    exec(source, names)
    return source, names["loss"]
