"""One reset's work: from samples to a controller. It depends on nothing but its request.

1. Find what the task wants, fit a linear model around its goal, and tune a regulator.
2. If that does not do all that can be done, fit a model that bends, and tune one for that.
3. If that does not either, sweep a table for getting there, and see where a regulator should take over.

For setpoints it is shorter: fit the model that predicts best, and tune a tracker.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from epochq.controller.errors import BadInput
from epochq.controller.fitted.design import Candidate, Designer, best_of
from epochq.controller.fitted.forecast import Forecasts
from epochq.controller.fitted.identify import Identified, Surprise, global_model, local_model
from epochq.controller.fitted.objective import Objective, Stakes
from epochq.controller.fitted.policy import FittedPolicy
from epochq.controller.fitted.progress import Progress
from epochq.controller.fitted.refinement import predictive_model
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.tabling import Tabler
from epochq.controller.fitted.tick import Controller
from epochq.controller.fitted.tracking import Tuner
from epochq.controller.plant import Sensor, Spec, actuators_of
from epochq.controller.ticks import Ticks, tick_dtype

BETA = 0.05
MOST_STATES = 48
TABLE_STATES, MOST_TABLE_CHANNELS = 4, 6
"""A table has an axis for each channel, and for hidden states while there are fewer axes than the first."""
MOST_MOVES = 4_000_000
"""Nodes times actions, where the user sets the bins. The sweep holds up to 70 bytes for each."""

_FEWEST_ROWS = 5
_GOOD_ENOUGH, _SURE_ENOUGH = 0.7, 0.85  # shares of rehearsals: to need no better model, and to be a promise
_PATIENCE = 3  # poor episodes, after which a local model's promises are doubted
_SURE = 4.0  # in standard errors
_MOST_CAUTION = 5
_MOST_TRAVEL, _TRAVEL_PRICE = 0.016, 0.3
_NO_BETTER = 0.8  # a tracker that leaves this share of the error of doing nothing knows too little to drive
_INCUMBENCY = 0.03  # what a controller that has worked is worth, beyond its score
_DRIFTED, _CHANGED = 9.0, 0.4  # an episode's errors: in variances, and as a share of all that happened


class Request(NamedTuple):
    spec: Spec
    samples: Ticks
    progress: Progress
    gamma: float
    beta: float | None
    may_explore: bool = True
    incumbent: Controller | None = None
    """One that has worked. It stays unless another does clearly better."""
    gentleness: float = 1.0


class Plan(NamedTuple):
    controller: Controller | None = None
    """None if the samples allow none."""
    explorer: Controller | None = None
    """To drive the next episode in its place."""
    stakes: Stakes = Stakes()
    trouble: str = "the episodes are too short to fit a model to"
    """The likeliest cause, should it not work."""
    first_own: int = 0
    changed: bool = False
    """Whether the episodes before `first_own` are worthless."""


def make_plan(request: Request) -> Plan:
    progress, samples, changed = request.progress, request.samples, False
    first_own = progress.first_own
    with np.errstate(all="ignore"):  # a poor model may run away, and is then judged accordingly
        try:
            if progress.suspect and (surprise := _surprise(request)).variances > _DRIFTED:
                first_own, changed = progress.episode, surprise.share > _CHANGED
                samples = samples[samples["episode"] >= first_own * changed]
            series = Series(request.spec, samples, progress.echo, first_own)
            planner = _plan_to_track if request.spec.setpoints else _plan
            plan = planner(request, series) if len(series.rows(1)) >= _FEWEST_ROWS else Plan()
        except np.linalg.LinAlgError:
            plan = Plan(trouble="no model fits the samples; a sensor may be broken")
    return plan._replace(first_own=first_own, changed=changed)


def _surprise(request: Request) -> Surprise:
    """How unlike the others the newest episode is."""
    newest = request.samples["episode"] == request.progress.episode
    if min(newest.sum(), (~newest).sum()) >= _FEWEST_ROWS:
        old = Series(request.spec, request.samples[~newest], request.progress.echo)
        if len(old.rows(1)) >= _FEWEST_ROWS:
            new = Series(request.spec, request.samples[newest], request.progress.echo, channels=old.channels)
            return global_model(old, MOST_STATES).surprise(new)
    return Surprise(0.0, 0.0)


def _plan_to_track(request: Request, series: Series) -> Plan:
    last = request.incumbent.model if request.incumbent and _reads_alike(request.incumbent, series) else None
    found = predictive_model(series, MOST_STATES, last)
    tuner, gentle = Tuner(series, found, request.beta), min(request.gentleness, 1.0)
    most_travel = _MOST_TRAVEL / gentle if series.commands.smooth else math.inf
    controller, outcome = tuner.tuned(most_travel, _TRAVEL_PRICE * gentle)
    trouble = _trouble(series, found, outcome.failures < 0.5)
    idle = tuner.rehearsed(tuner.idle)
    if not found.acting(_SURE) or (outcome.error > _NO_BETTER * idle.error and outcome.risk >= idle.risk):
        return Plan(trouble=trouble)
    if request.gentleness > 1:
        controller, _ = tuner.tuned(outcome.travel / request.gentleness, _TRAVEL_PRICE)
    return Plan(controller, None, Stakes(0.0, 0.0), trouble)


def _plan(request: Request, series: Series) -> Plan:
    objective, progress = Objective(series, request.gamma), request.progress
    series.ignore_clocks(np.isinf(objective.goal.widths))
    caution = 1 + min(progress.letdowns, _MOST_CAUTION) / 2
    beta = BETA if request.beta is None else request.beta
    design = functools.partial(
        Designer, series, objective, beta=beta, caution=caution, gentleness=request.gentleness
    )
    designer = design(local_model(series, MOST_STATES, objective.goal.centre))
    best, explorer = designer.regulated(), None
    # A plant that starts at its goal and falls has nowhere to get to: only a better local model can help it.
    balancing = objective.starts_well and not objective.finishing and designer.precarious()
    blind = objective.unknown and not balancing
    exploring = request.may_explore and (blind or progress.stuck())
    doubted = progress.poor >= _PATIENCE
    if exploring or objective.finishing or (not balancing and (doubted or _falls_short(best))):
        room = max(TABLE_STATES, len(series.sensors)) if len(series.sensors) <= MOST_TABLE_CHANNELS else 0
        # A local model that knows of more states than a table has room for is the better judge.
        trusted = designer.found.model.layout.drive - 1 > room > 0 and not (doubted or objective.finishing)
        designer = design(global_model(series, room or MOST_STATES))
        best = best_of([designer.regulated(), best if trusted else designer.tried(best.controller)])
        if room and not blind and (objective.finishing or _falls_short(best)):
            tabled = Tabler(designer).tabled(best)
            bolder = not best.verdict.success and tabled.verdict.hope > best.verdict.hope
            best = tabled if bolder else best_of([best, tabled])
        if room and exploring and (blind or progress.stuck(promised=not _falls_short(best))):
            explorer = Tabler(designer).exploring()
    if blind:
        return Plan(
            designer.idle(designer.linear.a), explorer, trouble="no reward has shown yet what the goal is"
        )
    incumbent = request.incumbent
    if incumbent and _reads_alike(incumbent, series):
        best = _unless_incumbent(incumbent, designer, best, balancing)
    stakes = objective.stakes._replace(
        promised=best.verdict.success >= _SURE_ENOUGH, flawless=best.verdict.flawless >= _SURE_ENOUGH
    )
    return Plan(best.controller, explorer, stakes, _trouble(series, designer.found, best.verdict.success > 0))


def _reads_alike(controller: Controller, series: Series) -> bool:
    return all(map(np.array_equal, controller.model.channels, series.channels))


def _falls_short(candidate: Candidate) -> bool:
    return candidate.verdict.success < _GOOD_ENOUGH


def _unless_incumbent(
    incumbent: Controller, designer: Designer, best: Candidate, balancing: bool
) -> Candidate:
    kept = designer.tried(incumbent, _INCUMBENCY * (not designer.objective.finishing))
    # A model in which the controller that works fails is no judge of another.
    doubtful = designer.series.has_own and min(kept.verdict.success, best.verdict.success) < 0.5
    # Feedback can pass for hidden states, and a balance that works has shown that it needs no more of them.
    needless = balancing and best.controller.model.layout.drive > incumbent.model.layout.drive
    return kept if doubtful or needless else best_of([kept, best])


def _trouble(series: Series, found: Identified, promising: bool) -> str:
    names = actuators_of(series.spec)
    idle = sorted({*np.flatnonzero(np.ptp(series.commands.levels, axis=0)).tolist()} - found.acting(_SURE))
    if len(idle) == found.model.layout.actuators or (idle and names):
        which = ", ".join(names[index] for index in idle) if names else "the action"
        return f"{which} has no effect on any sensor; check the wiring and the power"
    worst = int(found.unexplained.argmax())
    if promising or found.unexplained[worst] > 0.5:
        return (
            f"the model predicts badly, {series.sensors[worst].name} worst; "
            "a sensor may be missing or too coarse, or the ticks too slow"
        )
    if len(series.sensors) > MOST_TABLE_CHANNELS:
        return f"the goal is out of reach in the model; past {MOST_TABLE_CHANNELS} sensors it can only hold"
    return "the goal is out of reach in the model; the actuators may be too weak, or the episodes too short"


def check_size(spec: Spec) -> None:
    given = (len(sensor.edges) + 1 if sensor.edges else sensor.bins for sensor in spec.sensors)
    bins = [count for count in given if count]
    if math.prod(bins) * spec.actions > MOST_MOVES:
        raise BadInput(
            f"the table would have {math.prod(bins):,} states ({' x '.join(map(str, bins))}) x "
            f"{spec.actions:,} actions, past the sweep's limit of {MOST_MOVES:,} entries; "
            "use fewer bins, sensors or actions"
        )


@functools.cache
def compile_kernels(tracking: bool) -> Controller:
    """Plan for a tiny made-up plant, which passes through every kernel. Returns its controller."""
    spec = Spec(
        actions=2,
        sensors=(Sensor("x", 0.0, 12.0, bins=2),),
        max_steps=2,
        judge=lambda x, _: ((x[:, 0] > 9).astype(float), x[:, 0] > 9),
    )
    samples = np.zeros(12, tick_dtype(1, 0))
    samples["step"], samples["applied"], samples["trusted"] = range(12), np.arange(12) % 3 > 0, True
    samples["readings"][:, 0] = samples["applied"].cumsum()
    controller = make_plan(Request(spec, samples, Progress(), 0.5, 0.05)).controller
    assert controller
    FittedPolicy(controller).compiled()
    if tracking:
        Forecasts(Series(spec, samples), 4, samples["trusted"]).errors(controller.model, controller.estimator)
    return controller
