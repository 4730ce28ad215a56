"""How few trials `epoch` needs on continuous plants, beside its peers, and what its sweep and tick cost.

python -m benchmarks.continuous [PART...] [--seeds N] [--first-seed N] [--workers N]
"""

import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median

import gymnasium
import numpy as np

import epochq
from benchmarks import mujoco_peers
from benchmarks.continuous_costs import CART_POLES, NOISY, costs, real_time
from benchmarks.mujoco_peers import LQR_SETTINGS, PENDULUMS
from benchmarks.report import row, section
from benchmarks.rigs.table import RIGS, SWING_S, survived
from benchmarks.rigs.trials import Referee, Score, attempt, attempts_on, parse_arguments
from epochq.plants.physics.ballbeam import BallBeam
from epochq.plants.physics.pendulum import DrivenPendulum
from epochq.plants.physics.rover import Rover
from tests.controller.fitted.bench import with_and_without_the_step

LONG_STREAK = 10
FRESH_STARTS = 20
ENCORE = 200
CART = {"cart_mass": 1.0, "pole_mass": 0.1, "half_length": 0.5, "force": 10.0}
Q_SETTINGS = [
    {"learner.name": "q", "learner.beta": beta, "learner.epsilon": epsilon, "learner.gamma": gamma}
    for beta in (0.1, 0.5)
    for epsilon in (0.0, 0.02, 0.1)
    for gamma in (0.95, 0.99)
]
Q_EPISODES = 1000
SAC_CPU_S = 600


def earned(least, trial):
    return math.fsum(trial.rewards) >= least


def count(number):
    return f"{number:,g}" if number < math.inf else "not solved"


def trials_row(label, attempts, most_trials, most_sweep_s):
    score = Score.of(attempts)
    experience = f" ({score.experience_s:,.1f} s)" if score.trials < math.inf else ""
    result = (
        f"{count(score.trials)}{experience}; {score.share:.0%} within {2 * most_trials}; "
        f"longest sweep {score.longest_sweep_s:.2f} s"
    )
    met = score.meets(most_trials) and score.longest_sweep_s <= most_sweep_s
    row(label, result, f"≤ {most_trials}; ≥ 90%; ≤ {most_sweep_s:g} s", met)


def rigs(pool, seeds):
    for name, rig in RIGS.items():
        trials_row(
            f"Rig `{name}`, trials", attempts_on(rig, seeds, pool.map), rig.most_trials, rig.most_sweep_s
        )


def swing_ups(pool, seeds):
    solved = partial(earned, DrivenPendulum.solved_reward)
    for name in ("swingup", "rotary"):
        trials_row(f"`{name}`, trials", list(pool.map(partial(attempt, name, solved, 6), seeds)), 3, SWING_S)


def varied(extreme, seed):
    rng = np.random.default_rng(seed)
    powers = rng.choice([-1, 1], len(CART)) if extreme else rng.uniform(-1, 1, len(CART))
    return {f"plant.{key}": float(CART[key] * 2.5**power) for key, power in zip(CART, powers, strict=True)}


def cart_pole(pool, seeds):
    to_streak = partial(attempt, "cartpole", survived, 20, streak=LONG_STREAK)
    for label, settings, most in [
        ("as built", lambda _: {}, 3),
        ("masses, length and force each changed by up to 2.5x", partial(varied, False), 5),
        ("each of them changed by exactly 2.5x, up or down", partial(varied, True), 5),
        ("`noise=1`, `delay=1`", lambda _: NOISY, 8),
    ]:
        falls = [one.failures for one in pool.map(to_streak, seeds, map(settings, seeds))]
        share = fmean(np.isfinite(falls))
        result = f"{median(falls):g} (worst {max(falls):g}); {share:.0%} get there"
        row(f"`cartpole` falls, {label}", result, f"≤ {most}; ≥ 90%", median(falls) <= most and share >= 0.9)


