"""Other ways to learn MuJoCo's two pendulums. A learner yields the (reward, steps) of its episodes."""

import itertools
import math
import time
from typing import NamedTuple

import gymnasium
import numpy as np
from scipy.linalg import LinAlgError, solve_discrete_are

from benchmarks.rigs.trials import STREAK


class Pendulum(NamedTuple):
    solved_reward: float
    most_falls: int
    positions: tuple[int, ...]
    speeds: tuple[int, ...]
    """Which readings make up the state. All are 0 at the goal."""


PENDULUMS = {
    "InvertedPendulum-v5": Pendulum(950, 5, (0, 1), (2, 3)),
    "InvertedDoublePendulum-v5": Pendulum(9100, 20, (0, 1, 2), (5, 6, 7)),
}


class Falls(NamedTuple):
    """Unsolved episodes, and all steps, before three solved episodes in a row or until it was given up."""

    failures: float
    ticks: float
    solved: bool


def count_falls(episodes, solved_reward, limit=math.inf):
    seen, falls, streak = [], 0, 0
    for reward, steps in episodes:
        seen.append(steps)
        falls, streak = (falls, streak + 1) if reward >= solved_reward else (falls + 1, 0)
        if streak == STREAK:
            return Falls(falls, sum(seen[:-STREAK]), True)
        if falls > limit:
            break
    return Falls(falls, sum(seen), False)


class LqrSettings(NamedTuple):
    order: int
    """How many ticks of states and commands the regression looks back."""
    speed_weight: float
    effort_weight: float
    exploration: float
    """The size of the random commands before there is a model, as a share of the range."""
    radius: float
    """Samples count for less once their state is this far from the goal."""


LQR_SETTINGS = [
    LqrSettings(*values)
    for values in itertools.product((1, 2), (0.01, 1), (0.1, 10), (0.03, 0.1), (0.1, 0.5))
]


def lqr_gain(pasts, commands, futures, weights, settings):
    """None while there are too few samples, or their model cannot be stabilised."""
    inputs = np.c_[pasts, commands]
    if len(inputs) <= inputs.shape[1]:
        return None
    nearness = 1 / (1 + (pasts**2).sum(axis=1, keepdims=True) / settings.radius**2)
    fit = np.linalg.lstsq(nearness * inputs, nearness * futures)[0].T
    a, b, r = fit[:, :-1], fit[:, -1:], np.array([[settings.effort_weight]])
    try:
        cost_to_go = solve_discrete_are(a, b, np.diag(weights), r)
    except (LinAlgError, ValueError):
        return None
    return np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)[0]


def least_squares_lqr(name, settings, seed):
    """After each episode, fit a linear model to all ticks so far and take its LQR gain."""
    env, pendulum, rng = gymnasium.make(name), PENDULUMS[name], np.random.default_rng(seed)
    used, reach = [*pendulum.positions, *pendulum.speeds], float(env.action_space.high[0])
    size = settings.order * (len(used) + 1) - 1
    weights = np.zeros(size)
    weights[: len(used)] = [1.0] * len(pendulum.positions) + [settings.speed_weight] * len(pendulum.speeds)
    pasts, commands, futures, gain = [], [], [], None
    env.reset(seed=seed)
    while True:
        past, total, steps, over = np.zeros(size), 0.0, 0, False
        past[: len(used)] = env.reset()[0][used]
        while not over:
            # A little dither under feedback tells the command's effect from the state's.
            dither = settings.exploration * rng.uniform(-1, 1)
            command = np.clip(dither if gain is None else 0.1 * dither - gain @ past, -1, 1)
            observation, reward, terminated, truncated, _ = env.step([reach * command])
            future = np.r_[observation[used], command, past][:size]
            if steps >= settings.order - 1 and not terminated:
                pasts.append(past)
                commands.append(command)
                futures.append(future)
            past, total, steps, over = future, total + reward, steps + 1, terminated or truncated
        yield total, steps
        gain = lqr_gain(np.reshape(pasts, (-1, size)), commands, futures, weights, settings)


def lqr_falls(name, settings, seed):
    """Infinite past four times the target, where epochq is given up too."""
    pendulum = PENDULUMS[name]
    falls = count_falls(
        least_squares_lqr(name, settings, seed), pendulum.solved_reward, 4 * pendulum.most_falls
    )
    return falls if falls.solved else Falls(math.inf, math.inf, False)


def sac(name, seed, cpu_s):
    """Stable-Baselines3's defaults on one thread, until `cpu_s` is spent. These are its training episodes."""
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.monitor import Monitor

    torch.set_num_threads(1)
    env, deadline, reported = Monitor(gymnasium.make(name)), time.process_time() + cpu_s, 0
    model = SAC("MlpPolicy", env, seed=seed, device="cpu")
    model.set_logger(Logger(None, []))
    while time.process_time() < deadline:
        model.learn(100, reset_num_timesteps=False)
        episodes = list(zip(env.get_episode_rewards(), env.get_episode_lengths(), strict=True))
        yield from episodes[reported:]
        reported = len(episodes)


def sac_falls(name, seed, cpu_s):
    return count_falls(sac(name, seed, cpu_s), PENDULUMS[name].solved_reward)
