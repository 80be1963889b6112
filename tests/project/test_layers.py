"""Imports and cimports run only downward."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "gbdt"
# From the top down. Packages on one line may not import each other.
LAYERS = """
    __main__
    cli
    dask  estimators  exchange  plot
    auto  distributed
    fit
    model
    review
    explain  export
    inference
    losses
    _tree
    _splitter
    learner
    binning  dataset
    schema
    table
    trees  nodes
    runtime  _warnings
"""
DEPTH = {name: k for k, line in enumerate(LAYERS.split("\n")) for name in line.split()}
IMPORT = re.compile(r"^ *(?:from gbdt(?:\.| c?import )|c?import gbdt\.)(\w+)", re.MULTILINE)


def test_imports_run_only_downward():
    upward = []
    for path in [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.pyx"), *SOURCE.rglob("*.p[xy][di]")]:
        own = path.relative_to(SOURCE).parts[0].partition(".")[0]
        if own != "__init__":
            imported = set(IMPORT.findall(path.read_text(encoding="utf-8"))) - {own}
            upward += [(path.name, name) for name in imported if DEPTH[name] <= DEPTH[own]]
    assert not upward
