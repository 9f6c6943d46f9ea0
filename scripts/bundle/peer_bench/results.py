"""What a run finds."""

from dataclasses import dataclass, field


@dataclass
class Timing:
    """Median microseconds of one call."""

    launch: str
    warm: float
    cold: float


@dataclass
class Side:
    """One implementation of a case. It has timings or a problem, never both."""

    timings: list[Timing] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    problem: str = ""


@dataclass
class CaseResult:
    name: str
    operation: str = ""
    not_compared: str = ""  # a reason that is nobody's failure
    simulated: bool = False
    ours: Side = field(default_factory=Side)
    peers: dict[str, Side] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return any(side.problem for side in [self.ours, *self.peers.values()])

    def ratios(self, peer: Timing) -> tuple[float, float]:
        """How many times faster ours is, warm and cold."""
        ours = self.ours.timings[0]
        return peer.warm / ours.warm, peer.cold / ours.cold


@dataclass
class Results:
    on_gpu: bool
    device_name: str
    torch_version: str
    implementation: str
    selected: int
    cases: list[CaseResult] = field(default_factory=list)

    @property
    def simulated(self) -> bool:
        return self.implementation == "cuda-sim" or any(case.simulated for case in self.cases)
