"""`epoch` for continuous plants: fit the dynamics during the reset, and sweep the table through the fit."""

import functools
import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from epochq.controller.discretizer import table_bins
from epochq.controller.errors import BadInput
from epochq.controller.fitted.dynamics import Dynamics
from epochq.controller.fitted.plan import Plan, PlanMaker
from epochq.controller.fitted.samples import CAPACITY, MOST_DELAY, Samples, merged, no_samples, transitions
from epochq.controller.fitted.tick import Ticker
from epochq.controller.fitted.work import Work
from epochq.controller.learner import Arrays, Frozen, Learner, Outcome
from epochq.controller.plant import Observation, Sensor, Spec
from epochq.controller.policy import TablePolicy
from epochq.controller.rng import new_rng_state
from epochq.controller.settings import Settings
from epochq.controller.ticks import Ticks

MAX_PAIRS = 4_000_000
"""The sweep holds up to about 170 bytes for each state and action."""

RECORDED = 16_384
"""Of a longer episode, the first and the last half of this many ticks are kept."""

_BETA = 0.1
_FEWEST_SAMPLES = 8
_FEWEST_TO_STAND_ALONE = 500  # with this many of its own, a plant needs no foreign samples
_SURPRISING, _CHANGED = 0.05, 0.5  # shares of an episode's ticks


class FittedOptions(Settings):
    gamma: float | None = Field(None, ge=0, lt=1)
    """By default, a horizon of 200 ticks or 4 seconds, whichever is longer."""
    epsilon: float | None = Field(None, ge=0, le=1)
    """By default the learner explores when it has reason to."""
    beta: float | None = Field(None, ge=0, le=1)
    """The tick's step size. By default 0.1 where the plant is held up unforeseen, and 0 elsewhere."""


@dataclass
class _Tally:
    serial: int = 0
    seen: int = 0
    """Samples so far, kept or not."""
    fitted_at: int = 0
    """What `seen` was when a fit was last asked for."""
    setbacks: int = 0
    """Episodes in a row that fell short of the aims."""
    calm: int = 0
    """Episodes in a row that the model foresaw."""
    clipped: int = 0
    due: int = 0
    stuck: int = 0
    """Whether the sweep under way plans to explore."""


