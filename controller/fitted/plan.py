"""One reset's work: from samples to a controller. It depends on nothing but its request.

1. Fit the model, and find what the task wants.
2. Tune a regulator in rehearsals. If it does all that can be done, that is the controller.
3. Otherwise sweep a table for getting there, and see where the regulator should take over.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from epochq.controller.errors import BadInput
from epochq.controller.fitted.design import Candidate, Designer, best_of
from epochq.controller.fitted.identify import global_model, local_model
from epochq.controller.fitted.objective import Objective, Stakes
from epochq.controller.fitted.policy import FittedPolicy
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.tick import Controller
from epochq.controller.plant import Sensor, Spec, actuators_of
from epochq.controller.ticks import Ticks, tick_dtype

MOST_STATES = 48
TABLE_STATES, MOST_TABLE_CHANNELS = 4, 6
"""A table has an axis for each channel, and for hidden states while there are fewer axes than the first."""
MOST_MOVES = 4_000_000
"""Nodes times actions, where the user sets the bins. The sweep holds up to 70 bytes for each."""

_GOOD_ENOUGH = 0.7  # the share of rehearsals that a regulator has to succeed in, to need no table
_PATIENCE = 3  # poor episodes, after which a local model's promises are doubted
_INCUMBENCY = 0.01
_DRIFTED, _CHANGED = 9.0, 0.4  # an episode's errors: in variances, and as a share of all that happened


class Request(NamedTuple):
    spec: Spec
    samples: Ticks
    gamma: float
    beta: float
    echo: int = 0
    first_own: int = 0
    suspect: bool = False
    """Whether to check that the newest episode came from the same plant as the others."""
    poor: int = 0
    """The episodes in a row that did not come near the goal."""
    explore: bool | None = None
    """Whether to make a controller for exploring too. None: only if no goal is known."""
    incumbent: Controller | None = None
    """One that has worked. It stays unless another does clearly better."""


class Plan(NamedTuple):
    controller: Controller | None = None
    explorer: Controller | None = None
    stakes: Stakes = Stakes()
    trouble: str = "there are too few samples to fit a model"
    first_own: int = 0
    first_kept: int = 0
    """If not 0 the plant has changed, and episodes before this one are worthless."""


def make_plan(request: Request) -> Plan | None:
    """None if the samples allow no plan, and the last one is as good as any."""
    first_own, first_kept, samples = request.first_own, 0, request.samples
    newest = samples["episode"] == samples["episode"][-1]
    with np.errstate(all="ignore"):  # a poor model may run away, and is then judged accordingly
        try:
            if (
                request.suspect
                and len((old := Series(request.spec, samples[~newest], request.echo)).rows(1)) > 3
            ):
                new = Series(request.spec, samples[newest], request.echo, channels=old.channels)
                surprise = global_model(old, MOST_STATES).surprise(new)
                if surprise.variances > _DRIFTED:
                    first_own = int(samples["episode"][-1])
                    if surprise.share > _CHANGED:
                        first_kept, samples = first_own, samples[newest]
            series = Series(request.spec, samples, request.echo, first_own)
            plan = _plan(request, series) if len(series.rows(1)) > 3 else Plan()
        except np.linalg.LinAlgError:
            plan = Plan()
    return (
        plan._replace(first_own=first_own, first_kept=first_kept) if plan.controller or first_kept else None
    )


def _plan(request: Request, series: Series) -> Plan:
    objective, explorer = Objective(series, request.gamma), None
    designer = Designer(
        series, objective, local_model(series, MOST_STATES, objective.goal.centre), request.beta
    )
    best = designer.regulated()
    finishing = math.isfinite(objective.stakes.prize)
    balancing = objective.starts_well and not finishing and designer.precarious()
    blind = (
        not objective.declared
        and objective.flat
        and objective.stakes.best <= 0
        and not (finishing or balancing)
    )
    exploring = blind if request.explore is None else request.explore
    short = not balancing and (best.verdict.success < _GOOD_ENOUGH or request.poor >= _PATIENCE)
    if finishing or short or exploring:
        tabling = len(series.sensors) <= MOST_TABLE_CHANNELS
        local, held = designer, best
        designer = Designer(
            series, objective, global_model(series, TABLE_STATES if tabling else MOST_STATES), request.beta
        )
        best = designer.regulated()
        if tabling and exploring:
            explorer = designer.exploring()
        # The local model may know of hidden states that a table has no room for.
        richer = not finishing and local.found.model.layout.drive - 1 > max(TABLE_STATES, len(series.sensors))
        best = best_of(
            [best, held if richer and request.poor < _PATIENCE else designer.tried(held.controller)]
        )
        if tabling and not blind and (finishing or best.verdict.success < _GOOD_ENOUGH):
            tabled = designer.tabled()
            bolder = not best.verdict.success and tabled.verdict.hope > best.verdict.hope
            best = tabled if bolder else best_of([best, tabled])
    incumbent = request.incumbent
    if incumbent and all(map(np.array_equal, incumbent.model.channels, series.channels)):
        kept = designer.tried(incumbent, _INCUMBENCY)
        # A model in which the controller that works fails is no judge of another.
        doubtful = series.has_own and min(kept.verdict.success, best.verdict.success) < 0.5
        best = kept if doubtful else best_of([kept, best])
    trouble = "no reward has shown yet what the goal is" if blind else _trouble(series, designer, best)
    return Plan(best.controller, explorer, Stakes() if blind else objective.stakes, trouble)


def _trouble(series: Series, designer: Designer, best: Candidate) -> str:
    found, names = designer.found, actuators_of(series.spec)
    idle = np.flatnonzero(~found.model.acting() & (np.ptp(series.commands.levels, axis=0) > 0)).tolist()
    if len(idle) == found.model.layout.actuators or (len(idle) and names):
        which = ", ".join(names[index] for index in idle) if names else "the action"
        return f"{which} has no effect on any sensor; check the wiring and the power"
    worst = int(found.unexplained.argmax())
    if best.verdict.success or found.unexplained[worst] > 0.5:
        return (
            f"the model predicts badly, {series.sensors[worst].name} worst; "
            "a sensor may be missing or too coarse, or the ticks too slow"
        )
    if len(series.sensors) > MOST_TABLE_CHANNELS:
        return f"the goal is out of reach in the model; past {MOST_TABLE_CHANNELS} sensors it can only hold"
    return "the goal is out of reach in the model; the actuators may be too weak, or the episodes too short"


def check_size(spec: Spec) -> None:
    bins = [len(sensor.edges) + 1 if sensor.edges else sensor.bins for sensor in spec.sensors]
    if (states := math.prod(filter(None, bins))) * spec.actions > MOST_MOVES:
        raise BadInput(
            f"the table would have {states:,} states ({' x '.join(map(str, filter(None, bins)))}) x "
            f"{spec.actions:,} actions, past the sweep's limit of {MOST_MOVES:,} entries; "
            "use fewer bins, sensors or actions"
        )


@functools.cache
def compile_kernels() -> None:
    """Plan for a tiny made-up plant, which passes through every kernel."""
    sensor, samples = Sensor("x", 0.0, 12.0, bins=2), np.zeros(12, tick_dtype(1, 0))
    spec = Spec(
        actions=2,
        sensors=(sensor,),
        max_steps=2,
        judge=lambda x, _: ((x[:, 0] > 9).astype(float), x[:, 0] > 9),
    )
    samples["step"], samples["applied"], samples["trusted"] = range(12), np.arange(12) % 3 > 0, True
    samples["readings"][:, 0] = samples["applied"].cumsum()
    plan = make_plan(Request(spec, samples, 0.5, 0.05))
    assert plan and plan.controller
    FittedPolicy(plan.controller).compiled()
