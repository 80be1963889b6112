"""What the fuzz tests share. GBDT_FUZZ_SEEDS sets how many seeds each of them tries."""

import json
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
ODD_VALUES = [
    *(None, True, False, "", "inf", "-inf", "nan", "softmax", "shares", "category", "O", "<M8"),
    *(-2, -1, 0, 1, 2, 3, 64, 2**31 - 1, 2**31, -(2**31), 2**63, 10**400),
    *(0.0, 0.5, 5e-324, 1.7e308, -1.7e308),
    *([], {}, [[]], [0], [None], {"int": "1"}, {"float": "nan"}, {"datetime": "1"}),
]


def garble(text, rng):
    """Insert, replace, delete or repeat a few characters."""
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randint(0, len(text))
        new = rng.choice([rng.choice(ODD_CHARACTERS)] * 3 + ["", text[at : at + 3] * 2])
        text = text[:at] + new + text[at + rng.randrange(2) :]
    return text


def damage(text, rng):
    """Change one character, or one member at any depth."""
    if rng.random() < 0.1:
        at = rng.randrange(len(text))
        return text[:at] + rng.choice(["", *'-019e.,"[]{}']) + text[at + 1 :]
    document = json.loads(text)
    parent, key = document, rng.choice([*document, *["trees"] * 15, *["schema"] * 4])
    while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9:
        parent = parent[key]
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    edit = rng.random()
    if edit < 0.1:
        del parent[key]
    elif edit < 0.4 and type(parent[key]) in (int, float):
        parent[key] += rng.choice([-2, -1, 1, 2])
    elif edit < 0.5 and isinstance(parent, list):
        rng.shuffle(parent)
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return json.dumps(document)