class FittedLearner(Learner):
    Options = FittedOptions

    def __init__(self, spec: Spec, options: FittedOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        bins = table_bins(spec)
        if math.prod(bins) * spec.actions > MAX_PAIRS:
            raise BadInput(
                f"the table would have {math.prod(bins):,} states ({' x '.join(map(str, bins))}) x "
                f"{spec.actions:,} actions, past the sweep's limit of {MAX_PAIRS:,} entries; "
                "use fewer bins, sensors or actions"
            )
        _compile_the_sweep()
        self._gamma = 1 - 1 / max(200, 4 * spec.rate_hz) if options.gamma is None else options.gamma
        self._maker = PlanMaker(spec, self._gamma, options.epsilon is None)
        self._rng_state, self._tally = new_rng_state(seed), _Tally()
        self._echoes = np.zeros(MOST_DELAY + 1)
        """How often the action reported as applied was the one sent 0, 1, 2... ticks before."""
        self._samples = self._batch = no_samples(len(spec.sensors))
        self._episode: list[Ticks] = []
        self._work: Work[Plan] | None = None
        self._ticker = Ticker(len(spec.sensors), self._maker.features, self._gamma, self._rng_state)
        self.step = self._ticker.step  # type: ignore[method-assign]  # spares the tick a call
        self._follow(Plan.blank(spec))

    def begin(self, observation: Observation) -> int:
        return self._ticker.begin(observation)

    def step(
        self, action: int, reward: float, observation: Observation, terminated: bool, learn: bool
    ) -> int:
        return self._ticker.step(action, reward, observation, terminated, learn)

    def absorb(self, ticks: Ticks) -> None:
        ticks, half = np.concatenate([*self._episode, ticks]), RECORDED // 2
        self._episode = [np.concatenate([ticks[:half], ticks[-half:]]) if len(ticks) > RECORDED else ticks]

    def end_episode(self, outcome: Outcome) -> None:
        tally, plan, ticks = self._tally, self._plan, self._episode.pop()
        clipped, surprises = self._ticker.take()
        new = transitions(ticks, self.spec, tally.serial)
        tally.serial += RECORDED + 1
        tally.seen += len(new)
        tally.clipped += clipped
        if len(new):
            self._count_echoes(ticks["applied"][1:], ticks["action"][:-1], ticks["trusted"][1:])
            surprise = surprises / int(ticks["step"][-1])
            if surprise > _CHANGED and tally.calm and len(self._samples) >= _FEWEST_TO_STAND_ALONE:
                self._estrange()
            self._keep(new)
            content, explored = plan.aims.met_by(new), len(plan.curious_q) > 0
            tally.setbacks = 0 if content else tally.setbacks + (outcome != "fault")
            tally.calm = tally.calm + 1 if plan.fitted and surprise < _SURPRISING else 0
            if explored or not content or not tally.calm or tally.seen >= 2 * tally.fitted_at:
                tally.due, tally.fitted_at = len(self._samples) >= _FEWEST_SAMPLES, tally.seen
        self._follow(plan)

    def sweep(self) -> bool:
        tally = self._tally
        if self._work is None:
            if not tally.due:
                return False
            # Exploring costs an episode, so each try waits twice as long as the last.
            # A failure is news in itself, so it earns more patience than a time-out.
            patience = 8 if self._samples["terminated"][-1] else 4
            tally.due, tally.stuck = False, tally.setbacks >= patience and tally.setbacks.bit_count() == 1
            self._start(self._samples)
        assert self._work
        try:
            next(self._work)
        except StopIteration as finished:
            self._work = None
            self._follow(finished.value)
            return bool(tally.due)
        return True

    def policy(self) -> TablePolicy:
        q = self._plan.q
        best, values = np.zeros(len(q), np.int32), q[:, 0].copy()
        for action in range(1, q.shape[1]):  # numpy is slow along a short last axis
            best[q[:, action] > values] = action
            np.maximum(values, q[:, action], out=values)
        if not self._plan.fitted:
            best[:], values[:] = 0, np.nan
        return TablePolicy(best, values, self._plan.edges)

    def frozen(self) -> Learner:
        return _Predicting(self)

    def save(self) -> Arrays:
        # An unfinished sweep is saved as the samples it started from, and is done again.
        shared = self._work is not None and self._batch is self._samples
        return {
            **self._plan.arrays(),
            "samples": self._samples.copy(),
            "batch": self._batch[: 0 if shared or self._work is None else None].copy(),
            "tally": np.array([*astuple(self._tally), self._work is not None], np.int64),
            "echoes": self._echoes.copy(),
            "rng_state": self._rng_state.copy(),
        }

    def load(self, saved: Mapping[str, NDArray[Any]]) -> None:
        own = self.save()
        if missing := own.keys() - saved.keys():
            raise ValueError(f"the saved learner has no {', '.join(sorted(missing))}")
        plan = self._plan.restored(saved)
        for name in ("samples", "batch", "tally", "echoes", "rng_state"):
            free = name in ("samples", "batch")
            if saved[name].dtype != own[name].dtype or not (free or saved[name].shape == own[name].shape):
                raise ValueError(f"the saved {name} does not fit this plant")
        *tally, sweeping = saved["tally"].tolist()
        self._tally, self._samples, self._work = _Tally(*tally), saved["samples"].copy(), None
        self._echoes[:], self._rng_state[:] = saved["echoes"], saved["rng_state"]
        self._follow(plan)
        if sweeping:
            self._start(saved["batch"].copy() if len(saved["batch"]) else self._samples)

    def adopt(self, saved: Mapping[str, NDArray[Any]]) -> None:
        rng = self._rng_state.copy()
        self.load(saved)
        while self.sweep():
            pass
        self._estrange()
        self._rng_state[:], self._tally = rng, _Tally(serial=self._tally.serial)
        self._echoes /= max(self._echoes.max(), 1.0)
        self._follow(replace(self._plan, curious_q=self._plan.q[:0]))
        # The task may differ too, so the first reset sweeps.
        self._tally.due = len(self._samples) >= _FEWEST_SAMPLES

    def _start(self, batch: Samples) -> None:
        self._batch = batch
        self._work = self._maker.make(batch, self._plan.dynamics, bool(self._tally.stuck))

    def _follow(self, plan: Plan) -> None:
        """The tick works on a copy: what its Q steps saw is in the samples, and the next plan knows it."""
        self._plan, options, echo = plan, self.options, int(self._echoes.argmax())
        curious = len(plan.curious_q) > 0
        self._ticker.follow(
            plan, (plan.curious_q if curious else plan.q).copy() if plan.fitted else plan.q, echo
        )
        self._ticker.tune(
            beta=_BETA if options.beta is None else options.beta,
            epsilon=(0.0 if plan.fitted else -1.0) if options.epsilon is None else options.epsilon,
            gated=options.beta is None and plan.fitted and not curious,
            curious=curious,
        )
        delay = echo + float(plan.dynamics.delay[0])
        self.health.update(
            clipped_readings=self._tally.clipped, delay_ticks=delay, samples=len(self._samples)
        )

    def _count_echoes(self, applied: Ticks, sent: Ticks, trusted: NDArray[np.bool_]) -> None:
        self._echoes /= 2
        for lag in range(min(len(self._echoes), len(sent))):
            self._echoes[lag] += np.sum((applied[lag:] == sent[: len(sent) - lag]) & trusted[lag:])

    def _keep(self, new: Samples) -> None:
        own = self._samples[~self._samples["foreign"]]
        self._samples = merged(own if len(own) + len(new) >= _FEWEST_TO_STAND_ALONE else self._samples, new)

    def _estrange(self) -> None:
        """Make the samples so far a mere first guess, which says nothing about the delay."""
        samples = self._samples.copy()
        own = ~samples["foreign"]
        samples["actions"][own] = samples["actions"][own, round(float(self._plan.dynamics.delay[0])), None]
        samples["foreign"] = True
        self._samples = samples


class _Predicting(Frozen):
    """Follows the policy, but still looks past the delay."""

    def __init__(self, source: FittedLearner) -> None:
        super().__init__(source)
        self._fitted = source
        self._ticker = Ticker(
            len(source.spec.sensors), source._maker.features, 0.0, new_rng_state(source.seed)
        )
        self._follow()

    def begin(self, observation: Observation) -> int:
        return self._ticker.begin(observation)

    def step(
        self, action: int, reward: float, observation: Observation, terminated: bool, learn: bool
    ) -> int:
        return self._ticker.step(action, reward, observation, terminated, learn)

    def load(self, saved: Mapping[str, NDArray[Any]]) -> None:
        super().load(saved)
        self._follow()

    def _follow(self) -> None:
        source = self._fitted
        best = source.policy().actions[:, None] == np.arange(self.spec.actions)
        self._ticker.follow(source._plan, best.astype(float), int(source._echoes.argmax()))
        self.health["delay_ticks"] = source.health["delay_ticks"]


@functools.cache
def _compile_the_sweep() -> None:
    """Sweep a tiny made-up plant, which passes through every kernel."""
    spec = Spec(actions=1, sensors=(Sensor("x", 0.0, 1.0, bins=2),))
    samples = no_samples(1, CAPACITY + 1)
    samples["serial"] = np.arange(len(samples))
    samples = merged(samples, samples[:0])[:_FEWEST_SAMPLES]
    samples["after"][:, 0] = samples["before"][:, 0] = np.linspace(0, 1, len(samples))
    for _ in PlanMaker(spec, 0.0, False).make(samples, Dynamics.unknown(1), False):
        pass
