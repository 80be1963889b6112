"""A `Model` as one SQL query: a chain of steps, each of which selects from the one before."""

import re
from collections import Counter
from collections.abc import Sequence

from gbdt.export import duckdb_trees, sql_trees
from gbdt.export.compiler import Columns, labels, results
from gbdt.export.dialects import Dialect
from gbdt.export.inputs import RUN_DIALECTS
from gbdt.export.values import Value, apply, in_order
from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.extras import require

_DEEPEST = 8  # Operations in one expression. SQLite's parser takes little nesting.
_WIDEST = {"postgres": 1664, "sqlite": 2000}  # Columns in one step.
_MOST_COMPILED_NODES = 2000
_COLUMNS = ("row", "sums", "named")
_TABLES = ("look_up", "look_up_loosely", "take")


def to_sql(
    model: Ensemble,
    table: str | Sequence[str],
    dialect_name: str,
    keep: Sequence[str],
    offset: str | Sequence[str],
) -> str:
    dialect, parts = _dialect(dialect_name), table.split(".") if isinstance(table, str) else table
    if isinstance(keep, str) or not all(isinstance(x, str) for x in (*keep, *parts)) or not parts:
        raise TypeError("table must be a name, and keep a list of columns' names, such as ['id'].")
    columns = Columns(model, dialect.name)
    suits_masks = dialect.name == "duckdb" and not sql_trees.is_small(model)
    sums = (duckdb_trees if suits_masks else sql_trees).sum_trees(model, columns, dialect)
    offsets = _offsets(model, offset)
    raw = [total + start for total, start in zip(sums, model.baseline.tolist(), strict=True)]
    raw = [x + offsets[k % len(offsets)] for k, x in enumerate(raw)] if offsets else raw
    columns.inputs.doubts += [x.is_missing for x in offsets]
    outputs = _outputs(model, [x.called("raw") for x in raw], dialect)
    if (doubt := columns.inputs.doubt()) is not None:
        outputs = {name: apply("unless", doubt, x) for name, x in outputs.items()}
    _check_distinct([*keep, *outputs], dialect, "Leave one out of keep, or rename it in a view.")
    kept = {name: apply("keep", Value("column", (), name)).called(name) for name in keep}
    outputs = kept | outputs
    read = {x.constant for x in in_order(outputs.values()) if x.op == "column"}
    keys = set(map(dialect.key, read))
    names = [x for x in read.union(model.schema.names or ()) if dialect.key(x) in keys]
    _check_distinct(sorted(names), dialect, "Rename one, and fit again.")
    is_large = dialect.name == "postgres" and len(model.trees.nodes) > _MOST_COMPILED_NODES
    return _Query(dialect, list(parts), outputs).text(hides_rows=is_large)


def _hide_rows(source: str) -> str:
    """PostgreSQL compiles a query that it expects to be costly, which takes minutes and gigabytes.

    A limit of NULL keeps every row, but the planner expects a limit that it cannot see to keep a
    tenth. So nine of them bring any table's cost down to that of a few rows.
    """
    return "(SELECT * FROM " * 9 + source + " LIMIT (SELECT CAST(NULL AS BIGINT))) AS t" * 9


def _dialect(name: str) -> Dialect:
    if name == "postgresql":
        raise ValueError("For PostgreSQL, pass dialect='postgres'.")
    if name not in RUN_DIALECTS:
        known = [each.value for each in require("sqlglot", f"dialect={name!r}").Dialects]
        if not name or name not in known:
            raise ValueError(f"dialect must be one of {sorted(filter(None, known))}, not {name!r}.")
    return Dialect(name)


def _offsets(model: Ensemble, offset: str | Sequence[str]) -> list[Value]:
    names = [offset] if isinstance(offset, str) else list(offset)
    if not model.needs_offset:
        if names != ["offset"]:
            raise ValueError("This model was fitted without an offset. Leave out offset=.")
        return []
    if len(names) != model.n_outputs and (len(names) != 1 or model.link == "softmax"):
        raise ValueError(f"offset must name a column for each of the {model.n_outputs} outputs.")
    return [apply("native", Value("column", (), name)).called(name) for name in names]


def _outputs(model: Ensemble, raw: list[Value], dialect: Dialect) -> dict[str, Value]:
    def numbered(name: str, values: list[Value]) -> dict[str, Value]:
        return {f"{name}_{k}" if values[1:] else name: x for k, x in enumerate(values)}

    prediction, probabilities = results(model, raw)
    if model.classes is None:
        return numbered("prediction", prediction) | numbered("raw", raw)
    classes = labels(model.classes).tolist()
    if model.is_multilabel:
        prediction = [apply("count", x > 0) for x in prediction]
    else:
        exact = [str(x).upper() if isinstance(x, int) else dialect.literal(x) for x in classes]
        cases = " ".join(f"WHEN {k} THEN {label}" for k, label in enumerate(exact))
        prediction = [sql_trees.verbatim(lambda x: f"CASE {x} {cases} END", *prediction)]
    names = [f"probability_{label}" for label in model.classes]
    if len(set(map(dialect.key, names))) < len(names) or "\0" in "".join(names):
        names = list(numbered("probability", probabilities))
    shares = dict(zip(names, probabilities, strict=True))
    return numbered("prediction", prediction) | numbered("raw", raw) | shares


def _check_distinct(names: list[str], dialect: Dialect, remedy: str) -> None:
    seen: dict[bytes, str] = {}
    for name in names:
        if (key := dialect.key(name)) in seen:
            raise ValueError(
                f"To {dialect.name}, {seen[key]!r} and {name!r} are one name. {remedy}"
            )
        seen[key] = name


