"""The plan is a table: these facts lead to this start, and to these moves."""

import pytest

from samplers import plan
from samplers.plan import Facts, Found, Progress, Survey, Trial

CONVEX, GRADIENT = {"log_concave": True}, {"differentiable": True}
GOOD, FAIR, POOR = (Found(trial=Trial(*numbers)) for numbers in ((0.8, 1, 3.0), (0.4, 4, 10.0), (0.01, 30, 500.0)))
QUADRATIC, HEAVY = Survey(boundary_distance=1.0, unexplained_variance=0.2), Survey(has_heavy_tails=True)


@pytest.mark.parametrize(
    ("facts", "starts"),
    [
        (Facts(10, **CONVEX, is_convex_risk=True), ["variational", "modes"]),
        (Facts(100, **CONVEX, is_convex_risk=True), ["modes"]),
        (Facts(10), ["modes"]),
        (Facts(60, **GRADIENT), ["modes"]),
        (Facts(300, **GRADIENT), ["screening"]),
        (Facts(10, connected=False), ["tempering"]),
        (Facts(10, connected=False, proper=False), ["screening"]),
        (Facts(1000, has_far_modes=True, can_sweep=True), ["tempering"]),
    ],
)
def test_starts(facts, starts):
    assert plan.starts(facts) == starts


@pytest.mark.parametrize(
    ("facts", "found", "survey", "move"),
    [
        (Facts(5), GOOD, Survey(), "independence"),
        (Facts(8), FAIR, Survey(), "independence"),
        (Facts(3), FAIR, Survey(), "mixture"),  # which may be a curved ridge
        (Facts(12), Found(trial=Trial(0.6, 9, 30.0)), Survey(), "mixture"),
        (Facts(12, **CONVEX), Found(trial=Trial(0.6, 9, 30.0)), Survey(), "independence"),
        (Facts(20, **CONVEX, can_approximate=True), FAIR, QUADRATIC, "surrogate"),
        (Facts(100, **CONVEX, **GRADIENT, can_approximate=True), POOR, QUADRATIC, "hmc"),
        (Facts(40), POOR, Survey(), "pcn"),
        (Facts(10, **GRADIENT), Found(has_neck=True), Survey(), "hmc"),
        (Facts(10), Found(has_neck=True), Survey(), "mixture"),
        (Facts(60), Found(has_neck=True), Survey(), "slice"),
        (Facts(4, **GRADIENT), Found(modes=2), Survey(), "mixture"),
        (Facts(60, **GRADIENT), Found(modes=2), Survey(), "hmc"),
        (Facts(50, needs_sweep=True, can_sweep=True), Found(), Survey(), "sweep"),
        (Facts(50, connected=False), Found(), Survey(), "sparse"),
        (Facts(50, connected=False, has_blocks=True), Found(), Survey(), "blockwise"),
    ],
)
def test_the_move_of_chains(facts, found, survey, move):
    assert plan.for_chains(facts, found, survey).move == move


@pytest.mark.parametrize(
    ("facts", "survey", "move"),
    [
        (Facts(20), HEAVY, "mixture"),
        (Facts(40), HEAVY, "slice"),
        (Facts(40, **GRADIENT), HEAVY, "hmc"),
        (Facts(20), Survey(), None),
    ],
)
def test_a_change_in_the_warm_up(facts, survey, move):
    choice = plan.after_window(facts, "pcn", survey)
    assert (choice and choice.move) == move


@pytest.mark.parametrize(
    ("facts", "stage", "survey", "mixing", "moves"),
    [
        (Facts(3, is_gaussian=True), Progress(1024), Survey(), "exact", ["exact"]),
        (Facts(3, **CONVEX), Progress(1024), Survey(), "pcn", ["pcn"]),
        (Facts(100, **CONVEX, **GRADIENT), Progress(1024), Survey(), "hmc", ["cross-fitted", "hmc"]),
        (Facts(100, **CONVEX, **GRADIENT), Progress(1024, earlier="hmc"), Survey(), "hmc", ["hmc"]),
        (Facts(100, **CONVEX, **GRADIENT), Progress(1024, is_capped=True), Survey(), "hmc", ["pcn"]),
        (Facts(10, **CONVEX, can_approximate=True), Progress(1024), QUADRATIC, "surrogate", ["pcn", "surrogate"]),
        (Facts(100, **CONVEX, rows=200, can_sweep=True), Progress(1024), Survey(), "sweep", ["sweep"]),
        (Facts(5), Progress(1024), Survey(), "pcn", ["pcn"]),
        (Facts(5), Progress(1024, has_settled=True), HEAVY, "mixture", ["pcn", "mixture"]),
        (Facts(5), Progress(1024), HEAVY, "mixture", ["pcn"] + 6 * ["mixture"]),
    ],
)
def test_the_moves_of_a_stage(facts, stage, survey, mixing, moves):
    """Only the move named by `mixing` decorrelates the particles."""
    while (choice := plan.for_particles(facts, "auto", stage, survey)) is not None:
        stage = stage._replace(moves=(*stage.moves, choice.move), mixed=choice.move == mixing)
    assert list(stage.moves) == moves
