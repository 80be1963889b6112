"""Results as text. Speed is a peer's time over ours; loss and sizes are ours over a peer's."""

import os
import platform
import sys
from collections.abc import Callable, Iterable
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from measure import Result

FASTEST = "fastest peer"
Pairs = list[tuple[Result, Result]]


def describe_machine(modules: Iterable[str], threads: int) -> dict[str, Any]:
    distributions = metadata.packages_distributions()
    used = {"numpy", *modules}
    names = sorted({distributions.get(module, [module])[0] for module in used - {"gbdt"}})
    machine = {
        "cpu": _cpu_name(),
        "cpus": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "threads": threads,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in names},
    }
    if "gbdt" in used:  # A build in place has no metadata.
        from gbdt import __version__
        from gbdt.runtime.dispatch import CPU_LEVEL

        machine |= {"gbdt": __version__, "gbdt level": CPU_LEVEL}
    return machine


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor()


def group(results: Iterable[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def fastest_peer(results: list[Result]) -> Result | None:
    return min((r for r in results if not r.ours), key=lambda r: r.seconds, default=None)


def print_case(results: list[Result]) -> None:
    first, fastest = results[0], fastest_peer(results)
    print(f"\n{first.case}: {first.rows:,} x {first.columns:,}")
    titles = dict.fromkeys(title for result in results for title in _extras(result))
    extras = "".join(f"{title:>12}" for title in titles)
    print(f"  {'':26}{'seconds':>10}{'spread':>8}{'speed':>8}{'test loss':>12}{extras}")
    for result in results:
        spread = (max(result.repeats) - min(result.repeats)) / result.seconds
        speed = f"{fastest.seconds / result.seconds:.2f}x" if fastest else ""
        values = _extras(result)
        extras = "".join(f"{values[t]:12.4g}" if t in values else " " * 12 for t in titles).rstrip()
        print(
            f"  {result.contender:26}{result.seconds:10.4f}{spread:8.0%}{speed:>8}"
            f"{result.loss:12.6g}{extras}",
            flush=True,
        )


def _extras(result: Result) -> dict[str, float]:
    """What only some cases measure."""
    measures = {
        "peak MB": result.peak_mb,
        "model MB": result.model_mb,
        "predict s": result.predict_seconds,
        **result.figures,
    }
    return {title: value for title, value in measures.items() if value is not None}


def print_phases(result: Result) -> None:
    total = sum(result.repeats) / len(result.repeats)  # Phases are means too.
    phases = {**result.phases, "(elsewhere)": total - sum(result.phases.values())}
    print(f"  {result.contender}, by phase")
    for name, seconds in phases.items():
        print(f"    {name:24}{seconds:10.4f}{seconds / total:8.0%}", flush=True)


def pair_up(results: list[Result]) -> dict[tuple[str, str], Pairs]:
    """Match each of our results with each peer's on the same case, and with the fastest."""
    pairs: dict[tuple[str, str], Pairs] = {}
    for case in group(results, lambda r: r.case).values():
        fastest = fastest_peer(case)
        peers = {r.contender: r for r in case if not r.ours}
        if fastest and len(peers) > 1:
            peers = {FASTEST: fastest, **peers}
        for ours in (r for r in case if r.ours):
            for name, peer in peers.items():
                pairs.setdefault((ours.contender, name), []).append((ours, peer))
    return pairs


def print_summary(results: list[Result]) -> None:
    """Summarise each suite, and each kind of table within one."""
    kinds = group(results, lambda r: r.case.rpartition("/")[0])
    for suite, members in (kinds | group(results, lambda r: r.suite)).items():
        if pairs := pair_up(members):
            print(f"\n{suite}: geometric means, and the worst case")
        for (ours, peer), matches in pairs.items():
            print(f"  {ours + ' / ' + peer:46} {_ratios(matches)}")
        if suite == "scaling":
            _print_growth(members)


def _ratios(matches: Pairs) -> str:
    speed = {ours.case: peer.seconds / ours.seconds for ours, peer in matches}
    loss = {ours.case: ours.loss / peer.loss for ours, peer in matches}
    memory = [a.peak_mb / b.peak_mb for a, b in matches if a.peak_mb and b.peak_mb]
    text = f"speed {geometric_mean(speed.values()):5.2f}x  loss {geometric_mean(loss.values()):.4f}"
    if memory:
        text += f"  memory {geometric_mean(memory):.2f}"
    if matches[0][0].model_mb:
        size = geometric_mean(a.model_mb / b.model_mb for a, b in matches)
        predict = geometric_mean(b.predict_seconds / a.predict_seconds for a, b in matches)
        text += f"  size {size:.2f}  predict {predict:.2f}x"
    if len(matches) > 1:
        slowest, worst = min(speed, key=speed.__getitem__), max(loss, key=loss.__getitem__)
        text += f"  ({speed[slowest]:.2f}x {slowest}; {loss[worst]:.3f} {worst})"
    return text


def _print_growth(results: list[Result]) -> None:
    print("\nscaling: growth from one size to the next")
    for name, sizes in group(results, lambda r: r.contender).items():
        for small, large in pairwise(sorted(sizes, key=lambda r: r.rows)):
            text = f"rows {large.rows / small.rows:.0f}x  time {large.seconds / small.seconds:.1f}x"
            if small.peak_mb and large.peak_mb:
                text += f"  memory {large.peak_mb / small.peak_mb:.1f}x"
            print(f"  {name + ', to ' + large.case:42}{text}")
