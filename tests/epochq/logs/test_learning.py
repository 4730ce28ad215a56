"""What the first episode does after logs alone."""

import json
import logging

import numpy as np
import pytest

import epochq
from benchmarks.logged import PENDULUM, SMOOTH_CART, balancing, energy_shaping, record, regulating
from benchmarks.logs import HEATER, HEATER_GAINS, HEATER_STEPS, TANK_GAINS, TANK_STEPS, first_episode_solved
from benchmarks.rigs.table import held
from epochq import BadInput
from epochq.controller.fitted.series import Series
from epochq.logs.gathering import gather
from epochq.logs.options import LogsOptions
from epochq.session import Session
from tests import cli

TICKS = 400
CART = {**SMOOTH_CART, "task.max_steps": TICKS}


def first_steps(start_from, settings=CART, plant="cartpole", **options):
    return epochq.train(plant, 1, settings=settings, start_from=start_from, **options).episodes[0].steps


@pytest.fixture(scope="module")
def dithered():
    return record("cartpole", balancing(0.2), 130, 10, CART)


@pytest.fixture(scope="module")
def falls(tmp_path_factory):
    """A table learner's run, in which the pole only ever fell."""
    out = tmp_path_factory.mktemp("falls")
    result = epochq.train("cartpole", 12, settings={"learner.name": "q"}, out=out)
    assert max(episode.steps for episode in result.episodes) < TICKS / 2
    return out


def test_a_noisy_log_with_a_shove_teaches_a_swing_up_though_it_begins_upright(caplog):
    caplog.set_level(logging.INFO)
    log = record(PENDULUM, energy_shaping, 200, 15, {"plant.speed_noise": 0.6})
    logs = [log[log.time > 8], log[log.time < 5]]
    assert abs(logs[0].position.iloc[0]) > 3
    assert first_episode_solved(PENDULUM, logs, held, seed=0)
    assert "something else seems" in caplog.text and "stood still" in caplog.text


def test_a_slow_log_of_a_pid_teaches_a_heater_with_dead_time():
    log = record(HEATER, regulating(HEATER_GAINS, 0.2, HEATER_STEPS, 600), 0.2, 2400)
    assert first_episode_solved(HEATER, log, held, seed=0)


@pytest.mark.parametrize("learner", ["epoch", "pid"])
def test_a_log_of_a_pid_teaches_setpoints(learner):
    log = record("tank", regulating(TANK_GAINS, 1, TANK_STEPS, 300), 1, 1200)
    (first,) = epochq.train("tank", 1, settings={"learner.name": learner}, start_from=log).episodes
    assert first.reward > 550


def test_slow_sines_on_a_clean_plant_are_neither_feedback_nor_a_high_order():
    def sines(time, readings, rng):
        return 0.45 + 0.1 * np.sin(time / 50) + 0.1 * np.sin(time / 13), 0

    log = record("tank", sines, 1, 1200)
    assert epochq.train("tank", 1, start_from=log).episodes[0].reward > 700


def test_a_policy_from_a_log_can_be_followed_frozen(dithered):
    assert first_steps(dithered, frozen=True) == TICKS


def test_the_plant_waits_for_the_plan_and_a_resume_still_has_it(dithered, tmp_path):
    assert not Session("cartpole", settings=CART, start_from=dithered).run.learner.ready
    epochq.train("cartpole", 0, settings=CART, start_from=dithered, out=tmp_path)
    assert first_steps("gone.csv", out=tmp_path, resume=True) == TICKS


def test_a_log_of_another_plant_gives_way_to_the_plant_itself(dithered, caplog):
    result = epochq.train("cartpole", 6, settings=CART, start_from=dithered.assign(motor=-dithered.motor))
    assert result.episodes[0].steps < TICKS == result.episodes[-1].steps
    assert "seems to have changed" in caplog.text


def test_logged_commands_line_up_with_a_link_that_reports_them_late(dithered):
    spec = Session("cartpole", settings=CART).run.spec
    samples = gather([dithered], spec, LogsOptions())
    np.testing.assert_array_equal(Series(spec, samples, echo=2).applied[2:], samples["applied_command"][:-2])


@pytest.mark.parametrize("rate", [50, 200])
def test_state_feedback_with_no_excitation_is_set_aside(rate, dithered, caplog):
    log = record("cartpole", balancing(0), rate, 10, CART).round(3)
    assert first_steps(log) == first_steps(None) < TICKS
    assert "too little excitation" in caplog.text
    with pytest.raises(BadInput, match="the logs taught nothing"):
        first_steps(log, frozen=True)
    assert first_steps([log, dithered]) == TICKS


@pytest.mark.parametrize("command", ["a PID's", "constant", "not connected"])
def test_a_heater_log_that_shows_no_effect_is_set_aside(command, caplog):
    log = record(HEATER, regulating((0.04, 0.0003, 1), 1, (50,), 600, load=0.05), 1, 2000)[900:]
    noise = np.random.default_rng(0).uniform(size=len(log))
    log = log.assign(power={"a PID's": log.power, "constant": 0.4, "not connected": noise}[command])
    assert not epochq.train(HEATER, 0, start_from=log).policy.learned
    assert "cannot identify the plant" in caplog.text


def test_a_log_of_chatter_alone_is_set_aside():
    """Stuck at the top, the motor only rattles in its gears."""
    time, rng = np.arange(1000) / 200, np.random.default_rng(0)
    torque = np.diff(rng.normal(0, 0.5, 1002), 2)
    velocity = np.cumsum(np.roll(torque, 1)) / 4
    position = 3.1 + np.cumsum(velocity) / 200 + 0.005 * np.sin(9 * time)
    log = np.column_stack([time, position, velocity + 0.045 * np.cos(9 * time), torque])
    assert not epochq.train(PENDULUM, 0, start_from=log).policy.learned


def test_another_learners_ticks_are_a_log(falls):
    assert first_steps(falls, {**CART, "learner.name": "epoch"}) == TICKS
    assert first_steps(falls / "ticks") == TICKS
    assert first_steps(epochq.open_run(falls).ticks()) == TICKS


def test_the_command_takes_an_export_with_a_folder_and_a_log(falls, dithered, tmp_path):
    assert cli.epochq("export", falls, "ticks.csv", cwd=tmp_path).returncode == 0
    dithered.to_csv(tmp_path / "bench.csv", sep=";", decimal=",")
    logs = ["--from", "ticks.csv", "--from", falls, "--from", "bench.csv"]
    done = cli.epochq(
        "run", "cartpole", *logs, "--episodes=1", f"--set=loop.max_steps={TICKS}", "--json", cwd=tmp_path
    )
    assert json.loads(done.stdout)["episodes"][0]["steps"] == TICKS
    assert "bench.csv: 1,300 rows at 130 Hz" in done.stderr


def test_a_missing_log_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(BadInput, match=r"gone\.csv: no such file"):
        first_steps(tmp_path / "gone.csv", out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_black_box_learns_from_its_ticks(tmp_path):
    epochq.train("gym:CartPole-v1", 12, settings={"learner.name": "q"}, out=tmp_path)
    assert first_steps(tmp_path / "ticks", None, "gym:CartPole-v1") == 500


def test_table_learners_replay_a_log(falls, tmp_path):
    epochq.train("maze", 30, settings={"learner.name": "q"}, out=tmp_path)
    assert first_steps(tmp_path / "ticks", None, "maze", frozen=True) < 20
    assert epochq.train(
        "cartpole", 0, settings={"learner.name": "q"}, start_from=falls / "ticks"
    ).policy.learned
