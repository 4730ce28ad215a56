"""Lays the panels out on one page."""

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from epochq.plot.curves import draw_episodes, draw_periods, draw_sweeps
from epochq.plot.policies import draw_policy
from epochq.plot.style import BLUE, INK, plain
from epochq.plot.tick_statistics import TickStatistics
from epochq.store.folder import SavedRun


def draw_page(run: SavedRun) -> Figure:
    manifest, episodes, ticks = run.manifest, run.episode_rows, TickStatistics(run)
    figure = Figure(figsize=(13, 8.2), dpi=120, layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.12))
    figure.suptitle(plain(_title(run)), x=0.012, ha="left", fontsize=14, color=INK)
    if run.layout:  # a map wants the page's whole height
        curves, policy = figure.subfigures(1, 2, squeeze=False, width_ratios=(2, 3)).flat
        rewards, steps, sweeps, *periods = curves.subplots(3 + manifest.realtime, 1)
    else:
        curves, policy = figure.subfigures(2, 1, squeeze=False, height_ratios=(3, 4)).flat
        rewards, steps, sweeps, *periods = curves.subplots(1, 3)
        if manifest.realtime:
            policy, corner = policy.subfigures(1, 2, squeeze=False, width_ratios=(2, 1)).flat
            periods = [corner.subplots()]
    faults = episodes["outcome"] == b"fault"
    draw_episodes(rewards, "Reward per episode", episodes["reward"], faults, BLUE)
    draw_episodes(steps, "Steps per episode", episodes["steps"], faults, BLUE)
    draw_sweeps(sweeps, episodes["sweep_s"])
    for axes in periods:
        draw_periods(axes, ticks, manifest.rate_hz)
    draw_policy(policy, run, ticks.readings)
    return figure


def _title(run: SavedRun) -> str:
    manifest, episodes = run.manifest, run.episode_rows
    where = "over a link" if manifest.linked else "in real time" if manifest.realtime else "simulated"
    return (
        f"{manifest.plant}, {where}: {len(episodes):,} episodes, {episodes['steps'].sum():,} steps  "
        f"({manifest.learner}{', frozen' * manifest.frozen}, seed {manifest.seed})"
    )
