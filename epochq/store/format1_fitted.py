"""The continuous learner's arrays, from format 1 to 2. Its samples become ticks, and its table is kept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.inherited import Predictor
from epochq.controller.fitted.objective import Stakes
from epochq.controller.fitted.progress import Progress
from epochq.controller.fitted.records import flatten
from epochq.controller.policy import Arrays
from epochq.controller.ticks import Ticks, tick_dtype

_SERIALS_PER_EPISODE = 16_385
_MOST_NAMED_ACTIONS = 12


def migrated(old: Arrays, table: Arrays, action_values: list[list[float]]) -> Arrays:
    """`table` is the run's stored `TablePolicy`."""
    samples = _as_ticks(old["samples"], np.array(action_values or [[]] * old["q"].shape[1]))
    _, seen, planned_at, setbacks, _, clipped, due, _, sweeping = old["tally"].tolist()
    own, echo = old["samples"]["serial"][~old["samples"]["foreign"]], int(old["echoes"].argmax())
    newest = int(samples["episode"].max(initial=0))
    progress = Progress(
        episode=newest,
        first_own=int(own[0]) // _SERIALS_PER_EPISODE + 1 if len(own) else newest + 1,
        seen=seen,
        planned_at=planned_at,
        due=bool(due or sweeping),
        setbacks=setbacks,
        echo=echo,
        clipped=clipped,
    )
    new = {"samples": samples, **flatten(progress, "progress."), **flatten(Stakes(), "stakes.")}
    if len(old["terms"]):
        low, high = old["ranges"].T
        predictor = Predictor(
            old["terms"],
            _features(action_values, old["q"].shape[1]),
            low,
            old["periods"],
            np.minimum(old["memories"], 0.5),
            5 * old["errors"] + 0.02 * (high - low) / old["bins"],
            old["delay"].item(),
            echo,
        )
        new |= flatten(predictor, "best.predictor.") | {
            f"best.{name}": array for name, array in table.items()
        }
    return new


def _as_ticks(samples: NDArray[Any], action_values: NDArray[np.float64]) -> Ticks:
    """A sample was a whole transition. Each unbroken run of them needs one more row, for where it began."""
    begins = np.diff(samples["serial"], prepend=-2) != 1
    samples = np.repeat(samples, 1 + begins)
    extra = np.zeros(len(samples), bool)
    extra[np.flatnonzero(begins) + np.arange(begins.sum())] = True
    ticks = np.zeros(len(samples), tick_dtype(samples["after"].shape[1], action_values.shape[1]))
    ticks["episode"], ticks["step"] = np.divmod(
        samples["serial"] - extra + _SERIALS_PER_EPISODE, _SERIALS_PER_EPISODE
    )
    ticks["readings"] = np.where(extra[:, None], samples["before"], samples["after"])
    ticks["applied"] = np.where(extra, samples["actions"][:, 1], samples["actions"][:, 0])
    ticks["applied_command"] = action_values[ticks["applied"]]
    ticks["reward"], ticks["trusted"] = samples["reward"], ~extra
    ticks["terminated"] = samples["terminated"] & ~extra
    return ticks


def _features(action_values: list[list[float]], actions: int) -> NDArray[np.float64]:
    values = np.array(action_values or np.linspace(-1, 1, actions)[:, None], float)
    values /= np.maximum(np.abs(values).max(0), 1e-300)
    if 2 < actions <= _MOST_NAMED_ACTIONS:
        values = np.hstack([values, np.eye(actions)])
    return np.vstack([values, values.mean(0)])
