"""The fields of a column of numbers with a few words among them, such as "<1", "5+" and "other".

No engine takes the text apart. The model's own reader says what each known word gives, and what a
bare number does. `Inputs` has already put in doubt any other text with a digit.
"""

from gbdt.export.inputs import Inputs
from gbdt.export.spelled import SIGNS
from gbdt.export.values import MISSING, Value, apply, where
from gbdt.schema.derived import Derived
from gbdt.schema.derived.fields import SHAPE, Fields
from gbdt.schema.spelling import is_marker

_LEAST_PLAIN = 1e-4  # Python spells smaller numbers with an exponent, which may pass for a unit.


def read_among_words(inputs: Inputs, derived: Derived) -> Value:
    """The column of a "number" or a "piece" whose source has amounts."""
    [position] = derived.sources
    words = inputs.words(position)
    if inputs.schema.column(position).reading.units or _has_forgotten(derived, words):
        remedy = "Move the words and units to a column of their own, and fit again."
        raise inputs.refuse(position, "has amounts among words", remedy)
    number, text = inputs.encoded(position), inputs.text(position)
    is_tiny = (number < _LEAST_PLAIN) & (number > -_LEAST_PLAIN) & ((number < 0) | (number > 0))
    has_unit = apply("has_any", text, constant={*SIGNS, "e", "E"})
    inputs.doubts.append(is_tiny | (number.is_given & has_unit))

    of_one, *of_words = derived.reader(["1", *words], [1.0] + [MISSING] * len(words))[0].tolist()
    by_word = text.look_up({word: x for word, x in zip(words, of_words, strict=True) if x == x})
    if derived.kind == "number":
        return where(number.is_missing, by_word, apply("defined", number * of_one))
    if derived.constants["part"] in (0, SHAPE):  # Text without a digit is its own first piece.
        levels = {x: k for k, x in enumerate(derived.constants["levels"]) if not is_marker(x)}
        by_word = inputs.match(text, by_word, levels, has_gaps=True)
    return where(number.is_missing, by_word, of_one)


def _has_forgotten(derived: Derived, words: list[str]) -> bool:
    """Whether the fit saw numbers in a form that no known word has. Those rows would all fail."""
    known = [Fields(word, derived.constants["point"]) for word in ["1", *words]]
    if derived.kind == "number":
        units = {each.unit(k) for each in known for k in range(each.n_numbers)}
        return not units.issuperset(derived.constants["units"] or ())
    part = derived.constants["part"]
    others = set(derived.constants["levels"]) - {each.piece(part) for each in known}
    if part == SHAPE:
        return any("#" in shape for shape in others)
    return part > 0 and bool(others)
