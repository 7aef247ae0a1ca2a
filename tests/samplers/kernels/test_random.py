"""The lane-wise generator and its laws."""

import numpy as np
import pytest
from scipy import stats

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, view
from samplers.kernels import random
from tests import naive

# The reference implementation's first outputs from the state (1, 2, 3, 4).
KNOWN = [41943041, 58720359, 3588806011781223, 3591011842654386, 9228616714210784205, 9973669472204895162]


@lean_kernel
def fill_bits(stream, out):
    for k in range(len(out)):
        view(out, 0)[k] = random.next_bits(view(stream, 0))


@lean_kernel
def fill_laws(stream, out):
    for k in range(out.shape[1] // LANES):
        view(out[0], 0)[k], view(out[1], 0)[k] = random.uniforms(view(stream, 0)), random.laplaces(view(stream, 0))
    for i in range(out.shape[1]):
        out[2, i], out[3, i] = random.uniform(stream), random.normal(stream)
        out[6, i] = random.below(stream, 3) + random.uniform(stream)


def test_known_answers_in_every_lane():
    out = np.empty((len(KNOWN), LANES), np.uint64)
    fill_bits(np.repeat(np.arange(1, 5, dtype=np.uint64)[:, None], LANES, axis=1), out)
    assert out.T.tolist() == [KNOWN] * LANES


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_each_lane_is_a_generator_of_its_own(bits):
    stream, out = random.new_stream(np.random.Generator(bits(0))), np.empty((100, LANES), np.uint64)
    expected = [naive.xoshiro(state, 100) for state in stream.T]
    fill_bits(stream, out)
    assert out.T.tolist() == expected
    assert len(np.unique(out)) == out.size


def test_laws():
    stream, out = random.new_stream(np.random.default_rng(0)), np.empty((8, 64_000))
    fill_laws(stream, out)
    random.fill_normal(stream, out[7])
    random.fill_gamma(stream, 1.0, out[4])
    random.fill_gamma(stream, 7.5, out[5])
    laws = [stats.uniform, stats.laplace, stats.uniform, stats.norm]
    laws += [stats.gamma(1), stats.gamma(7.5), stats.uniform(0, 3), stats.norm]
    assert min(stats.kstest(row, law.cdf).pvalue for row, law in zip(out, laws, strict=True)) > 1e-4
    assert abs(np.corrcoef(out[7].reshape(-1, 2 * LANES).T) - np.eye(2 * LANES)).max() < 5 / np.sqrt(2000)


@pytest.mark.parametrize("length", [1, 16, 17, 33])
def test_fill_normal_fills_its_array_and_no_more(length):
    room = np.zeros(80)
    random.fill_normal(random.new_stream(np.random.default_rng(0)), room[:length])
    assert room[:length].all() and not room[length:].any()
