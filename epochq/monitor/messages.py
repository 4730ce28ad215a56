"""What a monitor accepts. Anyone may write to a broker, so every field has a type and a bound."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from epochq.telemetry import topics


def _printable(text: str) -> str:
    """Without the control characters that would command a terminal, or reverse a line."""
    text = text[:300]
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


Text = Annotated[str, AfterValidator(_printable)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=2**53)]
Action = Annotated[int, Field(ge=-1, le=2**31)]
Named = Annotated[dict[Text, Number | None], Field(max_length=topics.MAX_COUNTERS)]
Points = Annotated[list[Number | None], Field(max_length=topics.MAX_CURVE_POINTS)]
Side = Annotated[int, Field(ge=1, le=topics.MAX_MAP_SIDE)]
_CELLS = topics.MAX_MAP_SIDE**2


class Message(BaseModel):
    run: Text
    time: Number = 0


class Sensor(BaseModel):
    name: Text
    unit: Text = ""
    limits: tuple[Number | None, Number | None] | None = None


class Status(Message):
    version: Literal[1]
    state: Literal["opening", "resetting", "running", "silent", "finished", "stopped", "fault", "offline"]
    reason: Text = ""
    host: Text = ""
    plant: Text = ""
    learner: Text = ""
    clock: Literal["real", "virtual"] = "real"
    rate_hz: Number = 0
    started: Number = 0
    episodes: Count = 0
    target: Annotated[int, Field(ge=0, le=10**30)] = 0
    steps: Count = 0
    dropped: Count = 0
    sensors: list[Sensor] = Field([], max_length=topics.MAX_SENSORS)
    actions: list[Text] = Field([], max_length=topics.MAX_ACTION_NAMES)


class Episode(Message):
    episode: Count
    steps: Count
    reward: Number | None
    outcome: Literal["terminated", "truncated", "fault"]


class Sweep(Message):
    episode: Count
    sweep_s: Annotated[Number, Field(ge=0, le=1e9)]
    reset_s: Annotated[Number, Field(ge=0, le=1e9)]
    finished: bool


class Sample(Message):
    episode: Count
    step: Count
    action: Action
    readings: Named


class Timing(Message):
    ticks: Count
    wall_s: Number = 0
    rate_hz: Number
    missed: Count = 0
    unlearned: Count = 0
    sweeps_cut: Count = 0
    lateness_us: Number = 0
    period_error_us: Named = {}
    phase_us: dict[Literal["observe", "learn", "apply", "record"], Named] = {}
    overruns: Named = {}


class Health(Message):
    link: Named = {}
    learner: Named = {}
    telemetry: Named = {}


class Curve(Message):
    episodes: Count
    per_point: Annotated[Count, Field(ge=1)]
    steps: Points
    reward: Points

    @model_validator(mode="after")
    def _in_step(self) -> Self:
        if len(self.steps) != len(self.reward):
            raise ValueError("steps and reward differ in length")
        return self


class Axis(BaseModel):
    name: Text
    unit: Text = ""
    edges: list[Number | None] = Field(max_length=topics.MAX_MAP_SIDE)


class Map(Message):
    episode: Count
    rows: Side
    columns: Side
    values: list[Number | None] = Field(max_length=_CELLS)
    actions: list[Action] = Field(max_length=_CELLS)
    cells: str = Field("", max_length=_CELLS)
    stride: Count = 1
    x: Axis | None = None
    y: Axis | None = None
    held: Named = {}

    @model_validator(mode="after")
    def _filled(self) -> Self:
        if not len(self.values) == len(self.actions) == self.rows * self.columns:
            raise ValueError("the cells do not fill the map")
        return self


MODELS: dict[str, type[Message]] = {
    model.__name__.lower(): model for model in (Status, Timing, Health, Curve, Map, Episode, Sweep, Sample)
}
