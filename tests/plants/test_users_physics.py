import pytest

import epochq
from epochq.catalog import rig_for
from epochq.config import load_config

CONFIG = """
plant.physics = "physics.py:Slider"
[task]
actuators = ["push"]
sensors = { x = { limits = [-1, 1] }, longest = {} }
actions = { back = -1, on = 1 }
rate_hz = 2
max_steps = 20
"""
PHYSICS = """
class Slider:
    def __init__(self, gain=1.0):
        self.gain = gain
    def reset(self, rng):
        self.x, self.longest = rng.uniform(-0.1, 0.1), 0.0
    def advance(self, actuators, dt):
        self.x += self.gain * actuators["push"] * dt
        self.longest = max(self.longest, dt)
    def read(self):
        return {"longest": self.longest, "spare": 7, "x": self.x}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "rig.toml").write_text(CONFIG)
    (tmp_path / "physics.py").write_text(PHYSICS)
    return tmp_path / "rig.toml"


def test_it_gets_its_settings_and_short_steps_and_is_read_by_name(config):
    rig = rig_for(load_config(str(config), {"plant.gain": 3, "plant.delay": 2}))
    start, _ = rig.physics.read()
    rig.physics.advance([-1], 0.5)
    assert rig.physics.read() == pytest.approx([start - 1.5, 0.05])
    assert rig.options.delay == 2


def test_a_resumed_run_equals_a_whole_one(config, tmp_path):
    def results(**options):
        run = epochq.train(config, seed=1, settings={"learner.name": "q"}, **options)
        return [(episode.steps, episode.reward) for episode in run.episodes]

    results(episodes=3, out=tmp_path / "run")
    assert results(episodes=8, out=tmp_path / "run", resume=True) == results(episodes=8)


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ('"x": self', '"X": self', {}, r"read\(\) gave no x"),
        ('{"longest": self.longest, "spare": 7, "x": self.x}', "(1, 2)", {}, "must give a dict"),
        ('["push"]', '["pull"]', {}, r"advance\(\): KeyError: 'pull' \(physics.py:8\)"),
        ("def advance", "def step", {}, "no advance; it needs"),
        ("", "", {"plant.gian": 2}, "gian"),
        ("", "", {"plant.delay": -1}, "plant.delay"),
        ("", "", {"plant.physics": "physics.py:Glider"}, "did you mean Slider"),
        ("", "", {"plant.name": "rover"}, "remove plant.name"),
    ],
)
def test_mistakes_are_named_before_anything_runs(config, old, new, settings, message):
    config.with_name("physics.py").write_text(PHYSICS.replace(old, new))
    with pytest.raises(epochq.BadInput, match=message):
        epochq.train(config, settings=settings)
