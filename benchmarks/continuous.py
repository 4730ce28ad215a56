"""How few trials `epoch` needs on continuous plants, and what its sweep and its tick cost."""

import argparse
import asyncio
import math
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gymnasium
import numpy as np

import epochq
from benchmarks.peers import simple_rl_step_s
from benchmarks.report import row, section
from epochq.catalog import make_learner, make_plant
from epochq.config import load_config
from epochq.controller.loop import Observer, Run

FIRST_SEED = 100
STREAK = 10
NOISY = {"plant.noise": 1, "plant.delay": 1}
CART = {"cart_mass": 1.0, "pole_mass": 0.1, "half_length": 0.5, "force": 10.0}
Q_SETTINGS = [
    {"learner.name": "q", "learner.beta": beta, "learner.epsilon": epsilon, "learner.gamma": gamma}
    for beta in (0.1, 0.5)
    for epsilon in (0.0, 0.02, 0.1)
    for gamma in (0.95, 0.99)
]
Q_EPISODES = 1000


def start(name, seed, settings):
    config = load_config(name, settings)
    plant = make_plant(config)
    return Run(plant, make_learner(config, plant.spec, seed))


def solved(run, episode):
    return episode.reward >= run.plant.physics.solved_reward


class StopAtStreak(Observer):
    reached = False

    def episode_ended(self, run):
        if len(run.episodes) >= STREAK and all(solved(run, e) for e in run.episodes[-STREAK:]):
            self.reached, run.target = True, 0


def to_streak(name, settings, limit, seed):
    """(failed episodes, all episodes) before ten solved ones in a row; infinite if that never comes."""
    run, stop = start(name, seed, settings(seed) if callable(settings) else settings), StopAtStreak()
    run.observers.append(stop)
    asyncio.run(run.until(limit + STREAK))
    if not stop.reached:
        return math.inf, math.inf
    return sum(not solved(run, e) for e in run.episodes), len(run.episodes) - STREAK


def varied(extreme, seed):
    rng = np.random.default_rng(seed)
    powers = rng.choice([-1, 1], len(CART)) if extreme else rng.uniform(-1, 1, len(CART))
    return {f"plant.{key}": float(CART[key] * 2.5**power) for key, power in zip(CART, powers, strict=True)}


def later_falls(settings, seed):
    run = start("cartpole", seed, settings)
    run.observers.append(StopAtStreak())
    asyncio.run(run.until(40))
    run.observers.clear()
    asyncio.run(run.until(len(run.episodes) + 200))
    return sum(not solved(run, episode) for episode in run.episodes[-200:])


def greedy_score(name, episodes, seed):
    policy, env, total = epochq.train(f"gym:{name}", episodes, seed).policy, gymnasium.make(name), 0.0
    for fresh in range(20):
        observation, over = env.reset(seed=10**6 + 20 * seed + fresh)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, over = total + reward, terminated or truncated
    return total / 20


def cart_pole(pool, seeds):
    for label, settings, most in [
        ("as built", {}, 3),
        ("masses, length and force each changed by up to 2.5x", partial(varied, False), 5),
        ("each of them changed by exactly 2.5x, up or down", partial(varied, True), 5),
        ("`noise=1`, `delay=1`", NOISY, 8),
    ]:
        falls = np.array(
            [count for count, _ in pool.map(partial(to_streak, "cartpole", settings, 20), seeds)]
        )
        median, share = np.median(falls), np.isfinite(falls).mean()
        result = f"{median:g} (worst {falls.max():g}); {share:.0%} get there"
        row(f"`cartpole` falls, {label}", result, f"≤ {most}; ≥ 90%", median <= most and share >= 0.9)
    for label, settings in [("as built", {}), ("`noise=1`, `delay=1`", NOISY)]:
        falls = list(pool.map(partial(later_falls, settings), seeds[:2]))
        row(f"Falls in 200 more episodes, {label}, {len(falls)} seeds", sum(falls), "0", not any(falls))


