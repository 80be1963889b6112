"""A comparison over several cases, as cells of Markdown that mark ties and defeats."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from math import log, sqrt
from statistics import fmean, geometric_mean, quantiles, stdev

from results import EVERYONE, Record, Records, Result, fastest, matches

LEAST_SPEED_NOISE = 0.05
LEAST_LOSS_NOISE, MOST_LOSS_NOISE = 0.005, 0.05  # Beyond that, cases truly differ.


def spread(result: Result) -> float:
    """How much longer its slowest turn took than its quickest."""
    return max(result.repeats) / min(result.repeats) - 1


def timing_noise(records: Records) -> float:
    """The spread that three in four of a run's repeated timings stay within."""
    results = [each for record in records.values() for each in record.results]
    spreads = [spread(each) for each in results if len(each.repeats) > 1]
    upper = quantiles(spreads, method="inclusive")[2] if len(spreads) > 1 else 0
    return max(upper, LEAST_SPEED_NOISE)


@dataclass(frozen=True)
class Row:
    """On each of `cases`, `ours` is held against the fastest peer that `peer` matches."""

    title: str
    cases: str  # Patterns, separated by spaces.
    against: str = ""
    peer: str = "*"
    ours: str = "gbdt*"

    def covers(self, case: str) -> bool:
        return any(matches(case, pattern) for pattern in self.cases.split())


@dataclass(frozen=True)
class Comparison:
    row: Row
    run: Records

    @property
    def records(self) -> list[Record]:
        return [record for name, record in self.run.items() if self.row.covers(name)]

    @property
    def pairs(self) -> list[tuple[Result, Result]]:
        found = []
        for record in self.records:
            ours = [each for each in record.named(self.row.ours) if each.ours]
            peer = fastest([each for each in record.named(self.row.peer) if not each.ours])
            found += [(ours[0], peer)] if ours and peer else []
        return found

    @property
    def is_whole(self) -> bool:
        """Without a contender that failed, a mean could flatter either side."""
        patterns = (EVERYONE, self.row.ours, self.row.peer)
        failed = [name for record in self.records for name in record.failures]
        return not any(fnmatchcase(name, pattern) for name in failed for pattern in patterns)

    def of(self, ours: str) -> "Comparison":
        return replace(self, row=replace(self.row, ours=ours))

    def speed(self, *, judged: bool = True) -> str:
        ratios = [peer.seconds / ours.seconds for ours, peer in self.pairs]
        if not ratios:
            return ""
        mean = geometric_mean(ratios)
        own_noise = fmean(spread(each) for pair in self.pairs for each in pair)
        text = judge(times(mean), mean, max(timing_noise(self.run), own_noise))
        return (text if judged else times(mean)) + f" ({times(min(ratios))})" * (len(ratios) > 1)

    def loss(self) -> str:
        ratios = [ours.loss / peer.loss for ours, peer in self.pairs if ours.loss and peer.loss]
        if not ratios:
            return ""
        mean, is_mean = geometric_mean(ratios), len(ratios) > 1
        error = stdev(map(log, ratios)) / sqrt(len(ratios)) if is_mean else 0
        noise = min(max(2 * error, LEAST_LOSS_NOISE), MOST_LOSS_NOISE)
        return judge(f"{mean:.3f}", 1 / mean, noise) + f" ({max(ratios):.3f})" * is_mean

    def figure(self, name: str, form: str, *, of_peer: bool = False) -> str:
        """The mean of one side's further figure."""
        return form.format(fmean(pair[of_peer].figures[name] for pair in self.pairs))

    def cost(self, name: str) -> str:
        """Our figure over the peer's, where less is better."""
        mean = geometric_mean(ours.figures[name] / peer.figures[name] for ours, peer in self.pairs)
        return judge(times(mean), 1 / mean, LEAST_SPEED_NOISE)


def digits(number: float) -> str:
    return (
        f"{number:,.0f}" if number >= 10 else f"{number:.2f}" if number >= 0.1 else f"{number:.2g}"
    )


def times(ratio: float) -> str:
    return f"{digits(ratio)}x"


def judge(text: str, advantage: float, noise: float) -> str:
    if max(advantage, 1 / advantage) <= 1 + noise:
        return f"{text} tie"
    return text if advantage > 1 else f"**{text}**"
