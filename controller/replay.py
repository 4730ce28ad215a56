"""Logs, for a learner that knows only of declared actions and of the rewards that they brought."""

import logging

import numpy as np

from epochq.controller.plant import Spec
from epochq.controller.ticks import Ticks

log = logging.getLogger("epochq")

_NEAR = 0.05  # of each actuator's span


def replayable(spec: Spec, ticks: Ticks) -> list[Ticks]:
    """Episodes with the actions' numbers and the task's own rewards, each cut where the task ends it."""
    ticks = ticks.copy()
    if spec.action_values:
        ticks["applied"], declared = 0, np.zeros(len(ticks), bool)
        slack = _NEAR * np.ptp(spec.action_values, axis=0)
        for action, values in enumerate(spec.action_values):
            rows = np.all(np.abs(ticks["applied_command"] - values) <= slack, axis=1)
            ticks["applied"][rows], declared[rows] = action, True
        if count := np.sum(~declared[1:] & (np.diff(ticks["episode"]) == 0)):
            log.warning(
                "left out of the logs: %s ticks of commands that are no declared action", f"{count:,}"
            )
        ticks["trusted"] &= declared
    if spec.judge:
        for action in range(spec.actions):
            rows = ticks["applied"] == action
            verdicts = spec.judge(ticks["readings"][rows], spec.command(action))
            ticks["reward"][rows], ticks["terminated"][rows] = verdicts
    ends = (np.diff(ticks["episode"]) != 0) | ticks["terminated"][:-1]
    return [episode for episode in np.split(ticks, 1 + np.flatnonzero(ends)) if len(episode) > 1]
