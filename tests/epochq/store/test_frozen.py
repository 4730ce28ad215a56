"""`--frozen` follows only what was learned, and only for the task that it was learned for."""

import json

import pytest

import epochq
from epochq import BadInput
from epochq.commands.options import parse_settings

Q = {"learner.name": "q"}


@pytest.mark.parametrize("plant", ["maze", "cartpole"])
def test_a_run_that_has_learned_nothing_is_refused(tmp_path, plant):
    epochq.train(plant, 0, out=tmp_path)
    for options in ({"start_from": tmp_path}, {"out": tmp_path, "resume": True}):
        with pytest.raises(BadInput, match="has learned nothing"):
            epochq.train(plant, 1, frozen=True, **options)


@pytest.mark.parametrize(
    ("plant", "pair"),
    [
        ("ballbeam", "task.target={position=[0.1,0.2]}"),
        ("ballbeam", "task.avoid=[{position=[0.1,0.2]}]"),
        ("ballbeam", "task.reward=survive"),
        ("ballbeam", "task.failure_reward=-3"),
        ("ballbeam", "task.sensors.velocity.limits=[-0.5,0.5]"),
        ("rover", "task.goal.radius=0.3"),
        ("rover", "task.avoid={y=[1.9,2]}"),
        ("maze", "plant.goal_reward=-1"),
        ("maze", "plant.step_cost=0.5"),
        ("maze", "plant.pit_reward=5"),
    ],
)
def test_another_task_is_refused_either_way_round(tmp_path, plant, pair):
    other = Q | parse_settings([pair])
    for name, learned, asked in (("a", Q, other), ("b", other, Q)):
        epochq.train(plant, 3, settings=learned, out=tmp_path / name)
        with pytest.raises(BadInput, match="would follow the task"):
            epochq.train(plant, 0, settings=asked, start_from=tmp_path / name, frozen=True)
        epochq.train(plant, 0, settings=learned, start_from=tmp_path / name, frozen=True)
        epochq.train(plant, 0, settings=asked, start_from=tmp_path / name)


def test_another_machine_may_be_tried(tmp_path, caplog):
    epochq.train("ballbeam", 3, settings=Q, out=tmp_path)
    other = {"plant.noise": 1, "task.max_steps": 5, "task.start.position": [0, 1]}
    assert (
        epochq.train("ballbeam", 1, settings=other, start_from=tmp_path, frozen=True).episodes[0].steps == 5
    )
    assert "plant.noise was 0.0 and is now 1.0" in caplog.text


def test_a_reward_function_is_known_by_what_it_pays(tmp_path):
    def write(goal, note=""):
        (tmp_path / "rules.py").write_text(f"def near(s, a): return -abs(s['position'] - {goal})\n{note}")

    settings, run = Q | {"task.reward": f"{tmp_path}/rules.py:near"}, tmp_path / "run"
    write(0.1)
    epochq.train("ballbeam", 3, settings=settings, out=run)
    write(0.1, "# tidied")
    assert epochq.train("ballbeam", 1, settings=settings, start_from=run, frozen=True).episodes
    write(0.25)
    for options in ({"start_from": run}, {"out": run, "resume": True}):
        with pytest.raises(BadInput, match="now gives other rewards"):
            epochq.train("ballbeam", 4, settings=settings, frozen=True, **options)


def test_a_table_that_was_unset_and_is_empty_has_not_changed(tmp_path, caplog):
    epochq.train("gym:FrozenLake-v1", 100, out=tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["settings"]["plant"] = {}  # as 0.1.0 stored it
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    epochq.train("gym:FrozenLake-v1", 1, start_from=tmp_path, frozen=True)
    assert "is now" not in caplog.text