def relapses(plant, solved, settings, seed):
    """Unsolved episodes among those that follow the first streak."""
    referee = Referee(solved, 20, encore=ENCORE)
    referee.watch(plant, seed, settings)
    return referee.verdicts[-ENCORE:].count(False) if referee.trials < math.inf else math.inf


def staying_solved(pool, seeds):
    cases = {
        f"`cartpole` {label}": ("cartpole", survived, settings) for label, settings in CART_POLES.items()
    }
    for name in ("rotary-encoders", "heater", "cart-swingup"):
        cases[f"rig `{name}`"] = (RIGS[name].config, RIGS[name].solved, {})
    for label, case in cases.items():
        counts = list(pool.map(partial(relapses, *case), seeds[:2]))
        measure = f"Failures in {ENCORE} more episodes, {label}, {len(counts)} seeds"
        row(measure, count(sum(counts)), "0", not any(counts))


def errors_with_and_without(draught, seed):
    return [oven.error() for oven in with_and_without_the_step(draught, seed)]


def ticks_step(pool, seeds):
    for label, draught, most in (("steady", 0.0, 1.5), ("a load from mid-episode", 0.3, 0.5)):
        errors = np.median(list(pool.map(partial(errors_with_and_without, draught), seeds)), axis=0)
        result = "{:.3f} °C; with `learner.beta=0` {:.3f} °C".format(*errors)
        row(f"An oven's late mean error, {label}", result, f"≤ {most:g}x", errors[0] <= most * errors[1])


