"""A measurement, and how it stands against its target."""

import statistics
import time
from dataclasses import dataclass

HEADER = "| Work | Measured | Against | Ratio | Target | Met |\n|---|---|---|---|---|---|"


@dataclass
class Figure:
    work: str
    value: float
    unit: str
    against: str = ""
    baseline: float | None = None  # from the same run; None if that peer is absent
    at_least: float | None = None  # of the ratio, or of the value if there is nothing `against`
    at_most: float | None = None

    def line(self):
        judged, compared, ratio, unit = self.value, "", "", f" {self.unit}"
        if self.against:
            judged, unit = self.value / self.baseline if self.baseline else None, ""
            amount = f"{number(self.baseline)} {self.unit}" if self.baseline else "not installed"
            compared, ratio = f"{self.against}: {amount}", f"{judged:.2f}" if judged else ""
        target = met = ""
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}{unit}", judged is None or judged >= self.at_least
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}{unit}", judged is None or judged <= self.at_most
        verdict = "" if judged is None or not target else "yes" if met else "**no**"
        cells = (self.work, f"{number(self.value)} {self.unit}", compared, ratio, target, verdict)
        return f"| {' | '.join(cells)} |"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median_seconds(action, times, pause=0.0):
    """A pause between runs lets the system come to rest, as it would between people's commands."""
    taken = []
    for _ in range(times):
        time.sleep(pause)
        taken.append(seconds(action))
    return statistics.median(taken)


def medians_in_turns(take, subjects, turns):
    """Each subject's median figure. They take turns, so that the host's drift falls on all."""
    taken = [[take(subject) for subject in subjects] for _ in range(turns)]
    return [statistics.median(figures) for figures in zip(*taken, strict=True)]


def p95(values):
    return statistics.quantiles(values, n=20)[-1]
