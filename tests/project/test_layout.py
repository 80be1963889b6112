"""The tests mirror the source's folders, and share code only through tests/support."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
MODULES = sorted(TESTS.rglob("test_*.py"))
IMPORT = re.compile(r"^ *(?:from|import) +(?:[\w.]*\.)?(test_\w+|tests|conftest)\b", re.MULTILINE)


def test_no_test_module_is_imported():
    found = {path: IMPORT.findall(path.read_text(encoding="utf-8")) for path in TESTS.rglob("*.py")}
    assert {path: names for path, names in found.items() if names} == {}


def test_the_folders_are_those_of_the_source():
    folders = {path.parent.relative_to(TESTS).as_posix() for path in MODULES}
    source = ROOT / "gbdt"
    packages = {path.parent.relative_to(source).as_posix() for path in source.rglob("__init__.py")}
    modules = {path.stem for path in source.glob("*.py")}
    assert folders - (packages - {"."}) - modules == {"project"}
    assert {name for name in packages if "/" not in name} - folders == {"."}


def test_no_folder_of_tests_can_pass_for_a_package():
    assert TESTS.resolve() not in [Path(entry).resolve() for entry in sys.path]


def test_the_scripts_name_tests_that_exist():
    scripts = [ROOT / ".ci" / "run", TESTS / "run", TESTS / "sanitize", TESTS / "arm"]
    text = "".join(script.read_text(encoding="utf-8") for script in scripts)
    paths = re.findall(r"\btests/[\w/]+\.py", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
