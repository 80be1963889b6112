from collections.abc import Callable, Sequence

from gbdt.runtime.arrays import Doubles
from gbdt.table.levels import Level
from gbdt.table.zones import Zone

class Notes:
    zones: set[Zone | None]
    short_years: set[int]
    units: set[str]

class Plan:
    def __init__(self, value: float = ...) -> None: ...

class NumberPlan(Plan):
    def __init__(self, template: str, units: set[str]) -> None: ...

class TimePlan(Plan):
    def __init__(
        self,
        fields: Sequence[tuple[str, int, int, int, int, int]],
        zones: tuple[Zone | None, ...] = (),
        place: str | None = None,
    ) -> None: ...

class Parser:
    def __init__(self, plan_of: Callable[[str], Plan | None], most_letters: int) -> None: ...
    def __call__(self, text: str, notes: Notes | None = None) -> float: ...

def parse_levels(
    parse: Callable[[str], float],
    levels: Sequence[Level],
    is_marker: Callable[[str], bool],
    most_failures: float,
    notes: Notes,
) -> tuple[Doubles, set[str]]: ...
