"""Dyna-Q and prioritized sweeping in plain Python, on lists and dicts: what ours are measured against."""

import heapq
import random
from collections import defaultdict

GAMMA, BETA, EPSILON, THETA, PLANNING_STEPS = 0.95, 0.1, 0.1, 1e-4, 50


class Plain:
    def __init__(self, spec):
        self.q = [[0.0] * spec.actions for _ in range(spec.states)]
        self.rng = random.Random(0)
        self.model = {}

    def begin(self, state):
        self.state, values = state, self.q[state]
        if self.rng.random() < EPSILON:
            return self.rng.randrange(len(values))
        best = max(values)
        return self.rng.choice([action for action, value in enumerate(values) if value == best])

    def step(self, action, reward, after, terminated, learn):
        self.learn((self.state, action, reward, after, terminated))
        return self.begin(after)


class PlainDyna(Plain):
    def learn(self, step):
        q = self.q
        self.model[step[:2]] = step
        plans = self.rng.choices(list(self.model.values()), k=PLANNING_STEPS)
        for state, action, reward, after, ended in (step, *plans):
            target = reward if ended else reward + GAMMA * max(q[after])
            q[state][action] += BETA * (target - q[state][action])


class PlainPrioritized(Plain):
    def __init__(self, spec):
        super().__init__(spec)
        self.into, self.heap, self.priorities = defaultdict(set), [], {}

    def error(self, pair):
        state, action, reward, after, ended = self.model[pair]
        return (reward if ended else reward + GAMMA * max(self.q[after])) - self.q[state][action]

    def push(self, pair):
        priority = abs(self.error(pair))
        if priority > self.priorities.get(pair, THETA):
            self.priorities[pair] = priority
            heapq.heappush(self.heap, (-priority, pair))

    def learn(self, step):
        pair, plans = step[:2], 0
        self.model[pair] = step
        self.into[step[3]].add(pair)
        self.push(pair)
        while self.heap and plans < PLANNING_STEPS:
            priority, pair = heapq.heappop(self.heap)
            if self.priorities.get(pair) == -priority:  # or else it has been raised since
                del self.priorities[pair]
                self.q[pair[0]][pair[1]] += BETA * self.error(pair)
                for affected in (pair, *self.into[pair[0]]):
                    self.push(affected)
                plans += 1