def black_boxes(pool, seeds):
    for name, episodes, least in [
        ("CartPole-v1", 30, 475),
        ("MountainCar-v0", 100, -120),
        ("Pendulum-v1", 10, None),
        ("Acrobot-v1", 8, None),
    ]:
        scores = list(pool.map(partial(greedy_score, name, episodes), seeds))
        median = np.median(scores)
        measure, result = (
            f"{name}, greedy score after {episodes} episodes",
            f"{median:.0f} (worst {min(scores):.0f})",
        )
        row(measure, result, *((f"≥ {least}", median >= least) if least else ()))


def against_q(pool, seeds):
    def episodes(name, settings, limit, seeds):
        return np.median([count for _, count in pool.map(partial(to_streak, name, settings, limit), seeds)])

    def late_reward(name):
        return list(pool.map(partial(q_score, name), Q_SETTINGS))

    for name in ("ballbeam", "rover"):
        ours = episodes(name, {}, 50, seeds)
        best = Q_SETTINGS[int(np.argmax(late_reward(name)))]
        theirs = episodes(name, best, Q_EPISODES, seeds)
        shown = f"{theirs:g}" if theirs < math.inf else f"over {Q_EPISODES:,}"
        tuned = ", ".join(f"{key.removeprefix('learner.')} {value}" for key, value in list(best.items())[1:])
        met = ours <= min(theirs, Q_EPISODES) / 5
        row(f"`{name}`, episodes until solved", f"{ours:g}; `q` ({tuned}): {shown}", "≤ a fifth of `q`", met)


def q_score(name, settings):
    run = start(name, 0, settings)
    asyncio.run(run.until(Q_EPISODES))
    return np.mean([episode.reward for episode in run.episodes[Q_EPISODES // 2 :]])


def costs():
    for label, settings in [("as built", {}), ("`noise=1`, `delay=1`", NOISY)]:
        run, slices = start("cartpole", FIRST_SEED, settings), []
        learner, sweep = run.learner, run.learner.sweep

        def timed_sweep(sweep=sweep, slices=slices):
            began = time.thread_time()
            more = sweep()
            slices.append(time.thread_time() - began)
            return more

        learner.sweep = timed_sweep
        asyncio.run(run.until(12))
        longest = max(episode.sweep_s for episode in run.episodes)
        row(f"Longest fit and sweep, `cartpole` {label}", f"{longest:.2f} s", "≤ 0.5 s", longest <= 0.5)
        median, p99, most = 1e3 * np.percentile(slices, [50, 99, 100])
        row("One slice of it: median, p99, longest", f"{median:.2f}, {p99:.2f}, {most:.2f} ms")
        ours, theirs = min(tick_s(run) for _ in range(5)), min(simple_rl_step_s() for _ in range(5))
        result = f"{ours * 1e6:.2f} µs; simple-rl {theirs * 1e6:.2f} µs"
        row("Its tick, with discretizing and prediction", result, "≥ 2x as fast", theirs >= 2 * ours)


def tick_s(run):
    """Seconds per tick, replaying an episode so that the plant's time is left out."""
    plant, learner, calls = run.plant, run.learner, []
    action = learner.begin(plant.start())
    while len(calls) < 10_000 and not (calls and calls[-1][3]):
        step = plant.step(action)
        calls.append((action, step.reward, step.observation, step.terminated, True))
        action = learner.step(*calls[-1])
    began = time.perf_counter()
    for call in calls:
        learner.step(*call)
    return (time.perf_counter() - began) / len(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    section(
        "Continuous plants",
        f"`python -m benchmarks.continuous`. Default settings, median of {len(seeds)} seeds. Falls and "
        f"episodes are counted up to the first {STREAK} solved episodes in a row; a solved cart-pole episode "
        "lasts 10,000 ticks. Gymnasium plants are black boxes, scored on 20 fresh starts. `q` has the same "
        f"table, and the best of {len(Q_SETTINGS)} settings.",
    )
    costs()
    with ProcessPoolExecutor(2) as pool:
        cart_pole(pool, seeds)
        against_q(pool, seeds)
        black_boxes(pool, seeds)


if __name__ == "__main__":
    main()
