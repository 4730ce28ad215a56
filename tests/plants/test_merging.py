"""What `--set` leaves of a file, a built-in task and a resumed run."""

import pytest

import epochq
from epochq.commands.options import parse_settings
from epochq.config import load_config

TASK = """
[task]
actuators = ["servo"]
actions = { left = -1, level = 0, right = 1 }
reward = "stay"
target = { position = [-0.05, 0.05] }
avoid = { position = [0.45, 1] }
[task.sensors]
position = { limits = [-0.5, 0.5], edges = [-0.1, 0.1] }
velocity = { range = [-1, 1] }
"""
RANGES = "task.actuators={servo={range=[-0.2,0.2]}}"


def table(plant, *pairs):
    return load_config(plant, parse_settings(pairs)).rig.task.table.model_dump(exclude_none=True)


@pytest.fixture(params=["own", "named", "built-in"])
def plant(request, tmp_path):
    (tmp_path / "rig.toml").write_text('plant.name = "ballbeam"' * (request.param == "named") + TASK)
    return "ballbeam" if request.param == "built-in" else tmp_path / "rig.toml"


@pytest.mark.parametrize(
    ("pairs", "actions"),
    [
        (["task.actions={a=-0.1,b=0.1}"], {"a": -0.1, "b": 0.1}),
        (["task.actions={left=-0.1,right=0.1}"], {"left": -0.1, "right": 0.1}),
        (["task={actions={a=-0.1,b=0.1}}"], {"a": -0.1, "b": 0.1}),
        (["task.actions.left=-0.1"], {"left": -0.1, "level": 0, "right": 1}),
        (["task.actions.nudge=0.1"], {"left": -1, "level": 0, "right": 1, "nudge": 0.1}),
        (["task.actions.a=-0.1", "task.actions.b=0.1"], {"a": -0.1, "b": 0.1}),
        (["task.actions={a=-0.1,b=0.1}", "task.actions.a=0"], {"a": 0, "b": 0.1}),
    ],
)
def test_actions(plant, pairs, actions):
    assert table(plant, *pairs)["actions"] == {name: (value,) for name, value in actions.items()}


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["task.actions.lfet=-0.1"], "no such action; did you mean left"),
        ([RANGES, "task.actions={a=-0.1,b=0.1}"], "not both"),
        (["task.sensors.position.bins=3", "task.sensors.position.edges=[0]"], "not both"),
    ],
)
def test_what_is_ambiguous_is_refused(plant, pairs, message):
    with pytest.raises(epochq.BadInput, match=message):
        table(plant, *pairs)


def test_regions(plant):
    slow = {"velocity": [-0.1, 0.1]}
    for key in ("target", "start"):
        assert table(plant, f"task.{key}={{velocity=[-0.1,0.1]}}")[key] == slow
    assert table(plant, "task.avoid={velocity=[-0.1,0.1]}")["avoid"] == (slow,)
    assert table(plant, "task.target.velocity=[-0.1,0.1]")["target"] == {"position": [-0.05, 0.05]} | slow
    assert "target" not in table(plant, "task.reward=survive")


def test_a_sensor_keeps_its_limits(plant):
    position = table(plant, "task.sensors={position={bins=4}}")["sensors"]["position"]
    assert (position["limits"], position["bins"], position.get("edges")) == ((-0.5, 0.5), 4, None)


def test_a_new_range_keeps_the_edges_that_fit():
    wide, narrow = (
        table("cartpole", f"task.sensors.spin.range=[-{n},{n}]")["sensors"]["spin"] for n in (9, 1)
    )
    assert (len(wide["edges"]), narrow["bins"]) == (16, 17)


def test_ranges_and_actions_displace_each_other(plant):
    for given in (RANGES, "task.actuators.servo.range=[-0.2,0.2]"):
        task = table(plant, given)
        assert "actions" not in task and task["actuators"] == {"servo": {"range": (-0.2, 0.2)}}


def test_actions_displace_a_files_ranges(tmp_path):
    (tmp_path / "rig.toml").write_text(f'plant.name = "ballbeam"\n{RANGES}\ntask.start.position = [0, 1]')
    task = table(tmp_path / "rig.toml", "task.actions={a=-0.1,b=0.1}")
    assert (task["actuators"], len(task["actions"])) == (["servo"], 2)
    assert task["start"] == {"position": [0, 1], "velocity": [-0.2, 0.2]}


def test_a_resumed_run_is_never_given_more_than_was_asked_for(tmp_path):
    epochq.train("ballbeam", 1, settings={"learner.name": "q"}, out=tmp_path)
    for pair in ("task.actions={left=-1,level=0}", "task.start={position=[-0.4,0.4]}", RANGES):
        with pytest.raises(epochq.BadInput, match="cannot be resumed"):
            epochq.train("ballbeam", 2, settings=parse_settings([pair]), out=tmp_path, resume=True)
    assert epochq.train(
        "ballbeam", 2, settings={"task.actions.left": -1}, out=tmp_path, resume=True
    ).episodes[1]
