"""The fleet as text. Every cell is a `Text`, so nothing from the broker is read as markup."""

from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from epochq.monitor.fleet import Fleet
from epochq.monitor.watched import WatchedRun, thinned
from epochq.telemetry.messages import Health, Map, Sample, Sweep, Timing

_BARS = "▁▂▃▄▅▆▇█"
_ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
_STYLES = {
    "running": "green",
    "resetting": "blue",
    "opening": "blue",
    "silent": "bold black on yellow",
    "offline": "bold red",
    "fault": "bold red",
}
_NARROWEST_FOR = {"Plant": 125, "Reward": 100, "Missed": 90}
_LINES_AROUND_ROWS = 5
_MOST_WARNINGS = 3


def view(fleet: Fleet, width: int, height: int, footer: str = "") -> RenderableType:
    """The table of runs, and the details of one if it is alone."""
    rows = fleet.rows()
    warnings = [f"No broker: {fleet.trouble}"] * bool(fleet.trouble) + twin_warnings(rows)[:_MOST_WARNINGS]
    room = max(1, height - _LINES_AROUND_ROWS - len(warnings))
    parts: list[RenderableType] = [Text.assemble(("epochq ", "bold"), f"{fleet.source}  {len(rows)} known")]
    parts += [Text(warning, "bold red") for warning in warnings]
    if rows:
        parts.append(_table(rows[:room], width))
    if len(rows) > room:
        parts.append(Text(f"and {len(rows) - room} more; --web shows them all", "dim"))
    if len(rows) == 1:
        parts.append(_details(fleet.shown()[0]))
    return Group(*parts, Text(footer, "dim"))


def line(row: dict[str, Any]) -> str:
    """A summary, for a log."""
    reason = f" ({row['reason']})" if row["reason"] else ""
    stop = f", stop {row['stop']}" if row["stop"] else ""
    progress = _progress(row) + ("" if row["operating"] else f" episodes, reward {_number(row['reward'])}")
    return f"{row['label']}: {row['state']}{reason}, {progress}{stop}"


def stops(rows: list[dict[str, Any]]) -> str:
    return ", ".join(f"{row['label']} ({row['state']}, stop {row['stop'] or 'not asked'})" for row in rows)


def twin_warnings(rows: list[dict[str, Any]]) -> list[str]:
    shared = {row["name"]: row["twins"] + 1 for row in rows if row["twins"]}
    return [f"Warning: {count} runs share the name {name}." for name, count in shared.items()]


def _number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else (f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}") + unit


def _progress(row: dict[str, Any]) -> str:
    return "operation" if row["operating"] else f"{_number(row['episodes'])}/{_number(row['target'])}"


def _cells(row: dict[str, Any]) -> dict[str, Text]:
    state = f"SILENT {row['quiet_s']} s" if row["state"] == "silent" else row["state"]
    share = row["sweep_share"]
    return {
        "Controller": Text(row["label"], "bold"),
        "State": Text(state, _STYLES.get(row["state"], "dim")),
        "Plant": Text(f"{row['plant'][-20:]}, {row['learner'][:12]}"),
        "Episodes": Text(_progress(row)),
        "Learning": Text("".join(_BARS[round(value * 7)] for value in thinned(row["spark"], 12)), "cyan"),
        "Reward": Text(_number(row["reward"])),
        "Hz": Text(_number(row["rate_hz"])),
        "p99 µs": Text(_number(row["p99_us"])),
        "Missed": Text(_number(row["missed"])),
        "Sweep": Text("-" if share is None else f"{share:.0%}"),
    }


def _table(rows: list[dict[str, Any]], width: int) -> Table:
    cells = [_cells(row) for row in rows]
    headings = [heading for heading in cells[0] if width >= _NARROWEST_FOR.get(heading, 0)]
    table = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim"
    )
    for heading in headings:
        words = heading in ("Controller", "State", "Plant", "Learning")
        table.add_column(heading, justify="left" if words else "right", no_wrap=True, max_width=34)
    for row in cells:
        table.add_row(*(row[heading] for heading in headings))
    return table


def _details(run: WatchedRun) -> Table:
    status, sample, timing = run.status, run.newest(Sample), run.newest(Timing)
    sweep, health, picture = run.newest(Sweep), run.newest(Health), run.newest(Map)
    lines = {"": " ", "reason": status.reason}
    if sample:
        lines |= {"sensors": _pairs(sample.readings), "setpoints": _pairs(sample.setpoints)}
    lines["warning"] = "; ".join(each.unreachable for each in status.setpoints if each.unreachable)
    if timing and status.clock == "real":
        lines["period error, µs"] = _pairs(timing.period_error_us)
        means = {str(phase): spent.get("mean") for phase, spent in timing.phase_us.items()}
        lines["tick, mean µs"] = _pairs(means)
        lines["missed in"] = _pairs(timing.overruns)
    if sweep:
        within = f" of a {_number(sweep.reset_s * 1e3, ' ms')} reset" if status.clock == "real" else ""
        cut = "" if sweep.finished else ", cut short"
        lines["sweep"] = _number(sweep.sweep_s * 1e3, " ms") + within + cut
    if health:
        lines |= {"link": _pairs(health.link), "learner": _pairs(health.learner)}
        lines["telemetry"] = _pairs({"dropped": status.dropped, **health.telemetry})
    table = Table.grid(padding=(0, 2))
    for label, text in lines.items():
        if text:
            table.add_row(Text(label, "dim"), Text(text))
    if picture:
        table.add_row(Text("policy", "dim"), _policy(picture, status.actions))
    return table


def _pairs(values: dict[str, float | None]) -> str:
    return "   ".join(f"{name} {_number(value)}" for name, value in values.items())


def _policy(picture: Map, actions: tuple[str, ...]) -> Text:
    signs = {number: _ARROWS[name] for number, name in enumerate(actions) if name in _ARROWS} | {-1: "·"}
    cells = [signs.get(action, str(action % 10)) for action in picture.actions]
    for at, cell in enumerate((picture.cells or "")[: len(cells)]):
        cells[at] = {"#": "█", "G": "G", "X": "X"}.get(cell, cells[at])
    rows = [" ".join(cells[at : at + picture.columns]) for at in range(0, len(cells), picture.columns)]
    if picture.x:
        rows.append(f"across: {picture.x.name}" + (f", up: {picture.y.name}" if picture.y else ""))
    return Text("\n".join(rows), no_wrap=True)
