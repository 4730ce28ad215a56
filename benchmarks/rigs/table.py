"""The rigs, what counts as a solved episode on each, and how soon that should come."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple


class Trial(NamedTuple):
    """One episode. A `stay` task pays exactly 1 for a tick on target."""

    rewards: list[float]
    terminated: bool


def survived(trial):
    """It passed no limit."""
    return not trial.terminated


def held(trial, least=1.0):
    """It passed no limit, and was on target for 90% of the episode's last third."""
    last_third = trial.rewards[2 * len(trial.rewards) // 3 :]
    return survived(trial) and fmean(reward >= least for reward in last_third) >= 0.9


def tip_held(trial):
    """As `held`, where on target means that the pole's tip is within 17 cm of its place."""
    return held(trial, least=0.8)


class Rig(NamedTuple):
    config: Path
    solved: Callable[[Trial], bool]
    most_trials: int
    """The target for the median of trials before three solved episodes in a row."""
    most_sweep_s: float


def rigs_in(folder, *rows):
    return {name: Rig(folder / f"{name}.toml", *rest) for name, *rest in rows}


HOLD_S, SWING_S = 1.0, 5.0
RIGS = rigs_in(
    Path(__file__).parent,
    ("cart-encoders", survived, 3, HOLD_S),
    ("cart-switched", survived, 3, HOLD_S),
    ("rotary-encoders", held, 3, HOLD_S),
    ("plate", held, 3, HOLD_S),
    ("heater", held, 3, HOLD_S),
    ("heater-30", held, 3, HOLD_S),
    ("flexible-joint", held, 3, HOLD_S),
    ("row", held, 3, HOLD_S),
    ("cart-swingup", held, 3, SWING_S),
    ("cart-swingup-encoders", held, 3, SWING_S),
    ("cart-swingup-switched", held, 3, SWING_S),
    ("rotary-swingup", held, 3, SWING_S),
    ("rotary-swingup-encoders", held, 3, SWING_S),
    ("pilco", held, 2, SWING_S),  # two trials are 6 s
    ("pilco-cost", tip_held, 2, SWING_S),
)
