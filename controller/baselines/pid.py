"""A PID controller with a filtered derivative, setpoint weights, and anti-windup by back-calculation.

output = kp (b r - y) + ki ∫(r - y) dt + kd d(c r - y)/dt        for a setpoint r and a reading y
"""

import math


class PID:
    """Call `update` once a period. The gains are all negative if more output lowers the reading."""

    def __init__(
        self,
        kp: float,
        ki: float,
        kd: float,
        period_s: float,
        low: float = -math.inf,
        high: float = math.inf,
        filter_s: float | None = None,
        b: float = 1.0,
        c: float = 0.0,
        unwind: float = 1.0,
    ) -> None:
        """`filter_s` is the derivative's lag, by default a tenth of kd / kp.

        While the output is held at `low` or `high`, the integral unwinds with a time constant of
        kp / ki / `unwind`.
        """
        self.kp, self.ki, self.kd, self.b, self.c = kp, ki, kd, b, c
        self.period_s, self.low, self.high = period_s, low, high
        usual_filter_s = abs(kd / kp) / 10 if kp else 0.0
        self.filter_s = usual_filter_s if filter_s is None else filter_s
        self._unwinding = min(unwind * period_s * abs(ki / kp), 1.0) if kp else 1.0
        self.reset(0.0)

    def reset(self, output: float = 0.0) -> None:
        """Start afresh, giving `output` for as long as there is no error."""
        self.integral, self._started = output, False
        self._origin = self._lagged = 0.0

    def update(self, setpoint: float, reading: float) -> float:
        if not self._started:
            # The weights apply to changes since the start, so a reading's zero does not matter.
            self._origin, self._started = reading, True
        asked, moved = setpoint - self._origin, reading - self._origin
        slope = (self.c * asked - moved - self._lagged) / (self.filter_s + self.period_s)
        self._lagged += slope * self.period_s
        wanted = self.kp * (self.b * asked - moved) + self.integral + self.kd * slope
        output = min(max(wanted, self.low), self.high)
        self.integral += self.ki * self.period_s * (setpoint - reading) + self._unwinding * (output - wanted)
        return output
