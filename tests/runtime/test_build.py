"""The list of kernels, and the choice of a CPU level."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpy._core._multiarray_umath import __cpu_features__ as numpy_finds

from gbdt.runtime.cpu import supported_levels

ROOT = Path(__file__).parents[2]


def test_meson_lists_every_kernel_once():
    lists = re.findall(r"_kernels = \[(.*?)\]", (ROOT / "meson.build").read_text(), re.DOTALL)
    listed = [ROOT / f"gbdt/{name}.pyx" for name in re.findall(r"'(.+?)'", "".join(lists))]
    assert sorted(listed) == sorted((ROOT / "gbdt").rglob("*.pyx"))
    assert len({path.name for path in listed}) == len(listed)  # They are built in one folder.


@pytest.mark.skipif(sys.platform != "linux", reason="macOS hides AVX-512, and MSVC has one level")
def test_levels_are_those_that_numpy_finds():
    assert ("v3" in supported_levels()) == (numpy_finds["AVX2"] and numpy_finds["FMA3"])
    assert ("v4" in supported_levels()) == numpy_finds["AVX512_SKX"]


@pytest.mark.parametrize(
    ("levels", "message"),
    [([], "built only for newer CPUs"), (supported_levels(), "'v9' is not built or cannot run")],
)
def test_a_level_that_cannot_run_is_refused(levels, message):
    program = (
        "import sys, types;"
        "cpu = sys.modules['gbdt.runtime.cpu'] = types.ModuleType('cpu');"
        f"cpu.__spec__, cpu.supported_levels = sys.__spec__, lambda: {levels};"
        "import gbdt"
    )
    command, env = [sys.executable, "-P", "-c", program], os.environ | {"GBDT_CPU_LEVEL": "v9"}
    assert message in subprocess.run(command, env=env, capture_output=True, text=True).stderr
