"""A geared pendulum, fitted to the logs of the DFKI Underactuated Robotics Lab's torque-limited pendulum."""

import math


class Pendulum:
    """0 is down. The constants are accelerations: of 1 N m, of gravity, and of drag and dry friction."""

    gain, gravity, drag, friction = 5.1, 19.2, 0.08, 0.7
    encoder_step = 0.00146

    def __init__(self, speed_noise=0.15):
        self.speed_noise = speed_noise

    def reset(self, rng):
        self.rng, self.angle, self.spin = rng, rng.uniform(-0.02, 0.02), 0.0

    def advance(self, actuators, dt):
        braking = self.drag * self.spin + self.friction * math.tanh(self.spin / 0.05)
        self.spin += dt * (self.gain * actuators["torque"] - self.gravity * math.sin(self.angle) - braking)
        self.angle += dt * self.spin

    def read(self):
        return {
            "position": math.remainder(self.encoder_step * round(self.angle / self.encoder_step), math.tau),
            "velocity": self.spin + self.speed_noise * self.rng.standard_normal(),
        }
