"""A two-wheeled car on a line that bends left and right. It senses neither the bends nor its wheels."""

from math import pi, sin

TRACK = 0.1  # m between the wheels


class Car:
    def __init__(self, speed=0.5, motor_lag_s=0.04, tightest_bend_m=0.33):
        self.speed, self.motor_lag_s, self.tightest_bend_m = speed, motor_lag_s, tightest_bend_m

    def reset(self, rng):
        self.rng = rng
        self.offset, self.heading = rng.uniform(-0.015, 0.015), rng.uniform(-0.2, 0.2)
        self.distance = rng.uniform(0, 2)
        self.left = self.right = 0.0

    def advance(self, actuators, dt):
        self.left += dt * (self.speed * actuators["left"] - self.left) / self.motor_lag_s
        self.right += dt * (self.speed * actuators["right"] - self.right) / self.motor_lag_s
        forward, bend = (self.left + self.right) / 2, sin(pi * self.distance) / self.tightest_bend_m
        self.distance += dt * forward
        self.offset += dt * forward * sin(self.heading)
        self.heading += dt * ((self.right - self.left) / TRACK - forward * bend)

    def read(self):
        return {
            "offset": self.rng.normal(self.offset, 0.0005),
            "heading": self.rng.normal(self.heading, 0.01),
        }
