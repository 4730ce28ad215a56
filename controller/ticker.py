"""The ticks of one episode: wait for the deadline -> observe -> Q step, choose -> apply -> record."""

import asyncio
from collections.abc import Awaitable, Callable

from epochq.controller.checks import Actions, Call, checker, consult
from epochq.controller.clock import Clock, Phases
from epochq.controller.learner import Learner, Outcome
from epochq.controller.observer import Episode
from epochq.controller.plant import Context, Observation, Plant
from epochq.controller.shutdown import Guard
from epochq.controller.ticks import NO_ACTION, TickRing


class Ticker:
    def __init__(
        self, plant: Plant, learner: Learner, clock: Clock, guard: Guard, ring: TickRing, hang_s: float | None
    ) -> None:
        self.episode: Episode | None = None
        """The one under way."""
        self.ticks = self.unlearned = 0
        self._plant, self._learner, self._clock, self._guard, self._ring = plant, learner, clock, guard, ring
        self._check, self._absorbed = checker(learner.spec), 0
        limit_s = hang_s or clock.hang_s
        self.resetting = Call("reset", learner.spec.reset_timeout_s)
        self._ticking, self._stepping = Call("a tick", limit_s), Call("step", limit_s, learner)
        self._beginning = Call("begin", None, learner)
        self._applied, self._chosen = (
            Actions(learner.spec, self._ticking),
            Actions(learner.spec, self._stepping),
        )

    async def play(
        self, start: Observation, context: Context, pause: Callable[[], Awaitable[None]]
    ) -> Outcome:
        """From the state that a reset left, until the plant has been stopped."""
        plant, learner, clock, guard, ring = self._plant, self._learner, self._clock, self._guard, self._ring
        observe, learn, apply, record = clock.paced(
            Phases(plant.observe, learner.step, plant.apply, ring.append)
        )
        check, chosen, ticking, stepping = self._check, self._chosen, self._ticking, self._stepping
        max_steps, period, number = learner.spec.max_steps, clock.period, context.episodes + 1
        steps, next_pause = 0, clock.ticks_per_pause

        observation = check(start, 0)
        guard.call = self._beginning
        action = chosen[learner.begin(observation)]
        guard.check()
        guard.call, self._absorbed = ticking, ring.count
        self.episode = episode = Episode(0, 0.0, "truncated")
        try:
            apply(action)
        finally:
            clock.start(context.ticks)
            ring.append(clock.origin, number, 0, action, NO_ACTION, 0.0, 0.0, True, False, observation)
        while True:
            step = await observe()
            reward, terminated, trusted = step.reward, step.terminated, not step.stale
            applied = action if step.applied is None else self._applied[step.applied]
            observation = check(step.observation, reward)
            guard.call = stepping
            action = chosen[learn(applied, reward, observation, terminated, trusted)]
            guard.call = ticking
            steps += 1
            if (over := terminated or step.truncated or steps >= max_steps) or guard.halting:
                action = NO_ACTION
            try:
                if action != NO_ACTION:
                    apply(action)
            finally:  # the learner has taken this step, whatever became of the next action
                episode.steps = steps
                episode.reward += reward
                if not trusted:
                    self.unlearned += 1
                late = clock.lateness
                time = clock.origin + steps * period + late
                record(time, number, steps, action, applied, reward, late, trusted, terminated, observation)
            if action == NO_ACTION:
                if not over:
                    raise asyncio.CancelledError
                await guard.stop()
                return "terminated" if terminated else "truncated"
            if steps == next_pause:
                next_pause, guard.call = steps + clock.ticks_per_pause, None
                if ring.count - self._absorbed + clock.ticks_per_pause > ring.capacity:
                    self.hand_over()
                await pause()
                guard.call = ticking

    def take(self, outcome: Outcome) -> Episode:
        """Close the episode under way."""
        episode, self.episode = self.episode, None
        assert episode
        self._clock.stop()
        episode.outcome, episode.reward = outcome, float(episode.reward)
        self.ticks += episode.steps
        return episode

    def hand_over(self) -> None:
        """Give the learner the ticks that it has not had."""
        consult(self._learner, "absorb", self._ring.view(self._absorbed))
        self._absorbed = self._ring.count - 1