def late_reward(name, settings):
    episodes = epochq.train(name, Q_EPISODES, 0, settings=settings).episodes
    return fmean(episode.reward for episode in episodes[Q_EPISODES // 2 :])


def against_q(pool, seeds):
    def episodes(name, least, settings, limit):
        to_streak = partial(
            attempt, name, partial(earned, least), limit, settings=settings, streak=LONG_STREAK
        )
        return median(one.trials for one in pool.map(to_streak, seeds))

    for name, least in (("ballbeam", BallBeam.solved_reward), ("rover", Rover.solved_reward)):
        best = Q_SETTINGS[np.argmax(list(pool.map(partial(late_reward, name), Q_SETTINGS)))]
        ours, theirs = episodes(name, least, {}, 50), episodes(name, least, best, Q_EPISODES)
        shown = f"{theirs:g}" if theirs < math.inf else f"over {Q_EPISODES:,}"
        tuned = ", ".join(f"{key.removeprefix('learner.')} {value}" for key, value in list(best.items())[1:])
        met = ours <= min(theirs, Q_EPISODES) / 5
        row(f"`{name}`, episodes until solved", f"{ours:g}; `q` ({tuned}): {shown}", "≤ a fifth of `q`", met)


def greedy_score(name, episodes, seed):
    policy, env, total = epochq.train(f"gym:{name}", episodes, seed).policy, gymnasium.make(name), 0.0
    for fresh in range(FRESH_STARTS):
        observation, over = env.reset(seed=10**6 + FRESH_STARTS * seed + fresh)[0], False
        policy.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, over = total + reward, terminated or truncated
    return total / FRESH_STARTS


def greedy(name, episodes, pool, seeds, least_median=None, least_of_all=None):
    measure = f"{name}, greedy score after {episodes} episodes"
    try:
        scores = list(pool.map(partial(greedy_score, name, episodes), seeds))
    except epochq.BadInput as error:
        return row(measure, f"refused: {error}", "not refused", False)
    result = f"{median(scores):.4g} (worst {min(scores):.4g})"
    if least_of_all:
        return row(measure, result, f"≥ {least_of_all} in every seed", min(scores) >= least_of_all)
    if least_median:
        return row(measure, result, f"≥ {least_median}", median(scores) >= least_median)
    return row(measure, result)


def classic_control(pool, seeds):
    greedy("CartPole-v1", 30, pool, seeds, least_median=475)
    greedy("MountainCar-v0", 100, pool, seeds, least_median=-120)
    greedy("Pendulum-v1", 10, pool, seeds)
    greedy("Acrobot-v1", 8, pool, seeds)


def mujoco(pool, seeds):
    for name, pendulum in PENDULUMS.items():
        most, solved = pendulum.most_falls, partial(earned, pendulum.solved_reward)
        try:
            attempts = list(pool.map(partial(attempt, f"gym:{name}", solved, 4 * most), seeds))
        except epochq.BadInput as error:
            row(f"{name}, falls", f"refused: {error}", f"≤ {most}; ≥ 90%", False)
            continue
        falls, share, result = falls_summary(attempts, most)
        row(f"{name}, falls", result, f"≤ {most}; ≥ 90%", falls <= most and share >= 0.9)


def falls_summary(attempts, most):
    falls, ticks = median(one.failures for one in attempts), median(one.ticks for one in attempts)
    share = fmean(one.failures <= 2 * most for one in attempts)
    steps = f" ({ticks:,.0f} steps)" if ticks < math.inf else ""
    return falls, share, f"{count(falls)}{steps}; {share:.0%} within {2 * most}"


def lqr(pool, seeds):
    """Its settings are those with the fewest falls on five other seeds."""
    for name, pendulum in PENDULUMS.items():

        def attempts(settings, seeds, name=name):
            return list(pool.map(partial(mujoco_peers.lqr_falls, name, settings), seeds))

        def falls(settings):
            tried = [one.failures for one in attempts(settings, range(5))]
            return tried.count(math.inf), median(tried), fmean(tried)

        best = min(LQR_SETTINGS, key=falls)
        tuned = ", ".join(f"{key.replace('_', ' ')} {value:g}" for key, value in best._asdict().items())
        *_, result = falls_summary(attempts(best, seeds), pendulum.most_falls)
        row(f"{name}, falls of least squares with LQR ({tuned})", result)


def sac(pool, seeds):
    attempts = pool.map(partial(mujoco_peers.sac_falls, seed=seeds[0], cpu_s=SAC_CPU_S), PENDULUMS)
    for name, one in zip(PENDULUMS, attempts, strict=True):
        result = f"{one.failures:,} ({one.ticks:,} steps)"
        unfinished = f"not solved in {SAC_CPU_S} s of CPU, after {result}"
        row(f"{name}, falls of Stable-Baselines3's SAC, one seed", result if one.solved else unfinished)


PARTS = {
    "costs": costs,
    "real-time": real_time,
    "rigs": rigs,
    "swing-ups": swing_ups,
    "cartpole": cart_pole,
    "staying-solved": staying_solved,
    "ticks-step": ticks_step,
    "against-q": against_q,
    "classic-control": classic_control,
    "acrobot": partial(greedy, "Acrobot-v1", 20, least_of_all=-100),
    "reacher": partial(greedy, "Reacher-v5", 30),
    "lander": partial(greedy, "LunarLander-v3", 30),
    "mujoco": mujoco,
    "lqr": lqr,
    "sac": sac,
}


def main():
    arguments = parse_arguments(__doc__, PARTS, workers=2)
    section(
        "Continuous plants",
        f"`python -m benchmarks.continuous`. Default settings, median of {len(arguments.seeds)} seeds. "
        "Trials, their seconds of experience, and falls are counted before three solved episodes in a row; "
        f"on `cartpole`, `ballbeam` and `rover`, before {LONG_STREAK}. The rigs are in "
        "[benchmarks/rigs](../benchmarks/rigs), where `table.py` says what solves each. Gymnasium plants are "
        f"black boxes, and a greedy score is the mean of {FRESH_STARTS} fresh starts. `q` has the best of "
        f"{len(Q_SETTINGS)} settings. Least squares with LQR is told the goal and which readings are the "
        f"state, weights samples near the goal, and has the best of {len(LQR_SETTINGS)} settings. SAC has "
        "its defaults, and is judged by its training episodes.",
    )
    with ProcessPoolExecutor(arguments.workers) as pool:
        for name in arguments.names:
            PARTS[name](pool, arguments.seeds)


if __name__ == "__main__":
    main()