class _Query:
    """A value becomes a column of a step if it is used twice, or is too deep to nest further.

    Only the first step reads the table, so no alias can hide one of the user's columns.
    """

    def __init__(self, dialect: Dialect, table: list[str], outputs: dict[str, Value]) -> None:
        self.dialect, self.table = dialect, ".".join(map(dialect.identifier, table))
        self.outputs, self.prefix = outputs, "stage" if table[-1][:4].lower() == "step" else "step"
        self.texts: dict[Value, str] = {}
        self.needs: dict[Value, set[Value]] = {}  # The columns that each text mentions.
        self.steps: dict[Value, int] = {}
        self.definitions: dict[Value, str] = {}
        self._mentioned: dict[Value, set[Value]] = {}
        self._taken = {b"true", b"false"}  # SQLite would take these words for the columns.
        values = in_order(outputs.values())
        uses, depths = Counter(outputs.values()), dict[Value, int]()
        for value in values:
            for k, operand in enumerate(value.operands):
                uses[operand] += self._count_uses(value, k)
        for value in values:
            depth = max((depths[x] for x in value.operands), default=0)
            depths[value] = depth + (6 if value.op in ("shape", "take") else 1)
            self.texts[value] = self._write(value, [self.texts[x] for x in value.operands])
            self.needs[value] = set().union(*(self.needs[x] for x in value.operands))
            is_read = any(x.op == "column" for x in value.operands)
            is_due = uses[value] > 1 or depths[value] > _DEEPEST or value.op in _COLUMNS
            if is_read or (is_due and value.op not in ("column", "constant")):
                self._define(value)
                depths[value] = 0

    def text(self, hides_rows: bool) -> str:
        final = max(self.steps.values(), default=0) + 1
        last_use = {needed: final for x in self.outputs.values() for needed in self.needs[x]}
        for value, step in self.steps.items():
            for needed in self._mentioned[value]:
                last_use[needed] = max(last_use.get(needed, 0), step)
        joined = next((x for x in self.steps if x.op == "sums"), None)
        steps, source = [], f"{self.table} AS t"
        for step in range(1, final):
            name, fence = f"{self.prefix}_{step}", self.dialect.template("fence")
            mode = "MATERIALIZED " if joined and self.steps[joined] == step + 1 else ""
            if joined and self.steps[joined] == step:
                source = joined.constant(source, *map(self.texts.__getitem__, joined.operands))
            items = self._items(step, last_use)
            steps.append(f"{name} AS {mode}(\n  SELECT {items}\n  FROM {source}{fence}\n)")
            source = _hide_rows(name) if hides_rows and step == 1 else name
        quote = self.dialect.identifier
        items = ",\n  ".join(f"{self.texts[x]} AS {quote(k)}" for k, x in self.outputs.items())
        start = "WITH " + ", ".join(steps) + "\n" if steps else ""
        return f"{start}SELECT {items}\nFROM {source}"

    def _items(self, step: int, last_use: dict[Value, int]) -> str:
        carried = [self.texts[x] for x, k in self.steps.items() if k < step < last_use[x]]
        new = [text for x, text in self.definitions.items() if self.steps[x] == step]
        if (width := len(carried + new)) > (most := _WIDEST.get(self.dialect.name, width)):
            raise ValueError(
                f"The query needs {width:,} columns, and {self.dialect.name} allows {most:,}. "
                "Fit on fewer columns, or use dialect='duckdb'."
            )
        return ",\n    ".join(filter(None, [", ".join(carried), *new]))

    def _define(self, value: Value) -> None:
        alias = self._alias(value)
        self.steps[value] = max((self.steps[x] for x in self.needs[value]), default=0) + 1
        self.definitions[value] = f"{self.texts[value]} AS {alias}"
        self._mentioned[value] = self.needs[value]
        self.texts[value], self.needs[value] = alias, {value}

    def _alias(self, value: Value) -> str:
        """Our own aliases end in a number, so a user's name is safe if it cannot pass for one."""
        label, key = value.label, self.dialect.key(value.label) if value.op == "named" else b""
        is_safe = label.isprintable() and not re.search(rb"_\d+$", key) and 0 < len(key) < 63
        if is_safe and key not in self._taken and self.dialect.name in RUN_DIALECTS:
            self._taken.add(key)
            return self.dialect.identifier(label)
        word = re.sub("[^a-z0-9]+", "_", label.lower()).lstrip("_0123456789")[:30].rstrip("_")
        return f"{word or 'v'}_{len(self.steps) + 1}"

    def _count_uses(self, value: Value, k: int) -> int:
        if value.op in _TABLES:  # A search among numbers compares several times.
            is_text = value.op == "look_up_loosely" or isinstance(next(iter(value.constant)), str)
            return 1 if is_text and value.op != "take" else 2
        if value.op in ("verbatim", "sums"):
            return 2
        template = value.constant if value.op == "sql" else self.dialect.template(value.op)
        # DuckDB would evaluate whatever a lambda mentions once for each item.
        return int(template.count(f"{{{k}}}")) * (2 if "lambda" in template else 1)

    def _write(self, value: Value, operands: list[str]) -> str:
        dialect, constant = self.dialect, value.constant
        match value.op:
            case "column":
                return f"t.{dialect.identifier(constant)}"
            case "constant":
                return dialect.literal(constant)
            case "sql":
                return str(constant.format(*operands))
            case "verbatim":
                return str(constant(*operands))
            case "sums":
                return "totals"
            case "look_up":
                return dialect.look_up(operands[0], constant)
            case "look_up_loosely":
                return dialect.look_up(operands[0], constant[0])
            case "take":
                return dialect.take(operands[0], constant)
            case "is_other":
                return dialect.is_other(operands[0], constant)
            case "has_any":
                return dialect.has_any(operands[0], constant)
        return dialect.write(value.op, *operands)
