"""A few updates of each learner worked by hand, and many against dense textbook versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epochq.catalog import make_learner
from epochq.config import load_config
from epochq.controller.plant import Sensor, Spec

SPEC = Spec(states=4, actions=2)
HALVES = {"gamma": 0.5, "beta": 0.5}


def learner(name, spec=SPEC, **options):
    settings = {f"learner.{key.rstrip('_')}": value for key, value in {"name": name, **options}.items()}
    return make_learner(load_config(None, settings), spec, 0)


def play(agent, start, *steps, end="terminated"):
    """A step is (the action applied, reward, next state), and False if it is not to be trusted."""
    chosen = agent.begin(start)
    for number, (action, reward, after, *trusted) in enumerate(steps, 1):
        terminated = end == "terminated" and number == len(steps)
        chosen = agent.step(action, float(reward), after, terminated, all(trusted))
    agent.end_episode(end)
    return chosen


def test_q_bootstraps_from_the_best_action_and_not_past_the_end():
    agent = learner("q", **HALVES)
    agent.q[1], agent.q[2] = [4, 8], [100, 100]
    play(agent, 0, (1, 2, 1), (0, 6, 2))
    assert agent.q[:2].tolist() == [[0, 0.5 * (2 + 0.5 * 8)], [4 + 0.5 * (6 - 4), 8]]


@pytest.mark.parametrize(("name", "options"), [("sarsa", {}), ("sarsa-lambda", {"lambda": 0})])
def test_sarsa_bootstraps_from_the_action_applied_and_not_the_one_chosen(name, options):
    agent = learner(name, epsilon=0, **HALVES, **options)
    agent.q[1], agent.q[2] = [4, 8], [100, 100]
    play(agent, 0, (1, 2, 1), (0, 6, 2))
    assert agent.q[:2].tolist() == [[0, 0.5 * (2 + 0.5 * 4)], [5, 8]]


@pytest.mark.parametrize("end", ["truncated", "fault"])
@pytest.mark.parametrize("name", ["q", "sarsa", "q-lambda", "sarsa-lambda"])
def test_an_episode_cut_short_bootstraps(name, end):
    agent = learner(name, epsilon=0, **HALVES)
    agent.q[1] = [4, 8]
    play(agent, 0, (1, 2, 1), end=end)
    play(agent, 2, (0, 0, 3))
    assert agent.q.tolist() == [[0, 3], [4, 8], [0, 0], [0, 0]]


@pytest.mark.parametrize("name", ["q-lambda", "sarsa-lambda"])
@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({}, 4 * (1 / 16 + 1 / 4)),  # two visits, two steps and one step ago, decaying by γλ
        ({"decay": "lambda"}, 4 * (1 / 4 + 1 / 2)),
        ({"traces": "replacing"}, 4 * (1 / 4)),
        ({"cutoff": 0.4}, 0),
    ],
)
def test_traces_share_out_the_last_reward(name, options, first):
    agent = learner(name, lambda_=0.5, **HALVES, **options)
    play(agent, 0, (0, 0, 0), (0, 0, 1), (1, 8, 2))
    assert agent.q[:2].tolist() == [[first, 0], [0, 4]]


@pytest.mark.parametrize(("cut", "applied", "first"), [(False, 0, 1.5), (True, 0, 0.5), (True, 1, 1.25)])
def test_watkins_cuts_after_an_exploring_action(cut, applied, first):
    agent = learner("q-lambda", lambda_=0.5, cut=cut, **HALVES)
    agent.q[1] = [0, 2]
    play(agent, 0, (0, 0, 1), (applied, 8, 2))
    assert agent.q[0, 0] == first


@pytest.mark.parametrize("name", ["q-lambda", "sarsa-lambda", "actor-critic"])
def test_no_trace_crosses_an_untrusted_step_or_an_episode_end(name):
    agent = learner(name)
    play(agent, 0, (0, 0, 1), (0, 5, 2, False), (1, 8, 3))
    play(agent, 0, (1, 0, 1), end="truncated")
    play(agent, 3, (0, 8, 1))
    assert np.argwhere(agent.q).tolist() == [[2, 1], [3, 0]]


@pytest.mark.parametrize("name", ["q", "sarsa", "dyna-q", "prioritized-sweeping"])
def test_an_untrusted_step_teaches_nothing(name):
    agent = learner(name)
    play(agent, 0, (0, 5, 1, False), (1, 8, 2), (0, 5, 3, False))
    assert np.argwhere(agent.q).tolist() == [[1, 1]]


def test_dyna_replays_the_last_outcome():
    agent = learner("dyna-q", planning_steps=2, **HALVES)
    agent.q[1] = [100, 100]
    play(agent, 0, (1, 8, 1))
    assert agent.q[0, 1] == 8 * (1 - 1 / 8)
    play(agent, 0, (1, -1, 2))
    assert agent.q[0, 1] == -1 + 8 / 8


def test_prioritized_sweeping_takes_the_largest_error_first():
    agent = learner("prioritized-sweeping", planning_steps=4, **HALVES)
    play(agent, 0, (0, 0, 1), (1, 16, 2))
    # Errors of (1, 1) and (0, 0): 16, 0 -> 8, 4 -> 4, 6 -> 4, 3 -> 2, 4.
    assert agent.q[:2].tolist() == [[3, 0], [0, 14]]


@pytest.mark.parametrize("name", ["dyna-q", "prioritized-sweeping"])
def test_planning_settles_on_the_true_values(name):
    agent = learner(name, planning_steps=1000, **HALVES)
    play(agent, 0, (1, -1, 0), (0, 0, 1), (1, 0, 2), (0, 8, 3))
    assert agent.q == pytest.approx(np.array([[2, 0], [0, 4], [8, 0], [0, 0]]), abs=1e-3)


@pytest.mark.parametrize(("living", "failing", "offset"), [(0, -1, 0), (1, 0, 20)])
def test_actor_critic_gives_the_numbers_of_barto(living, failing, offset):
    agent = learner("actor-critic", Spec(actions=2, sensors=(Sensor("x", edges=(0.5, 1.5)),)))
    play(agent, [0], (1, living, [1]), (0, failing, [2]))
    # w += 1000 * -1 * e, where e rises by 0.1 * ±0.5 and decays by 0.9. The critic's: 0.5, 0.2 and 0.8.
    assert (agent.q[:, 1] - agent.q[:, 0]).tolist() == pytest.approx([-45, 50, 0])
    assert agent.policy().values[:2] == pytest.approx(offset + max(offset, 1) * np.array([-0.08, -0.1]))


def test_actor_critic_chooses_by_softmax():
    agent = learner("actor-critic", Spec(states=1, actions=4))
    agent.q[0] = 1e6 + np.log([1, 3, 1e-300, 6])
    shares = np.bincount([agent.begin(0) for _ in range(10_000)]) / 10_000
    assert shares == pytest.approx([0.1, 0.3, 0, 0.6], abs=0.02)


def random_steps(seed):
    """Rewards are all different, so no two priorities tie."""
    rng = np.random.default_rng(seed)
    return [(int(rng.integers(2)), rng.normal(), int(rng.integers(4)), rng.random() > 0.1) for _ in range(40)]


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0.3, 1.0]), st.booleans())
def test_sparse_traces_match_dense_ones(seed, on_policy, lambda_, terminates):
    agent = learner("sarsa-lambda" if on_policy else "q-lambda", gamma=1, lambda_=lambda_, beta=0.05)
    steps = random_steps(seed)
    last_choice = play(agent, 0, *steps, end="terminated" if terminates else "truncated")
    q, traces, state = np.zeros((4, 2)), np.zeros((4, 2)), 0
    following = [*(step[0] for step in steps[1:]), None if terminates else last_choice]
    for (action, reward, after, trusted), then in zip(steps, following, strict=True):
        traces *= lambda_ * trusted
        traces[state, action] += trusted
        future = 0 if then is None else q[after, then] if on_policy else q[after].max()
        q += 0.05 * (reward + future - q[state, action]) * traces
        state = after
    assert agent.q == pytest.approx(q)


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_heap_and_lists_match_a_search_of_everything(seed, plans):
    agent, steps = learner("prioritized-sweeping", planning_steps=plans, theta=0.05), random_steps(seed)
    play(agent, 0, *steps, end="truncated")
    q, model, queue, state = np.zeros((4, 2)), {}, {}, 0

    def error(pair):
        return model[pair][0] + 0.95 * q[model[pair][1]].max() - q[pair]

    def push(pair, size):
        if abs(size) > 0.05:
            queue[pair] = max(queue.get(pair, 0), abs(size))

    for action, reward, after, trusted in steps:
        if trusted:
            model[state, action] = reward, after
            push((state, action), error((state, action)))
        for _ in range(plans * trusted):
            if queue:
                del queue[top := max(queue, key=queue.get)]
                size = error(top)
                q[top] += 0.1 * size
                push(top, 0.9 * size)
                for pair in (pair for pair in model if model[pair][1] == top[0]):
                    push(pair, error(pair))
        state = after
    assert agent.q == pytest.approx(q)
