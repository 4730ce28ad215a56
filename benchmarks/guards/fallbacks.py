"""Badly tuned controllers that barely balance. Each takes its speeds from the readings' differences."""


class Balancer:
    """A subclass gives the gains of the base and of the pole: on the reading, and on its speed."""

    def reset(self):
        self.before, self.speeds = None, (0.0, 0.0)

    def control(self, sensors, setpoints):
        now = sensors[self.base], sensors["angle"]
        moves = ((new - old) * self.rate_hz for new, old in zip(now, self.before or now, strict=True))
        self.speeds = tuple(0.3 * speed + 0.7 * move for speed, move in zip(self.speeds, moves, strict=True))
        self.before = now
        terms = (now[0], self.speeds[0], now[1], self.speeds[1])
        return {"motor": sum(gain * term for gain, term in zip(self.gains, terms, strict=True))}


class CartPole(Balancer):
    """With a tenth less damping, it falls."""

    base, rate_hz, gains = "position", 50, (0.05, 0.1, 2.0, 0.24)


class SwitchedCartPole(Balancer):
    base, rate_hz, gains = "position", 50, (0.05, 0.1, 3.0, 0.3)


class Cart(Balancer):
    base, rate_hz, gains = "position", 50, (0.6, 0.9, 4.0, 0.25)


class Rotary(Balancer):
    base, rate_hz, gains = "arm", 100, (0.04, 0.04, 2.5, 0.15)
