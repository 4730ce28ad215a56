"""A plant of your own: a cart on a slippery corridor must reach the far end.

epochq run examples/corridor.py:Corridor --set plant.length=20
"""

import epochq


class Corridor(epochq.Simulation):
    def __init__(self, length=10, slip=0.1):  # the plant.* settings
        self.spec = epochq.Spec(states=length, actions=2, action_names=("back", "forward"), max_steps=500)
        self.slip = slip
        self.position = 0

    def start(self):
        self.position = 0
        return self.position

    def step(self, action):
        if self.context.rng.random() >= self.slip:
            self.position = max(0, self.position + (1 if action else -1))
        arrived = self.position == self.spec.states - 1
        return epochq.Step(self.position, reward=-1.0, terminated=arrived)
