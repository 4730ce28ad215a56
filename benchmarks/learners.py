"""The textbook learners: their speed, the published figures, and how all the learners compare."""

import functools
import json
import subprocess
import sys
import tempfile
from statistics import fmean, median
from time import perf_counter

import numpy as np
import table_rl

import epochq
from benchmarks.peers import simple_rl_step_s
from benchmarks.plain import PlainDyna, PlainPrioritized
from benchmarks.report import row, section
from epochq.catalog import make_learner
from epochq.config import load_config
from epochq.controller.observer import Observer
from epochq.plants import maps
from epochq.plants.grid import Grid, GridOptions
from epochq.session import Session

WITHOUT_MODEL = ("q", "sarsa", "q-lambda", "sarsa-lambda", "actor-critic")
OPEN_FIELD = ("S" + "." * 999, *["." * 1000] * 998, "." * 999 + "G")


class TableRl:
    def __init__(self, kind, spec):
        np.random.seed(0)
        explorer = table_rl.explorers.ConstantEpsilonGreedy(0.1, spec.actions)
        schedule = table_rl.step_size_schedulers.ConstantStepSize(0.1)
        self.agent = kind(spec.states, spec.actions, schedule, explorer, 0.95)

    def begin(self, state):
        return self.agent.act(state, True)

    def step(self, action, reward, state, terminated, learn):
        self.agent.observe(state, reward, terminated, False, True)
        return None if terminated else self.agent.act(state, True)


def ours(name):
    return lambda spec: make_learner(load_config(None, {"learner.name": name}), spec, 0)


def step_s(make, layout=maps.MAZE, step_cost=0.0, steps=5000):
    """Learn a grid, then time a twin with the same seed over the same steps. The best of five."""
    plant, episodes = Grid(layout, GridOptions(step_cost=step_cost)), []
    learner, ended = make(plant.spec), True
    for _ in range(steps):
        if ended:
            episodes.append((plant.start(), []))
            action = learner.begin(episodes[-1][0])
        step = plant.step(action)
        episodes[-1][1].append((action, step.reward, step.observation, ended := step.terminated))
        action = learner.step(*episodes[-1][1][-1], True)
    times = []
    for _ in range(5):
        twin = make(plant.spec)
        began = perf_counter()
        for start, calls in episodes:
            twin.begin(start)
            for action, reward, state, ended in calls:
                twin.step(action, reward, state, ended, True)
        times.append(perf_counter() - began)
    return min(times) / steps


def speed():
    section(
        "Learners: cost of a step",
        "`python -m benchmarks.learners`. Choose and update, on the maze. Neither library has traces or an "
        "actor-critic, so those are held against the fastest plain Q-learning. N is 50.",
    )
    peers = {
        "simple-rl Q-learning": min(simple_rl_step_s() for _ in range(5)),
        "table-rl Q-learning": step_s(functools.partial(TableRl, table_rl.learners.QLearning)),
        "table-rl SARSA": step_s(functools.partial(TableRl, table_rl.learners.SARSA)),
        "plain Python Dyna-Q": step_s(PlainDyna),
        "plain Python prioritized sweeping": step_s(PlainPrioritized),
    }
    for peer, seconds in peers.items():
        row(peer, f"{seconds * 1e6:.1f} µs")
    rivals = dict.fromkeys(WITHOUT_MODEL, (min(list(peers)[:2], key=peers.get), 5))
    rivals["sarsa"] = ("table-rl SARSA", 5)
    rivals["dyna-q"] = ("plain Python Dyna-Q", 8)
    rivals["prioritized-sweeping"] = ("plain Python prioritized sweeping", 8)
    for name, (peer, times) in rivals.items():
        ratio = peers[peer] / (seconds := step_s(ours(name)))
        row(f"`{name}`", f"{seconds * 1e6:.2f} µs, {ratio:.1f}× {peer}", f"≥ {times}×", ratio >= times)
    costs = (f"`{name}` {step_s(ours(name), OPEN_FIELD, 1.0) * 1e6:.2f}" for name in rivals)
    row("on 10⁶ states at -1 a step, first touches of memory included, µs", ", ".join(costs))


