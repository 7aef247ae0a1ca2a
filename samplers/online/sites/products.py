"""Products of vectors and tables. The vectors are padded to whole lanes; a table's rows may have any length."""

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, full, load_first, total, view


@inline
def padded_length(length: int) -> int:
    return -(-length // LANES) * LANES


@inline
def inner(a: np.ndarray, b: np.ndarray) -> float:
    sums = full(a, 0.0)
    for k in range(len(a) // LANES):
        sums += view(a, 0)[k] * view(b, 0)[k]
    return total(sums)


@inline
def add(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    """target += factor * source, over the length of `source`."""
    for k in range(len(source) // LANES):
        view(target, 0)[k] = view(target, 0)[k] + factor * view(source, 0)[k]


@inline
def assign(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    """target = factor * source, over the length of `source`."""
    for k in range(source.size // LANES):
        view(target, 0)[k] = factor * view(source, 0)[k]


@inline
def clear(target: np.ndarray) -> None:
    for k in range(target.size // LANES):
        view(target, 0)[k] = 0.0


@subroutine
def times_vector(table: np.ndarray, dim: int, vector: np.ndarray, out: np.ndarray) -> None:
    """out = table[:, :dim] @ vector. Four rows at a time share each load of the vector, and the loop's own cost."""
    whole = dim // LANES
    width = table.shape[1]
    given = view(vector, 0)
    done = whole * LANES
    grouped = len(table) - len(table) % 4
    for i in range(0, grouped, 4):
        at = np.uint64(i)
        start = i * width
        one = two = three = four = full(vector, 0.0)
        for k in range(whole):
            one += view(table, start)[k] * given[k]
            two += view(table, start + width)[k] * given[k]
            three += view(table, start + 2 * width)[k] * given[k]
            four += view(table, start + 3 * width)[k] * given[k]
        if done < dim:
            one += load_first(view(table, start + done), dim - done) * given[whole]
            two += load_first(view(table, start + width + done), dim - done) * given[whole]
            three += load_first(view(table, start + 2 * width + done), dim - done) * given[whole]
            four += load_first(view(table, start + 3 * width + done), dim - done) * given[whole]
        out[at] = total(one)
        out[at + np.uint64(1)] = total(two)
        out[at + np.uint64(2)] = total(three)
        out[at + np.uint64(3)] = total(four)
    for i in range(grouped, len(table)):
        sums = full(vector, 0.0)
        for k in range(whole):
            sums += view(table, i * width)[k] * given[k]
        if done < dim:
            sums += load_first(view(table, i * width + done), dim - done) * given[whole]
        out[np.uint64(i)] = total(sums)


@subroutine
def add_rows(table: np.ndarray, dim: int, factors: np.ndarray, out: np.ndarray) -> None:
    """out += factors @ table[:, :dim]. Four rows at a time share each load and store of the sums."""
    whole = dim // LANES
    width = table.shape[1]
    sums = view(out, 0)
    done = whole * LANES
    grouped = len(table) - len(table) % 4
    for i in range(0, grouped, 4):
        at = np.uint64(i)
        start = i * width
        a = factors[at]
        b = factors[at + np.uint64(1)]
        c = factors[at + np.uint64(2)]
        d = factors[at + np.uint64(3)]
        one = view(table, start)
        two = view(table, start + width)
        three = view(table, start + 2 * width)
        four = view(table, start + 3 * width)
        for k in range(whole):
            sums[k] = sums[k] + (a * one[k] + b * two[k]) + (c * three[k] + d * four[k])
        if done < dim:
            first = a * load_first(view(table, start + done), dim - done)
            first += b * load_first(view(table, start + width + done), dim - done)
            second = c * load_first(view(table, start + 2 * width + done), dim - done)
            second += d * load_first(view(table, start + 3 * width + done), dim - done)
            sums[whole] = sums[whole] + (first + second)
    for i in range(grouped, len(table)):
        for k in range(whole):
            sums[k] = sums[k] + factors[i] * view(table, i * width)[k]
        if done < dim:
            sums[whole] = sums[whole] + factors[i] * load_first(view(table, i * width + done), dim - done)
