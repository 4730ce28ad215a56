"""The learners in the loop: on every kind of plant, resumed, and against published results."""

from pathlib import Path
from statistics import fmean, median

import gymnasium
import numpy as np
import pytest

import epochq
from epochq.catalog import LEARNERS

EXAMPLES = Path(__file__).parents[3] / "examples"
EXAMPLE = f"{EXAMPLES}/my_learner.py:ExpectedSarsa"
NAMES = [
    *(name for name, home in LEARNERS.built_in.items() if "baselines" in home and name != "pid"),
    EXAMPLE,
]
each_learner = pytest.mark.parametrize("name", NAMES, ids=[name.rpartition(":")[2] for name in NAMES])


def train(plant, episodes, name, seed=0, settings=None, **options):
    return epochq.train(plant, episodes, seed, settings={"learner.name": name, **(settings or {})}, **options)


@each_learner
@pytest.mark.parametrize("plant", ["maze", "cartpole", "ballbeam", "rover", "gym:Blackjack-v1"])
def test_a_resumed_run_is_the_uninterrupted_run(name, plant, tmp_path):
    settings = {"loop.max_steps": 300}
    whole = train(plant, 12, name, 3, settings)
    train(plant, 7, name, 3, settings, out=tmp_path)
    resumed = train(plant, 12, name, 3, settings, out=tmp_path, resume=True)
    assert [(e.steps, e.reward) for e in resumed.episodes] == [(e.steps, e.reward) for e in whole.episodes]
    np.testing.assert_array_equal(resumed.policy.values, whole.policy.values)


@each_learner
def test_it_learns_the_maze(name):
    assert fmean(episode.steps for episode in train("maze", 120, name).episodes[-20:]) < 30


@pytest.mark.parametrize(
    ("name", "published", "margin"),
    [("dyna-q", 17.379, 0.1), ("prioritized-sweeping", 16.722, 0.1), ("q-lambda", 20.861, 0.2)],
)
def test_table_1(name, published, margin):
    steps = fmean(e.steps for seed in range(100, 130) for e in train("maze", 50, name, seed).episodes[1:])
    assert steps == pytest.approx(published, rel=margin)


@pytest.mark.parametrize(("name", "lengths"), [("q", {13}), ("sarsa", {15, 17})])
def test_q_walks_the_edge_of_the_cliff_and_sarsa_keeps_away(name, lengths):
    policy = train("gym:CliffWalking-v1", 500, name).policy
    cliff = gymnasium.make("CliffWalking-v1", max_episode_steps=50)
    state, cost, over = cliff.reset()[0], 0, False
    while not over:
        state, reward, terminated, truncated, _ = cliff.step(policy(state))
        cost, over = cost - reward, terminated or truncated
    assert cost in lengths


def test_actor_critic_balances_the_pole_on_162_boxes():
    settings = {"task.preset": "barto", "loop.max_steps": 1000}
    runs = [train("cartpole", 90, "actor-critic", seed, settings).episodes for seed in range(5)]
    assert 25 < median([*(e.outcome for e in run), "truncated"].index("truncated") for run in runs) < 90


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("q", "lambda"),
        ("sarsa-lambda", "cut"),
        ("dyna-q", "theta"),
        ("actor-critic", "epsilon"),
        (EXAMPLE, "x"),
    ],
)
def test_a_setting_that_the_learner_does_not_use_is_an_error(name, key):
    with pytest.raises(epochq.BadInput, match=f"learner.{key}: not a setting of"):
        train("maze", 1, name, settings={f"learner.{key}": 0.5})


def test_a_package_registers_a_learner(tmp_path, monkeypatch):
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[epochq.learners]\nexpected-sarsa = my_learner:ExpectedSarsa\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    assert train("maze", 3, "expected-sarsa").timing.ticks == train("maze", 3, EXAMPLE).timing.ticks
    with pytest.raises(epochq.BadInput, match=r"known: actor-critic, dyna-q, epoch, expected-sarsa, paper"):
        train("maze", 1, "nonsense")