def command(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        began = perf_counter()
        line = [sys.executable, "-m", "epochq", *arguments, "--out", folder, "--json"]
        output = subprocess.run(line, check=True, capture_output=True).stdout
        return json.loads(output), perf_counter() - began


class UntilBalanced(Observer):
    def episode_ended(self, run):
        if run.episodes[-1].outcome == "truncated":
            run.finish()


def falls(seed):
    settings = {"learner.name": "actor-critic", "task.preset": "barto"}
    session = Session("cartpole", episodes=300, seed=seed, settings=settings, observers=[UntilBalanced()])
    session.execute_blocking()
    return sum(episode.outcome == "terminated" for episode in session.run.episodes)


def cliff_gap(name, seed):
    """The most rows between the greedy route and the cliff: 0 is the edge. None if it never arrives."""
    policy = epochq.train("gym:CliffWalking-v1", 500, seed, settings={"learner.name": name}).policy
    line, column, top = 3, 0, 3
    for _ in range(48):
        down, right = list(maps.MOVES.values())[policy(12 * line + column)]
        line, column = min(max(line + down, 0), 3), min(max(column + right, 0), 11)
        top = min(top, line)
        if line == 3 and column:
            return 2 - top if column == 11 else None
    return None


def published():
    section(
        "Learners: published results",
        "`python -m benchmarks.learners`, which runs `epochq paper`. Table 1 is the mean steps an episode, "
        "and Table 2 the learning time a step, as a share of prioritized sweeping's. Published figures are "
        "in brackets. The 14×14 mazes are stand-ins, whose figures need not match.",
    )
    result, seconds = command("paper", "--jobs", "2")
    row("`epochq paper` on two cores", f"{seconds:.0f} s", "< 60 s", seconds < 60)
    margins = {"q-lambda": 20, "dyna-q": 10, "prioritized-sweeping": 10}
    for line in result["table_1"]:
        if line["maze"] == "46 states" and (margin := margins.get(line["learner"])):
            goal, met = f"{line['published']} ± {margin}%", abs(line["difference_percent"]) <= margin
            row(f"Table 1, 46 states, `{line['learner']}`", f"{line['steps']:.2f}", goal, met)
    for table, key, unit in ((1, "steps", ""), (2, "percent", "%")):
        lines = result[f"table_{table}"]
        for maze in dict.fromkeys(line["maze"] for line in lines):
            cells = (
                f"`{line['learner']}` {line[key]:.1f}{unit}"
                + (f" ({line['published']:.1f}{unit})" if line["published"] else "")
                for line in lines
                if line["maze"] == maze
            )
            row(f"Table {table}, {maze}", ", ".join(cells))
    for label, own in {
        "λ = 0.9": {},
        "λ = 0.9, Watkins's cut": {"learner.cut": True},
        "λ = 0.9, replacing traces": {"learner.traces": "replacing"},
    }.items():
        settings = {"learner.name": "q-lambda", "learner.lambda": 0.9, **own}
        runs = [epochq.train("maze", 50, seed, settings=settings) for seed in range(30)]
        steps = fmean(episode.steps for run in runs for episode in run.episodes[1:])
        row(f"Table 1, 46 states, `q-lambda`, {label}", f"{steps:.1f}")
    count = median(map(falls, range(50)))
    measure = "`actor-critic`, 162 boxes: falls before 10,000 ticks, median of 50 seeds"
    row(measure, f"{count:g}", "63 ± 20%", abs(count / 63 - 1) <= 0.2)
    for name, route, on_edge in (("q", "along the edge", True), ("sarsa", "away from the edge", False)):
        gaps = [cliff_gap(name, seed) for seed in range(20)]
        count = sum(gap is not None and (gap == 0) == on_edge for gap in gaps)
        row(
            f"`{name}`, CliffWalking, 500 episodes: arrives {route}",
            f"{count} of 20 seeds",
            "most",
            count > 10,
        )


def parallel():
    section(
        "Learners: `epochq compare`", "`python -m benchmarks.learners`. The whole command, with its plot."
    )
    work = ("compare", "maze", "--learner", "q,sarsa,q-lambda,dyna-q", "--episodes", "2000", "--seeds", "40")
    one, two = (command(*work, "--jobs", jobs)[1] for jobs in "12")
    result = f"{one:.1f} s, then {two:.1f} s: {one / two:.2f}×"
    row("160 trials on one core, then on two", result, "≥ 1.7×", one / two >= 1.7)


def comparison():
    print(
        "\n## Learners: side by side\n\n`python -m benchmarks.learners`, by `epochq.compare`. Default "
        "settings, 10 seeds, and at most 1,000 steps an episode. [Experiments](experiments.md) explains the "
        "columns."
    )
    short = {"loop.max_steps": 1000}
    for title, plant, episodes, options in (
        ("maze", "maze", 50, {"settings": short}),
        ("maze, -1 a step", "maze", 50, {"settings": short | {"plant.step_cost": 1, "plant.goal_reward": 0}}),
        ("maze, 30% slip", "maze", 50, {"settings": short | {"plant.slip": 0.3}}),
        ("FrozenLake", "gym:FrozenLake-v1", 500, {"test_episodes": 100}),
        ("cart-pole", "cartpole", 100, {"settings": short, "target": 1000}),
    ):
        table = epochq.compare(plant, episodes=episodes, **options)
        assert not table.failures, table.failures
        print(f"\n### {title}, {episodes} episodes\n\n```text\n{table}\n```", flush=True)


if __name__ == "__main__":
    speed()
    published()
    parallel()
    comparison()
