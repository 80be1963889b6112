"""What the fuzz tests share. GBDT_FUZZ_SEEDS sets how many seeds each of them tries."""

import os

import pytest

each_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("GBDT_FUZZ_SEEDS", 1))))

ODD_CHARACTERS = [
    *"\0\t\n\r\x1c\x7f\x85\xa0\xad\u2028\u200b\u202e\ufeff\uffff\U0010ffff",  # Unseen.
    *"\ud800\udfff\u0301\u0323\u0345\uff9e",  # Surrogates and marks, which cannot stand alone.
    *"\u0663\u096b\uff15\U0001d7d8\xb2\xbd\u2460\u216b",  # Digits, and what resembles them.
    *"\u0130\u017f\u212a\xdf\ufb03\ufdfa\u3392",  # Folding changes their length or script.
    *"猫ก한😀年€\u2212",
    *"0019 .,:;-+/%$()'_eETZ",
]


def garble(text, rng):
    """Insert, replace, delete or repeat a few characters."""
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randint(0, len(text))
        new = rng.choice([rng.choice(ODD_CHARACTERS)] * 3 + ["", text[at : at + 3] * 2])
        text = text[:at] + new + text[at + rng.randrange(2) :]
    return text
