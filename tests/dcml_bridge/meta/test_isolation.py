"""Nothing that a callback or the user does to an array, and no interrupt, leaves a model half-changed."""

import copy
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import dcml_bridge
from dcml_bridge import RLMLearner, SGDLearner
from samplers import Loss
from tests.dcml_bridge.parts import Counting, Ridge, default, log_cosh, log_cosh_slope, outcome, poster, tasks


def careless(function):
    """The same function, which then spoils its arrays, and all that it was given or returned earlier."""
    kept = []

    def call(*arguments, **keywords):
        result = copy.deepcopy(function(*arguments, **keywords))
        kept.extend(argument for argument in arguments if isinstance(argument, np.ndarray))
        for array in kept:
            array[...] = 99
        kept[:] = [*kept[-20:], result]
        return result

    return call


@pytest.mark.parametrize("rule", [default, poster])
def test_a_careless_learner(rule):
    base = Ridge()
    base.learn = careless(base.learn)
    assert outcome(rule(base), tasks()) == outcome(rule(Ridge()), tasks())


@pytest.mark.parametrize("rule", [default, poster])
@pytest.mark.parametrize("kind", [RLMLearner, SGDLearner])
def test_a_careless_loss_and_gradient(rule, kind):
    expected = outcome(rule(kind(log_cosh, gradient=log_cosh_slope)), tasks())
    assert outcome(rule(kind(careless(log_cosh), gradient=careless(log_cosh_slope))), tasks()) == expected


def test_a_careless_subclass_of_loss():
    class Careless(Loss):
        __call__ = careless(Loss.__call__)
        derivative = careless(Loss.derivative)

    assert outcome(default(RLMLearner(Careless("huber"))), tasks()) == outcome(default(RLMLearner("huber")), tasks())


def test_a_careless_detector():
    class Careless(Counting):
        returned = None

        def detect(self, state, task, weights):
            if self.returned is not None:
                self.returned.clear()
            changed, self.returned = super().detect(state, task, weights.copy())
            weights[...] = 99
            return changed, self.returned

    expected = outcome(poster(Ridge(), detector=Counting()), tasks())
    assert outcome(poster(Ridge(), detector=Careless()), tasks()) == expected


def test_a_detectors_state_need_not_be_copyable():
    class Alternating:
        def detect(self, state, task, weights):
            state = state or (bool(k % 2) for k in itertools.count())
            return next(state), state

    meta = poster(Ridge(), detector=Alternating())
    assert [meta.learn_task(*task).hopped for task in tasks(count=3)] == [False, True, False]


RULES = {"default": default, "poster": poster, "own detector": lambda base: poster(base, detector=Counting())}


@pytest.mark.parametrize("rule", RULES)
def test_a_careless_user(rule):
    meta = RULES[rule](RLMLearner())
    careful = RULES[rule](RLMLearner())
    for X, y in tasks():
        careful.learn_task(X, y)
        step = meta.learn_task(X, y)
        for array in (X, y, step.weights, step.phi, meta.phi):
            array[...] = 99
    assert outcome(meta, tasks()) == outcome(careful, tasks())


@pytest.mark.parametrize("rule", RULES)
def test_a_shallow_copy_is_a_snapshot(rule):
    meta = RULES[rule](RLMLearner())
    outcome(meta, tasks(count=3))
    snapshot = copy.copy(meta)
    assert outcome(meta, tasks()) == outcome(snapshot, tasks())


def learn_until_line(meta, task, stop):
    """Raise KeyboardInterrupt before this package's line number `stop`. Returns whether the task got that far."""
    package = str(Path(dcml_bridge.__file__).parent)
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(package):
            return None
        if event == "line" and next(lines) == stop:
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        meta.learn_task(*task)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.parametrize("rule", RULES)
def test_an_interrupt_at_any_line_leaves_a_whole_number_of_tasks(rule):
    stream = tasks(count=5)
    start = RULES[rule](RLMLearner())
    outcome(start, stream[:3])
    unbroken = copy.deepcopy(start)
    unbroken.learn_task(*stream[3])
    expected = outcome(unbroken, stream[4:])
    counts = set()
    for stop in itertools.count():
        meta = copy.copy(start)
        if not learn_until_line(meta, stream[3], stop):
            break
        counts.add(meta.tasks_seen)
        if meta.tasks_seen == 3:
            meta.learn_task(*stream[3])
        assert outcome(meta, stream[4:]) == expected
    assert counts == {3, 4}
