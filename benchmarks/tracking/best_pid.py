"""The best PIDs for a rig's test: the least error that they reach for each amount of travel.

The search is differential evolution over a ladder of travel budgets, whose neighbours share their finds
(MOEA/D with ε-constraints). It picks each PID's sensor, sign, gains, filters, weights and anti-windup.
"""

import hashlib
import inspect
import os
from pathlib import Path

import numpy as np

from benchmarks.tracking import twin
from benchmarks.tracking.twin import FAILED, Loop
from epochq.controller.baselines.pid import PID

CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "epochq/pid-fronts"
BUDGETS = np.geomspace(0.0008, 0.04, 60)
GENERATIONS = 1200
"""For each actuator."""
FIRST_GUESSES, NEIGHBOURS = 4000, 6
GENES = 11


def loops_of(rig, genes):
    """From genes in 0 to 1, by candidate and actuator, to rows of `Loop`."""
    which, sign, gain, integral, derivative, lag, smoothing, b, c, unwind, first = np.moveaxis(genes, -1, 0)
    period_s, span = 1 / rig.spec.rate_hz, rig.high - rig.low

    def between(low, high, gene):
        return low * (high / low) ** gene

    setpoint = np.minimum(which * len(rig.widths), len(rig.widths) - 1).astype(int)
    kp = np.where(sign < 0.5, -1, 1) * between(0.003, 300, gain) * span / rig.widths[setpoint]
    loop = Loop(
        setpoint=setpoint,
        smoothing=np.minimum(between(0.02, 2, smoothing), 1),
        first_output=rig.low + first * span,
        kp=kp,
        ki=kp / between(0.3, 3000, integral) / period_s,
        kd=kp * between(0.03, 300, derivative) * period_s,
        filter_s=(between(1, 100, lag) - 1) * period_s,
        b=2 * b,
        c=2 * c,
        unwind=between(0.03, 300, unwind),
    )
    return np.stack(loop, axis=-1)


def penalised(errors, travels, budgets):
    return errors * np.maximum(travels / budgets, 1) ** 4


def search(rig, generations=GENERATIONS, seed=0):
    """The errors, travels and loops of the candidates that no other beats in both, by rising travel."""
    test, rng, size, tried = twin.compile_twin(rig), np.random.default_rng(seed), len(BUDGETS), []

    def tested(genes):
        loops = loops_of(rig, genes)
        tried.append((*test(loops), loops))
        return tried[-1][:2]

    guesses = rng.random((FIRST_GUESSES, len(rig.low), GENES))
    errors, travels = tested(guesses)
    chosen = []
    for budget in BUDGETS:  # each starts from a guess of its own, to keep the search wide
        ranked = np.argsort(penalised(errors, travels, budget))
        chosen.append(next(n for n in ranked if n not in chosen))
    genes, results = guesses[chosen], np.array([errors, travels])[:, chosen]

    def neighbours():
        reach = np.where(rng.random(size) < 0.8, NEIGHBOURS, size // 2)
        places = abs(np.arange(size) + rng.integers(-reach, reach + 1))
        return np.minimum(places, 2 * (size - 1) - places)

    for progress in np.linspace(0, 1, generations * len(rig.low)):
        # In the last third the ladder slides up by a rung, which fills in the front between the rungs.
        budgets = BUDGETS * (BUDGETS[1] / BUDGETS[0]) ** max(3 * progress - 2, 0)
        base = np.where(rng.random(size) < 0.5, np.arange(size), neighbours())
        step = rng.uniform(0.2, 0.9, (size, 1, 1)) * (genes[neighbours()] - genes[neighbours()])
        step += rng.normal(size=genes.shape) * 10 ** rng.uniform(-3.5, -1.5, (size, 1, 1))
        children = np.where(rng.random(genes.shape) < 0.9, genes[base] + step, genes).clip(0, 1)
        children = np.where(rng.random(genes.shape) < 0.01, rng.random(genes.shape), children)
        found = np.array(tested(children))
        # A child takes the one place that it improves the most, so that it cannot crowd out the rest.
        scores, offers = penalised(*results, budgets), penalised(*found[..., None], budgets)
        for child, result, offer in zip(children, found.T, offers, strict=True):
            place = np.argmin(offer / scores)
            if offer[place] < scores[place]:
                genes[place], results[:, place], scores[place] = child, result, offer[place]

    errors, travels, loops = map(np.concatenate, zip(*tried, strict=True))
    order = np.lexsort((errors, travels))
    order = order[errors[order] < FAILED]
    front = order[errors[order] <= np.minimum.accumulate(errors[order])]
    return {"errors": errors[front], "travels": travels[front], "loops": loops[front]}


def front_of(rig):
    """`search`, kept until the rig, the test or the search changes."""
    sources = [inspect.getsource(part) for part in (type(rig.machine).move, twin, PID)]
    facts = [twin.numbers_of(rig), rig.gauges, rig.spec.rate_hz, rig.plant.physics.options.delay]
    arrays = [rig.setpoints, rig.loads, rig.limits, rig.low, rig.high, rig.start()]
    text = repr([Path(__file__).read_text("utf-8"), sources, facts, [np.array(a).tolist() for a in arrays]])
    path = CACHE / f"{rig.name}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.npz"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(unfinished := path.with_suffix(f".{os.getpid()}.npz"), **search(rig))
        unfinished.replace(path)
    return dict(np.load(path))


def best_pid(rig, travel=np.inf):
    """A fresh controller: the best with no more than this travel or, failing that, the gentlest."""
    front = front_of(rig)
    best = max(np.searchsorted(front["travels"], travel, side="right") - 1, 0)
    return twin.controller_of(rig, [Loop(*row) for row in front["loops"][best].tolist()])
