"""Results as text. Speed is a peer's time over ours; loss is ours over a peer's."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable
from importlib import metadata
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from results import Record, Records, Result, fastest


def describe_machine(modules: Iterable[str], threads: int) -> dict[str, Any]:
    from gbdt import __version__
    from gbdt.runtime.dispatch import CPU_LEVEL

    distributions = metadata.packages_distributions()
    used = {"numpy", *modules} & distributions.keys() - {"gbdt"}
    names = sorted(distributions[module][0] for module in used)
    return {
        "cpu": _cpu_name(),
        "cpus": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "threads": threads,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "gbdt": __version__,
        "commit": _commit(),
        "level": CPU_LEVEL,
        "versions": {name: metadata.version(name) for name in names},
    }


def _commit() -> str:
    """Of this checkout, which is taken to be what is installed."""
    command = "git rev-parse --short HEAD"
    found = subprocess.run(command, shell=True, cwd=Path(__file__).parent, capture_output=True)
    return found.stdout.decode().strip() or "unknown"


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor()


def print_case(name: str, record: Record) -> None:
    print(f"\n{name}: {' x '.join(f'{size:,}' for size in record.shape)}")
    print(f"  {'':30}{'seconds':>10}{'spread':>8}{'speed':>8}{'test loss':>12}")
    peer = fastest(record.peers)
    for result in record.results:
        spread = (max(result.repeats) - min(result.repeats)) / result.seconds
        speed = f"{peer.seconds / result.seconds:.2f}x" if peer else ""
        loss = "" if result.loss is None else f"{result.loss:.6g}"
        line = f"  {result.contender:30}{result.seconds:10.4f}{spread:8.0%}{speed:>8}{loss:>12}"
        print(line, *(f"{title} {value:.4g}" for title, value in result.figures.items()), sep="  ")
    for contender, reason in record.failures.items():
        print(f"  FAILED, {contender}: {reason}")
    sys.stdout.flush()


def print_summary(records: Records) -> None:
    """For each suite, and each group within one: each of ours beside each peer, and the fastest."""
    groups: dict[str, dict[str, dict[str, tuple[Result, Result]]]] = {}
    for name, record in records.items():
        peers = {each.contender: each for each in record.peers}
        if len(peers) > 1:
            peers = {"fastest peer": fastest(record.peers), **peers}
        for group in dict.fromkeys([name.partition("/")[0], name.rpartition("/")[0]]):
            for ours, peer in product((each for each in record.results if each.ours), peers):
                pairs = groups.setdefault(group, {}).setdefault(f"{ours.contender} / {peer}", {})
                pairs[name] = ours, peers[peer]
    for group, comparisons in groups.items():
        print(f"\n{group}: geometric means, and the worst case")
        for title, pairs in comparisons.items():
            speed = {name: b.seconds / a.seconds for name, (a, b) in pairs.items()}
            loss = {name: a.loss / b.loss for name, (a, b) in pairs.items() if a.loss and b.loss}
            print(f"  {title:46}{_mean('speed', speed, min)}{_mean('loss', loss, max)}")


def _mean(title: str, ratios: dict[str, float], worst: Callable[..., str]) -> str:
    if not ratios:
        return ""
    name = worst(ratios, key=ratios.__getitem__)
    return f"  {title} {geometric_mean(ratios.values()):.3f} ({ratios[name]:.3f} {name})"
