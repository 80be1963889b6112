"""How each dialect of SQL spells names, constants and the operations of `gbdt.export.values`."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from hashlib import md5
from typing import Any

from gbdt.export.values import DECIMAL, character_class
from gbdt.runtime.extras import require

# In DuckDB's dialect, from which SQLGlot translates. Those that read a column come first.
_TEMPLATES = {
    "keep": "{0}",
    "number": "nullif(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",
    "flag": "nullif(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",
    "text": "CAST({0} AS VARCHAR)",
    "iso_text": "CAST({0} AS VARCHAR)",  # Of a time too, whatever the session's settings.
    "is_text": "(typeof({0}) IN ('VARCHAR', 'UUID', 'JSON') OR typeof({0}) LIKE 'ENUM%')",
    "is_boolean": "typeof({0}) = 'BOOLEAN'",
    "is_number": "typeof({0}) SIMILAR TO '[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL[(0-9,)]*'",
    "is_datetime": "typeof({0}) SIMILAR TO 'DATE|TIMESTAMP[A-Z_ ]*'",
    "is_duration": "typeof({0}) IN ('INTERVAL', 'TIME', 'TIME_NS', 'TIME WITH TIME ZONE')",
    "native": "CASE WHEN {is_text} THEN NULL ELSE {flag} END",
    "datetime": "epoch({0})",
    "duration": "epoch({0})",
    "native_duration": "CASE WHEN {is_text} THEN NULL ELSE epoch(CAST({text} AS INTERVAL)) END",
    **{sign: f"({{0}} {sign} {{1}})" for sign in ("+", "-", "*", "/", "<", "<=", "=")},
    **dict.fromkeys(["same", "named"], "{0}"),
    "count": "CAST({0} AS INTEGER)",
    "and": "({0} AND {1})",
    "or": "({0} OR {1})",
    "where": "CASE WHEN {0} THEN {1} ELSE {2} END",
    "unless": "CASE WHEN {0} THEN NULL ELSE {1} END",
    "missing": "({0} IS NULL)",
    "given": "({0} IS NOT NULL)",
    "nothing": "CAST(NULL AS DOUBLE)",
    "fill": "coalesce({0}, {1})",
    "defined": "nullif({0}, CAST('NaN' AS DOUBLE))",
    "double": "CAST({0} AS DOUBLE)",
    "floor": "floor({0})",
    "exp": "exp({0})",
    "min": "least({0}, {1})",
    "max": "greatest({0}, {1})",
    "join": "({0} || {1})",
    "character": "chr({0})",
    **dict.fromkeys(["replace", "variant"], "replace({0}, {1}, {2})"),
    "trim": "trim({0}, {1})",
    "lower": "lower(replace({0}, 'İ', 'i\u0307'))",  # Must only join what folding joins.
    "find": "instr({0}, {1})",
    "substring": "substr({0}, CAST({1} AS INTEGER), CAST({2} AS INTEGER))",
    "shape": "translate({0}, '123456789', '000000000')",
    "digits": "CAST({0} AS DOUBLE)",
    "decimal": f"CASE WHEN regexp_matches({{0}}, '{DECIMAL}') THEN CAST({{0}} AS DOUBLE) END",
    "has_any": "(regexp_replace({0}, '[' || {1} || ']', '') <> {0})",
    "among": "{0} IN ({1})",
    "fence": "",  # Keeps a step from being merged into the next, which would repeat its work.
}
_SQLITE_SCALE = "power(10, length({0}) - instr({0}, '.'))"
_OWN = {
    "duckdb": {
        "among": "{0} IN [{1}]",  # It would plan a join for each list in parentheses.
        "row": "row_number() OVER ()",
        "take": "{1}[CAST({0} AS INTEGER) + 1]",
        "array": "CAST('[{0}]' AS DOUBLE[])",
        "item": "{0}[{1} + 1]",
    },
    "postgres": {
        "flag": "CASE CAST(pg_typeof({0}) AS TEXT) "
        "WHEN 'boolean' THEN CAST(CAST({text} AS BOOLEAN) AS INTEGER) "
        "WHEN 'real' THEN nullif(CAST({text} AS REAL), 'NaN') "
        "ELSE nullif(CAST({text} AS DOUBLE), 'NaN') END",
        "iso_text": "(to_json({0}) #>> ARRAY[]::TEXT[])",
        "type": "pg_typeof(coalesce({0}, NULL))",  # Of a domain, its base type.
        "is_text": "(json_typeof(to_json({0})) = 'string' AND {type} NOT IN ('real', 'float8', "
        "'numeric', 'date', 'timestamp', 'timestamptz', 'interval', 'time', 'timetz', 'bytea'))",
        "is_boolean": "{type} = CAST('boolean' AS REGTYPE)",
        "is_number": "{type} IN ('int2', 'int4', 'int8', 'real', 'float8', 'numeric')",
        "is_datetime": "{type} IN ('date', 'timestamp', 'timestamptz')",
        "is_duration": "{type} IN ('interval', 'time', 'timetz')",
        "datetime": "CAST(extract(epoch FROM {0}) AS DOUBLE)",
        "duration": "{datetime}",
        "native_duration": "CASE WHEN {is_text} THEN NULL "
        "ELSE CAST(extract(epoch FROM CAST({text} AS INTERVAL)) AS DOUBLE) END",
        "exp": "CASE WHEN {0} > 709.782712893384 THEN 'Infinity' "
        "WHEN {0} < -700 THEN 0 ELSE exp({0}) END",  # It raises errors for both.
        "/": "(CAST({0} AS DOUBLE) / {1})",
        "lower": 'lower({0} COLLATE "C")',
        "trim": "btrim({0}, {1})",
        "find": "strpos({0}, {1})",
        "decimal": f"CASE WHEN {{0}} ~ '{DECIMAL}' THEN CAST({{0}} AS DOUBLE) END",
        "take": "({1})[CAST({0} AS INTEGER) + 1]",
        "array": "CAST('{{{0}}}' AS DOUBLE[])",
        "item": "{0}[{1} + 1]",
        "fence": " OFFSET 0",
    },
    "sqlite": {
        **dict.fromkeys(["number", "flag"], "CAST({0} AS DOUBLE)"),
        **dict.fromkeys(["text", "iso_text"], "({0} || '')"),  # A cast would keep its collation.
        "is_text": "(typeof({0}) = 'text')",
        "is_number": "typeof({0}) IN ('integer', 'real')",
        **dict.fromkeys(["is_boolean", "is_datetime", "is_duration"], ""),  # It has no such types.
        "native": "CASE WHEN {is_number} THEN {number} END",
        "native_duration": "{native}",
        "defined": "{0}",
        "min": "min({0}, {1})",
        "max": "max({0}, {1})",
        "character": "char({0})",
        "lower": "lower({0})",
        "shape": "replace(" * 9 + "{0}" + "".join(f", '{k}', '0')" for k in range(1, 10)),
        # Its own conversion can be off by a bit, and a quotient of whole numbers is not.
        "decimal": "CASE WHEN CAST({0} AS NUMERIC) <> {0} THEN NULL "
        "WHEN {0} GLOB '*.*[0-9]' AND {0} NOT GLOB '*[eE]*' AND length({0}) < 17 "
        f"THEN replace({{0}}, '.', '') / {_SQLITE_SCALE} ELSE CAST({{0}} AS DOUBLE) END",
        "has_any": "({0} GLOB '*[' || {1} || ']*')",
        "array": "'[{0}]'",
        "item": "json_extract({0}, '$[{1}]')",
        "fence": " LIMIT -1 OFFSET 0",
    },
}
_LONGEST_CASE = 24  # Beyond, a search is quicker than trying each in turn.
_CONTROL = re.compile("([\0-\x1f\x7f-\xa0\u2028\u2029])")  # Editors and drivers change these.


@dataclass(frozen=True)
class Dialect:
    name: str

    def write(self, op: str, *operands: object) -> str:
        return self.template(op).format(*operands)

    @cache  # noqa: B019 (There are few dialects.)
    def template(self, op: str) -> str:
        """Empty if the dialect has no such operation."""
        template = _OWN.get(self.name, {}).get(op, _TEMPLATES.get(op, ""))
        if self.name == "postgres":
            template = template.replace("AS DOUBLE", "AS FLOAT8")
        template = re.sub(r"\{([a-z_]+)\}", lambda inner: self.template(inner[1]), template)
        if self.name in _OWN or not template:
            return template
        sqlglot = require("sqlglot", f"dialect={self.name!r}")
        written = sqlglot.transpile(template.format("x_0_", "x_1_", "x_2_"), "duckdb", self.name)[0]
        return re.sub(r"x_(\d)_", r"{\1}", written.replace("{", "{{").replace("}", "}}"))

    def identifier(self, name: str) -> str:
        if not name or re.search("[\0\ud800-\udfff]", name):
            raise ValueError(f"SQL has no way to write the name {name!r}. Rename it.")
        if self.name in _OWN:
            return '"' + name.replace('"', '""') + '"'
        return str(require("sqlglot", "to_sql").exp.to_identifier(name, True).sql(self.name))

    def key(self, name: str) -> bytes:
        """What the engine tells names apart by."""
        return name.encode()[:63] if self.name == "postgres" else name.encode().lower()

    def literal(self, value: Any) -> str:
        if isinstance(value, str):
            texts = [
                self.write("character", ord(part)) if _CONTROL.match(part) else self._text(part)
                for part in filter(None, _CONTROL.split(value))
            ]
            return self.chain("join", texts) if texts else "''"
        if not math.isfinite(value):
            infinity = "9e999" if self.name == "sqlite" else self.write("double", "'Infinity'")
            return "NULL" if value != value else infinity if value > 0 else f"(-{infinity})"
        digits = repr(float(value))
        if self.name == "sqlite" and Decimal(digits) != value:  # It may misread the shortest form.
            digits = f"{value:#.18g}"
        if self.name == "sqlite" and value and not 1e-40 < abs(value) < 1e18:
            fraction, exponent = math.frexp(value)
            return f"({int(fraction * 2**53)} / {2.0**52} * power(2, {exponent - 1}))"
        # Without an exponent, most engines would take it for a decimal.
        is_plain = "e" in digits or self.name in ("postgres", "sqlite")
        return digits if is_plain else digits.removesuffix(".0") + "e0"

    def chain(self, op: str, parts: Sequence[str]) -> str:
        """Add or join in groups, since parsers limit the depth of an expression."""
        sign = {"+": " + ", "join": " || "}[op]
        size = 2 if op == "join" and self.name not in _OWN else 50  # Some have only a function.
        while len(parts) > 1:
            groups = [parts[k : k + size] for k in range(0, len(parts), size)]
            parts = [self.write(op, sign.join(x[:-1]), x[-1]) if x[1:] else x[0] for x in groups]
        return parts[0]

    def numbers(self, items: Sequence[float]) -> str:
        """An array in a string, which parses far quicker than its items would."""
        return self.write("array", ",".join(repr(x).removesuffix(".0") for x in items))

    def hashed(self, texts: str, table: dict[str, int]) -> str:
        """In DuckDB, the codes of a list of texts. It knows each by 60 bits of its MD5 digest."""
        buckets: list[list[int]] = [[] for _ in table]
        for text, code in table.items():
            key = int(md5(text.encode(), usedforsecurity=False).hexdigest()[:15], 16)
            buckets[key % len(table)] += [key, int(code)]
        bucket = f"CAST('{buckets}' AS BIGINT[][])[key % {len(table)} + 1]".replace(", ", ",")
        keys = f"list_transform({texts}, lambda x: CAST('0x' || left(md5(x), 15) AS BIGINT))"
        found = f"list_transform({keys}, lambda key: struct_pack(key := key, pairs := {bucket}))"
        return f"list_transform({found}, lambda x: x.pairs[list_position(x.pairs, x.key) + 1])"

    def look_up(self, x: str, table: dict[Any, Any]) -> str:
        if not isinstance(next(iter(table)), str):
            return self._search(x, sorted(table.items()))
        unfit = "[\0\ud800-\udfff]" if self.name == "postgres" else "[\ud800-\udfff]"
        table = {key: code for key, code in table.items() if not re.search(unfit, key)}
        if not table:
            return self.write("nothing")
        if len(table) > _LONGEST_CASE and self.name == "postgres":
            return self.write("double", f"CAST({self._text(json.dumps(table))} AS JSONB) ->> {x}")
        if len(table) > 4 * _LONGEST_CASE and self.name == "duckdb":
            return self.write("double", self.hashed(f"[{x}]", table) + "[1]")
        if self.name == "duckdb":  # Its CASE would compute x again for each text.
            texts = ", ".join(map(self.literal, table))
            return f"{self.numbers(list(table.values()))}[list_position([{texts}], {x})]"
        return self._case(x, list(table.items()))

    def take(self, x: str, items: list[Any]) -> str:
        if self.template("take") and not isinstance(items[0], str):
            return self.write("take", x, self.numbers(items))
        return self._search(x, list(enumerate(items)))

    def has_any(self, x: str, characters: set[str]) -> str:
        return self.write("has_any", x, self.literal(character_class(characters)))

    def is_other(self, x: str, kinds: Iterable[str]) -> str:
        """Whether a column has a value, and its type is of none of these kinds."""
        tests = filter(None, (self.write(f"is_{kind}", x) for kind in sorted(kinds)))
        return f"({x} IS NOT NULL AND NOT ({' OR '.join(tests)}))"

    def _search(self, x: str, pairs: list[tuple[Any, Any]]) -> str:
        if len(pairs) <= _LONGEST_CASE:
            return self._case(x, pairs)
        half = len(pairs) // 2
        low, high = self._search(x, pairs[:half]), self._search(x, pairs[half:])
        return self.write("where", f"{x} < {self.literal(pairs[half][0])}", low, high)

    def _case(self, x: str, pairs: list[tuple[Any, Any]]) -> str:
        whens = (f"WHEN {self.literal(key)} THEN {self.literal(value)}" for key, value in pairs)
        return f"CASE {x} {' '.join(whens)} END"

    def _text(self, text: str) -> str:
        if self.name not in _OWN:
            return str(require("sqlglot", "to_sql").exp.Literal.string(text).sql(self.name))
        quoted = "'" + text.replace("'", "''") + "'"
        # In PostgreSQL, a setting decides what a backslash means in a plain literal.
        is_unclear = self.name == "postgres" and "\\" in text
        return "E" + quoted.replace("\\", "\\\\") if is_unclear else quoted


DUCKDB = Dialect("duckdb")
