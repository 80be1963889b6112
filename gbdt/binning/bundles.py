"""Decide which dense columns share a bundle, a thread slice and a block. See `layout.pyx`."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

ROWS_PER_COMBINATION = 200
MOST_COMBINATIONS = 1024
TALL_ROWS = 50_000
BLOCK_CELLS = 2**16  # A block counts its cells in 16 bits.
WIDEST_BLOCK = 31  # The fill is unrolled up to this many bundles.
SMALL_BUNDLE = 300  # Cells.
CELLS_PER_BUNDLE = 100  # Filling a bundle for a small leaf costs about as much as searching these.

Bundle: TypeAlias = list[int]  # Its columns.


def group_columns(n_codes: list[int], n_rows: int, n_threads: int) -> list[list[list[Bundle]]]:
    """Return the blocks, each a list of slices, each a list of bundles."""

    def searched(bundle: Bundle) -> int:
        return sum(n_codes[j] + 1 for j in bundle)

    def size(bundle: Bundle) -> int:
        """No less than the cells of its columns and their combinations."""
        return searched(bundle) + (len(bundle) > 1) * math.prod(n_codes[j] for j in bundle)

    def fitting(block: list[Bundle]) -> list[list[Bundle]]:
        if len(block) == 1 or sum(map(size, block)) <= BLOCK_CELLS:
            return [block]
        return [piece for half in _deal(block, 2, size) for piece in fitting(half)]

    bundles = _combine(n_codes, min(n_rows // ROWS_PER_COMBINATION, MOST_COMBINATIONS))
    n_cells = sum(map(size, bundles))
    # A wide block fetches each row from memory once, but its cells must stay in cache.
    width = WIDEST_BLOCK if n_rows > TALL_ROWS and n_cells < SMALL_BUNDLE * len(bundles) else 16
    n_blocks = math.ceil(len(bundles) / width)
    n_blocks += -n_blocks % n_threads * (n_blocks > n_threads)
    equally_wide = _deal(bundles, n_blocks, lambda bundle: size(bundle) + 2**40)
    blocks = [piece for block in equally_wide for piece in fitting(block)]
    n_slices = math.ceil(n_threads / max(len(blocks), 1))
    cut = [_deal(b, n_slices, lambda bundle: searched(bundle) + CELLS_PER_BUNDLE) for b in blocks]
    # Neighbouring slices are joined for tall leaves, so the wider ones should not all come first.
    return [slices[::2] + slices[1::2] for slices in cut]


def _combine(n_codes: list[int], most_combinations: int) -> list[Bundle]:
    """Columns with few bins share a bundle, so that one add serves them all.

    Every leaf pays to take the combinations apart again, so there must be far fewer than rows.
    """
    waiting = deque(sorted(range(len(n_codes)), key=n_codes.__getitem__))
    bundles = []
    while waiting:
        bundle = [waiting.pop()]
        size = n_codes[bundle[0]]
        while waiting and size * n_codes[waiting[0]] <= most_combinations:
            bundle.append(waiting.popleft())
            size *= n_codes[bundle[-1]]
        bundles.append(bundle)
    return bundles


def _deal(bundles: list[Bundle], n_piles: int, cost: Callable[[Bundle], int]) -> list[list[Bundle]]:
    """Give each bundle, dearest first, to the cheapest pile. No pile is empty."""
    piles: list[list[Bundle]] = [[] for _ in range(min(n_piles, len(bundles)))]
    totals = [(0, index) for index in range(len(piles))]
    for bundle in sorted(bundles, key=cost, reverse=True) if n_piles > 1 else bundles:
        total, index = totals[0]
        piles[index].append(bundle)
        heapq.heapreplace(totals, (total + cost(bundle), index))
    return piles
