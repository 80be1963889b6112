"""Write `Value`s as ONNX operators. A missing number is NaN, and a missing text is empty."""

import re
from typing import Any

import numpy as np

from gbdt.export.levels import SPACES
from gbdt.export.values import DECIMAL, MISSING, Value, character_class, in_order

_OPERATORS = {
    **{"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "floor": "Floor", "exp": "Exp"},
    **{"<": "Less", "<=": "LessOrEqual", "=": "Equal", "and": "And", "or": "Or"},
    **{"min": "Min", "max": "Max", "where": "Where", "missing": "IsNaN"},
}
_UNCHANGED = {"number", "flag", "text", "defined", "same", "trim", "lower", "variant"}
_MOST_IN_PATTERN = 10_000  # Characters of levels. Runtimes limit the size of a pattern.
_OWN = "gbdt/"  # Starts every name that is no input or output.


class Graph:
    """Collects operators. Most methods return the name of the tensor that they made."""

    def __init__(self, onnx: Any) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self._names: dict[Value, str] = {}
        self._chosen: dict[str, tuple[str, str]] = {}  # The mask and rows behind each `only`.

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{_OWN}{operator}_{len(self.nodes)}"
        lists = {key: x for key, x in attributes.items() if isinstance(x, list)}
        others = {
            key: self.onnx.numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x
            for key, x in attributes.items()
            if key not in lists
        }
        self.nodes.append(node := self.onnx.helper.make_node(operator, inputs, [output], **others))
        for key, items in lists.items():  # The helper would take seconds to check each item.
            node.attribute.add(name=key, type=self.onnx.AttributeProto.INTS, ints=items)
        return output

    def needed_nodes(self) -> list[Any]:
        """Runtimes warn of each constant that no output needs."""
        needed, nodes = {port.name for port in self.outputs}, []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def constant(self, value: Any) -> str:
        return self.add("Constant", value=np.asarray(value, object if type(value) is str else None))

    def cast(self, x: str, dtype: Any) -> str:
        return self.add("Cast", x, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: Any, *width: int) -> str:
        self.inputs.append(self._port(name, dtype, width))
        return name

    def output(self, name: str, x: str, dtype: Any, *width: int) -> None:
        self.outputs.append(self._port(name, dtype, width))
        self.add("Identity", x, output=name)

    def column(self, matrix: str, k: int) -> Value:
        return Value("given column", (), (matrix, k))

    def stack(self, values: list[Value]) -> str:
        """Runtimes join rows and transpose far quicker than they join columns."""
        first = self.constant([0])
        rows = [self.add("Unsqueeze", self.write(value), first) for value in values]
        return self.add("Transpose", self.add("Concat", *rows, axis=0))

    def write(self, result: Value) -> str:
        for value in in_order([result], self._names):
            self._names[value] = self._write(value, *map(self._names.__getitem__, value.operands))
        return self._names[result]

    def _port(self, name: str, dtype: Any, width: tuple[int, ...]) -> Any:
        """An input or output that has any number of rows."""
        if not name or name.startswith(_OWN) or name in [port.name for port in self.inputs]:
            raise ValueError(f"The graph cannot take a column named {name!r}. Rename that column.")
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["rows", *width])

    def _write(self, value: Value, x: str = "", *others: str) -> str:
        op, constant = value.op, value.constant
        if op in _OPERATORS:
            return self.add(_OPERATORS[op], x, *others)
        if op in _UNCHANGED or (op == "fill" and value.operands[1].constant == ""):
            return x
        match op:
            case "column":
                return str(constant)
            case "constant":
                return self.constant(constant if isinstance(constant, str) else float(constant))
            case "given column":
                return self.add("Gather", constant[0], self.constant(constant[1]), axis=1)
            case "nothing":
                return self._full(x, MISSING)
            case "count":
                return self.cast(x, float)
            case "given":
                return self.add("Not", self.add("IsNaN", x))
            case "fill":
                return self.add("Where", self.add("IsNaN", x), *others, x)
            case "take":
                return self._take(x, constant)
            case "fail":
                # Gives 0, or reads past the end of a table. The error shows the node's name.
                name = f"{constant} ({len(self.nodes)})"
                return self.add("Gather", self.constant([0.0]), self.cast(x, np.int64), name=name)
        return self._read_text(op, constant, x, *others)

    def _read_text(self, op: str, constant: Any, x: str, needed: str = "") -> str:
        match op:
            case "look_up":
                return self._look_up(x, constant)
            case "decimal":
                is_plain = self.add("RegexFullMatch", x, pattern=DECIMAL)
                return self.cast(self.add("Where", is_plain, x, self.constant("NaN")), float)
            case "only":
                rows = self.add("Squeeze", self.add("NonZero", needed), self.constant([0]))
                self._chosen[chosen := self.add("Gather", x, rows)] = needed, rows
                return chosen
            case "has_any":
                pattern = f"(?s).*[{character_class(constant)}].*" if constant else r"\b\B"
                return self._spread(x, self.add("RegexFullMatch", x, pattern=pattern), False)
        return self._spread(x, self._look_up_loosely(x, *constant), MISSING)

    def _full(self, like: str, value: Any) -> str:
        return self.add("ConstantOfShape", self.add("Shape", like), value=np.array([value]))

    def _spread(self, x: str, found: str, default: Any) -> str:
        if x not in self._chosen:
            return found
        needed, rows = self._chosen[x]
        return self.add("ScatterElements", self._full(needed, default), rows, found)

    def _take(self, x: str, items: list[float]) -> str:
        """Anything but a position gives a missing value."""
        table, last = np.array([*items, MISSING]), self.constant(float(len(items)))
        narrow = table.astype(np.float16) if np.abs(table[:-1]).max() <= 2048 else table
        narrow = narrow if np.array_equal(narrow, table, equal_nan=True) else table
        is_given = self.add("GreaterOrEqual", x, self.constant(0.0))
        row = self.add("Where", self.add("And", is_given, self.add("Less", x, last)), x, last)
        return self.add("Gather", self.cast(self.constant(narrow), float), self.cast(row, np.int64))

    def _look_up(self, x: str, table: dict[Any, float]) -> str:
        keys = np.array(list(table), object if isinstance(next(iter(table)), str) else float)
        codes, default = np.array(list(table.values()), float), np.array([MISSING])
        tensors = {"keys_tensor": keys, "values_tensor": codes, "default_tensor": default}
        return self.add("LabelEncoder", x, domain="ai.onnx.ml", **tensors)  # type: ignore[arg-type]

    def _look_up_loosely(self, x: str, table: dict[str, float], variants: Any) -> str:
        """Number the distinct codes from 1. A pattern finds the texts whose number has each bit."""
        codes, numbers = np.unique(list(table.values()), return_inverse=True)
        patterns = np.array(_patterns(list(table), variants), object)
        batches = np.cumsum(list(map(len, table))) // _MOST_IN_PATTERN
        space, total = f"[{character_class(SPACES)}]*", self.constant(-1.0)
        for bit in 2 ** np.arange(len(codes).bit_length()):
            has_bit = (numbers + 1) & bit > 0
            for batch in np.unique(batches[has_bit]):
                pattern = f"{space}(?:{'|'.join(patterns[has_bit & (batches == batch)])}){space}"
                matches = self.cast(self.add("RegexFullMatch", x, pattern=pattern), float)
                total = self.add("Add", total, self.add("Mul", matches, self.constant(float(bit))))
        return self._take(total, codes.tolist())


def _patterns(texts: list[str], variants: dict[str, str] | None) -> list[str]:
    """For each text, the pattern of all that become it by the variants and ASCII's lower case."""
    sources: dict[str, list[str]] = {}
    if variants is not None:
        for source, to in [*((chr(c), chr(c + 32)) for c in range(65, 91)), *variants.items()]:
            sources.setdefault(to, []).append(source)

    def spell(part: str) -> str:
        own = "".join(map(spell, part)) if part[1:] else re.escape(part).replace("\0", r"\x00")
        return f"(?:{'|'.join([own, *sources[part]])})" if part in sources else own

    parts = re.compile("|".join([*(to for to in sources if to[1:]), "(?s:.)"]))
    return ["".join(map(spell, parts.findall(text))) for text in texts]
