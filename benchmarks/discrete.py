"""How well `paper` and `epoch` learn discrete plants, against exact dynamic programming."""

import gymnasium
import numpy as np

import epochq
from benchmarks.exact import Rules
from benchmarks.report import row, section
from epochq.plants import maps

SEEDS = range(100, 120)


def grid(label, name, layout, episodes, gamma=0.99, **options):
    settings = {f"plant.{key}": value for key, value in options.items()}
    return label, name, episodes, gamma, settings, Rules.of_grid(layout, **options)


def gym(label, name, episodes, **kwargs):
    return (
        label,
        f"gym:{name}",
        episodes,
        0.99,
        {"plant.kwargs": kwargs},
        Rules.of_gym(gymnasium.make(name, **kwargs)),
    )


class Gamble(epochq.Simulation):
    """Action 0 pays 1. Action 1 pays 10 three times in ten, and else 0."""

    spec = epochq.Spec(states=4, actions=2)

    def start(self):
        return 0

    def step(self, action):
        end = 1 if action == 0 else 2 if self.context.rng.random() < 0.3 else 3
        return epochq.Step(end, {1: 1.0, 2: 10.0, 3: 0.0}[end], terminated=True)


def main():
    section(
        "Discrete plants",
        "`python -m benchmarks.discrete`. Default settings. The value is the exact discounted value of the "
        f"greedy policy, median of {len(SEEDS)} seeds; γ is 0.95 on the slip maze and 0.99 elsewhere.",
    )
    runs = [epochq.train("maze", 50, seed, settings={"learner.name": "paper"}) for seed in range(300)]
    mean = np.mean([episode.steps for run in runs for episode in run.episodes[1:]])
    row(
        "`paper`, maze, mean steps of episodes 2-50, 300 seeds",
        f"{mean:.3f}",
        "17.225 ± 5%",
        abs(mean / 17.225 - 1) < 0.05,
    )

    runs, rules = [epochq.train("maze", 50, seed) for seed in range(300)], Rules.of_grid(maps.MAZE)
    shortest = np.mean([np.isclose(rules.value(run.policy.actions, 0.99), 0.99**13) for run in runs])
    steps = [run.timing.ticks for run in runs]
    row(
        "`epoch`, maze, shortest path after 50 episodes, 300 seeds",
        f"{shortest:.0%}",
        "≥ 95%",
        shortest >= 0.95,
    )
    row(
        "the same, total steps",
        f"{np.mean(steps):,.0f} (most {max(steps):,})",
        "≤ 1,640",
        np.mean(steps) <= 1640,
    )

    for label, name, episodes, gamma, settings, rules in (
        grid("maze, -1 a step", "maze", maps.MAZE, 50, step_cost=1, goal_reward=0),
        grid("maze, 30% slip", "maze", maps.MAZE, 50, 0.95, slip=0.3),
        grid("blocking maze, after the change", "blocking", maps.CHANGING["blocking"][1], 150),
        grid("shortcut maze, after the change", "shortcut", maps.CHANGING["shortcut"][1], 350),
        gym("FrozenLake", "FrozenLake-v1", 500),
        gym("FrozenLake 8×8", "FrozenLake8x8-v1", 1500),
        gym("CliffWalking", "CliffWalking-v1", 30),
        gym("CliffWalking, slippery", "CliffWalking-v1", 100, is_slippery=True),
        gym("Taxi", "Taxi-v4", 400),
    ):
        policies = (
            epochq.train(name, episodes, seed, settings=settings | {"learner.gamma": gamma}).policy
            for seed in SEEDS
        )
        values, best = (
            np.array([rules.value(policy.actions, gamma) for policy in policies]),
            rules.optimum(gamma),
        )
        least = best - 0.05 * abs(best)
        result = f"{np.median(values):.3f}; {np.mean(values >= least):.0%} of seeds within 5%"
        row(
            f"`epoch`, {label}, {episodes:,} episodes", result, f"{best:.3f} ± 5%", np.median(values) >= least
        )

    right = sum(epochq.train(Gamble(), 3000, seed).policy(0) == 1 for seed in SEEDS)
    row(
        "`epoch`, a sure 1 against 10 three times in ten, 3,000 episodes",
        f"right in {right} of {len(SEEDS)} seeds",
        "≥ 19",
        right >= 19,
    )


if __name__ == "__main__":
    main()
