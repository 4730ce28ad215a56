"""epochq plot."""

import numpy as np
import pytest

import epochq
from epochq import BadInput
from epochq.commands.plot import plot
from epochq.plot.page import draw_page
from epochq.plot.tick_statistics import ERROR_EDGES_US, TickStatistics
from tests.cli import epochq as command
from tests.runs import Counter

pytestmark = pytest.mark.filterwarnings("error")
PAPER = {"learner.name": "paper"}


def panels(out):
    figure = draw_page(epochq.open_run(out))
    figure.draw_without_rendering()
    return {axes.get_title("left"): axes for axes in figure.axes}


def test_a_png_by_default(tmp_path):
    epochq.train("maze", 5, out=tmp_path / "run")
    done = command("plot", "run", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "run/plot.png\n")
    assert (tmp_path / "run/plot.png").read_bytes().startswith(b"\x89PNG")
    plot(tmp_path / "run", tmp_path / "page.svg")
    assert "<svg" in (tmp_path / "page.svg").read_text()
    with pytest.raises(BadInput, match="must end in one of"):
        plot(tmp_path / "run", tmp_path / "run/checkpoint.npz")


def test_a_grid_shows_its_curve_and_arrows(tmp_path):
    result = epochq.train("maze", 20, out=tmp_path)
    shown = panels(tmp_path)
    assert shown["Steps per episode"].lines[0].get_ydata().tolist() == [e.steps for e in result.episodes]
    arrows = shown["Policy and value"].collections[0]
    moves = {
        (x, y): (2 * u, 2 * v) for x, y, u, v in zip(arrows.X, arrows.Y, arrows.U, arrows.V, strict=True)
    }
    place = np.array([0, 2])
    for _ in range(14):
        place = place + moves[tuple(place)]
    assert place.tolist() == [8, 0]


def test_a_table_of_bins_shows_the_sensors_that_decide(tmp_path):
    class Corner(Counter):
        def __init__(self):
            sensors = tuple(epochq.Sensor(name, 0, 1, bins=2) for name in ("a$^$", "idle", "b"))
            self.spec = epochq.Spec(sensors=sensors, actions=2)

        def start(self):
            self.at = self.context.rng.random(3).tolist()
            return self.at

        def step(self, action):
            return epochq.Step(self.at, 1.0 if action == (self.at[0] > 0.5 > self.at[2]) else -1.0, True)

    epochq.train(Corner(), 600, settings={"learner.name": "q"}, out=tmp_path)
    policy = panels(tmp_path)["Policy"]
    assert (policy.get_xlabel(), policy.get_ylabel()) == (r"a\$^\$", "b")
    assert policy.collections[0].get_array().tolist() == [[0, 1], [0, 0]]


def test_a_controller_is_drawn_in_the_bins_that_are_set_or_else_within_the_range(tmp_path):
    class Drift(epochq.Simulation):
        sensors = (epochq.Sensor("x", -1, 1, limits=(-1, 1)), epochq.Sensor("speed", -2, 2, bins=4))
        spec = epochq.Spec(sensors=sensors, actions=2, action_values=((-1.0,), (1.0,)), max_steps=100)

        def start(self):
            self.x, self.speed = 0.9, 0.0
            return [self.x, self.speed]

        def step(self, action):
            self.speed += 0.1 * (2 * action - 1)
            self.x += 0.02 * self.speed
            return epochq.Step([self.x, self.speed], -(self.x**2))

    epochq.train(Drift(), 2, out=tmp_path)
    corners = panels(tmp_path)["Policy"].collections[0].get_coordinates()
    assert corners[:, 0, 1].tolist() == [-2, -1, 0, 1, 2]
    reach = max(1, abs(epochq.open_run(tmp_path).ticks()["readings"][:, 0]).max())
    assert corners.shape[1] > 50 and abs(corners[0, :, 0]).max() <= reach + 1e-9


def test_a_real_time_run_shows_its_period_error(tmp_path):
    result = epochq.train(Counter(100), 2, realtime=True, out=tmp_path)
    ticks = TickStatistics(epochq.open_run(tmp_path))
    assert ticks.errors.sum() == 200 and len(ticks.errors) == len(ERROR_EDGES_US) + 1
    assert ticks.worst_us == pytest.approx(result.timing.period_error_us["max"], abs=2)
    assert {"Period error at 1000 Hz", "Policy and value"} < set(panels(tmp_path))


@pytest.mark.parametrize("plant", ["maze", "cartpole"])
def test_an_empty_run_says_so(tmp_path, plant):
    epochq.train(plant, 0, realtime=True, settings=PAPER, out=tmp_path)
    assert panels(tmp_path)["Reward per episode"].texts[0].get_text() == "no episode has ended yet"
