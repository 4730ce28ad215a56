"""Trains a learner on each rig, and tests its policy beside the best PID that moves no more.

python -m benchmarks.tracking [RIG...] [--seeds N]    a RIG is a name, or a config's path
"""

import argparse
from pathlib import Path
from statistics import median

import epochq
from benchmarks.report import row, section
from benchmarks.tracking.best_pid import best_pid
from benchmarks.tracking.foresight import foresight
from benchmarks.tracking.steps import Rig, run_steps

RATIOS = {"servo": 1.0, "tank": 1.0, "heater": 1.0, "arm": 0.5, "quadruple-tank": 0.5, "two-zones": 0.5}
"""The most error, as a share of the best PID's."""
MOST_STEADY_STEPS, MOST_TRAVEL = 2.0, 0.02

METHOD = """\
`{learner}` trains for {episodes} episodes with its defaults. Its policy then runs one episode of six
setpoints, and from the fourth each actuator loses 15% of its range to a load that training never had.
Errors are those of the true value, as a share of the setpoint's range. The steady error is the mean over
the last quarter of a setpoint's time, for the worst setpoint. Travel is the mean change of a command in a
tick, as a share of its range.

The PID is the best that differential evolution finds on the true plant, on that very test and its noise,
with no more travel than the policy. It has two filters, setpoint weights and anti-windup, and two loops get
two. Figures are medians of {seeds} seeds, with the worst in brackets. The rigs are in
[benchmarks/tracking](../benchmarks/tracking). The PID's search can miss the best by 2.5%, or 7% with two
loops, so a ratio that near to 1 is a tie.

Where the target is a half, *foresight* shows what the rig allows: commands planned on its exact equations,
with no noise, and with the load known from the moment that it comes. It is the best plan found,
and no proof."""


def attempt(rig, seed, episodes=4, settings=None):
    """The policy's figures, the PID's, and the episodes of training that ended at a limit."""
    result = epochq.train(rig.config, episodes=episodes, seed=seed, settings=settings)
    result.policy.reset()
    _, ours = run_steps(rig, lambda readings, setpoints: result.policy(readings, setpoints=setpoints))
    _, theirs = run_steps(rig, best_pid(rig, ours.travel))
    return ours, theirs, sum(episode.outcome == "terminated" for episode in result.episodes)


def spread(values, style):
    return f"{median(values):{style}} ({max(values):{style}})"


def report(rig, attempts):
    ours, theirs, falls = zip(*attempts, strict=True)
    ratios = [a.error / b.error for a, b in zip(ours, theirs, strict=True)]
    errors = f"{median(a.error for a in ours):.2%} against {median(b.error for b in theirs):.2%}"
    steady, travels = [a.steady_steps for a in ours], [a.travel for a in ours]
    most_ratio = RATIOS.get(rig.name, 1.0)
    most_steady = max(MOST_STEADY_STEPS, *(gauge.noise / gauge.step for gauge in rig.tracked))
    in_tests = sum(a.past_limits > 0 for a in ours)
    for measure, result, target, met in (
        ("error / the PID's", f"{spread(ratios, '.2f')}: {errors}", most_ratio, median(ratios) <= most_ratio),
        ("steady error, sensor steps", spread(steady, ".1f"), most_steady, median(steady) <= most_steady),
        ("travel", spread(travels, ".2%"), f"{MOST_TRAVEL:.0%}", median(travels) < MOST_TRAVEL),
        (
            "episodes past a limit",
            f"{sum(falls)} in training, {in_tests} in tests",
            "0 in tests",
            not in_tests,
        ),
    ):
        row(f"{rig.name}: {measure}", result, target, met)
    if most_ratio < 1:
        error, travel = foresight(rig)
        ratio = error / run_steps(rig, best_pid(rig, travel))[1].error
        row(
            f"{rig.name}: error with foresight / the PID's",
            f"{ratio:.2f}: {error:.2%}, at a travel of {travel:.2%}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rigs", nargs="*", metavar="RIG", help=f"default: all of {', '.join(RATIOS)}")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--learner", default="epoch")
    parser.add_argument("--pid-only", action="store_true", help="train nothing, and show the best PIDs")
    arguments = parser.parse_args()
    paths = [Path(__file__).with_name(f"{n}.toml") if n in RATIOS else n for n in arguments.rigs or RATIOS]
    if not arguments.pid_only:
        section("Setpoints, against the best PID", METHOD.format(**vars(arguments)))
    for rig in map(Rig, paths):
        if arguments.pid_only:
            for budget in (0.002, 0.005, 0.01, MOST_TRAVEL):
                error, steady, travel, _ = run_steps(rig, best_pid(rig, budget))[1]
                print(f"{rig.name:20} travel {travel:.2%}  error {error:.2%}  steady {steady:.1f} steps")
        else:
            seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
            settings = {"learner.name": arguments.learner}
            report(rig, [attempt(rig, seed, arguments.episodes, settings) for seed in seeds])


if __name__ == "__main__":
    main()
