"""Decide which dense columns share a slot, a strip and a block. See `layout.pxd` for those."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

ROWS_PER_COMBINATION = 200
MOST_COMBINATIONS = 1024
TALL_ROWS = 50_000
BLOCK_CELLS = 2**16  # A block counts its cells in 16 bits.
WIDEST_BLOCK = 31  # The fill is unrolled up to this many slots.
CELLS_PER_SLOT = 100  # Filling a slot for a small leaf costs about as much as searching these.

Slot: TypeAlias = list[int]  # Its columns.


def group_columns(
    n_codes: list[int], n_sparse_cells: int, n_rows: int, n_threads: int
) -> list[list[list[Slot]]]:
    """Return the blocks, each a list of strips, each a list of slots."""

    def searched(slot: Slot) -> int:
        return sum(n_codes[j] + 1 for j in slot)

    def size(slot: Slot) -> int:
        """No less than the cells of its columns and their combinations."""
        return searched(slot) + (len(slot) > 1) * math.prod(n_codes[j] for j in slot)

    def fitting(block: list[Slot]) -> list[list[Slot]]:
        if len(block) == 1 or sum(map(size, block)) <= BLOCK_CELLS:
            return [block]
        return [part for half in _deal(block, 2, size) for part in fitting(half)]

    slots = _combine(n_codes, min(n_rows // ROWS_PER_COMBINATION, MOST_COMBINATIONS))
    n_cells = sum(map(size, slots))
    # A wide block fetches each row from memory once, but its cells must stay in cache.
    width = WIDEST_BLOCK if n_rows > TALL_ROWS and n_cells < 300 * len(slots) else 16
    # Combinations come after all columns' cells, which may be too far for one block to reach both.
    kinds = [[slot for slot in slots if (len(slot) > 1) == shared] for shared in (False, True)]
    blocks: list[list[Slot]] = []
    for kind in kinds if n_cells + n_sparse_cells > BLOCK_CELLS else [slots]:
        n_blocks = math.ceil(len(kind) / width)
        n_blocks += -n_blocks % n_threads * (n_blocks > n_threads)
        for block in _deal(kind, n_blocks, lambda slot: size(slot) + 2**40):  # Equally wide.
            blocks += fitting(block)
    n_strips = math.ceil(n_threads / max(len(blocks), 1))
    return [_deal(b, n_strips, lambda slot: searched(slot) + CELLS_PER_SLOT) for b in blocks]


def _combine(n_codes: list[int], most_combinations: int) -> list[Slot]:
    """Columns with few bins share a slot, so that one add serves them all.

    Every leaf pays to take the combinations apart again, so there must be far fewer than rows.
    """
    waiting = deque(sorted(range(len(n_codes)), key=n_codes.__getitem__))
    slots = []
    while waiting:
        slot = [waiting.pop()]
        size = n_codes[slot[0]]
        while waiting and size * n_codes[waiting[0]] <= most_combinations:
            slot.append(waiting.popleft())
            size *= n_codes[slot[-1]]
        slots.append(slot)
    return slots


def _deal(slots: list[Slot], n_piles: int, cost: Callable[[Slot], int]) -> list[list[Slot]]:
    """Give each slot, dearest first, to the cheapest pile. No pile is empty."""
    piles: list[list[Slot]] = [[] for _ in range(min(n_piles, len(slots)))]
    totals = [(0, index) for index in range(len(piles))]
    for slot in sorted(slots, key=cost, reverse=True) if n_piles > 1 else slots:
        total, index = totals[0]
        piles[index].append(slot)
        heapq.heapreplace(totals, (total + cost(slot), index))
    return piles
