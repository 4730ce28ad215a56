import pytest

from epochq.controller.baselines.pid import PID


def test_each_term_follows_the_textbook():
    pid = PID(2.0, 3.0, 0.5, 0.1, filter_s=0.0)
    assert pid.update(11.0, 10.0) == pytest.approx(2 * 1)
    assert pid.update(11.0, 10.2) == pytest.approx(2 * 0.8 + 3 * 0.1 * 1 - 0.5 * 0.2 / 0.1)


def test_the_filter_spreads_a_jump_in_the_reading_and_a_new_setpoint_gives_no_kick():
    pid = PID(0.0, 0.0, 1.0, 0.1, filter_s=0.9)
    assert [pid.update(0.0, 0.0), pid.update(5.0, 0.0)] == [0, 0]
    outputs = [pid.update(5.0, 1.0) for _ in range(200)]
    assert outputs[0] == pytest.approx(-1) and sum(outputs) * 0.1 == pytest.approx(-1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_saturation_does_not_wind_it_up(sign):
    pid = PID(sign * 1.0, sign * 0.5, 0.0, 0.1, low=0.0, high=1.0)
    assert {pid.update(sign * 5.0, 0.0) for _ in range(10_000)} == {1.0}
    assert pid.update(sign * -0.25, 0.0) == pytest.approx(0.75)


def test_a_reset_is_bumpless_whatever_the_weights():
    pid = PID(4.0, 1.0, 2.0, 0.1, b=0.5, c=0.5)
    pid.update(0.0, 3.0)
    pid.reset(0.4)
    assert pid.update(50.0, 50.0) == 0.4
