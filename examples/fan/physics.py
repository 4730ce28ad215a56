"""A fan that takes half a second to follow its drive."""


class Fan:
    def reset(self, rng):
        self.rng, self.rpm = rng, 0.0

    def advance(self, actuators, dt):
        self.rpm += dt * (3000 * actuators["pwm"] / 255 - self.rpm) / 0.5

    def read(self):
        return {"speed": self.rng.normal(self.rpm, 3)}
