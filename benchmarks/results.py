"""One line for each figure, beside its baseline and its target."""

from dataclasses import dataclass, field
from statistics import median, quantiles


@dataclass
class Results:
    missed: list[str] = field(default_factory=list)

    def ratio(self, name, value, baseline, unit, *, at_most=None, at_least=None):
        figures = f"{value:,.2f} against {baseline:,.2f} {unit}: {value / baseline:.2f}x"
        self._line(name, figures, value / baseline, at_most, at_least, "x")

    def amount(self, name, value, unit, *, at_most=None):
        self._line(name, f"{value:,.0f} {unit}", value, at_most, None, f" {unit}")

    def _line(self, name, figures, judged, at_most, at_least, unit):
        verdict = ""
        if target := at_most or at_least:
            met = judged <= at_most if at_most else judged >= at_least
            verdict = f"{'ok' if met else 'MISSED'}, at {'most' if at_most else 'least'} {target:g}{unit}"
            self.missed += [] if met else [name]
        print(f"{name:<58} {figures:<48} {verdict}".rstrip(), flush=True)


def median_ms(seconds):
    return 1000 * median(seconds)


def p95_ms(seconds):
    return 1000 * quantiles(seconds, n=20)[-1]
