"""The command line: ``gbdt fit``, ``gbdt predict`` and ``gbdt evaluate``."""

import argparse
import ast
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import gbdt
from gbdt.auto.inputs import read_rows, read_times
from gbdt.auto.parameters import loss_of, read_parameters
from gbdt.auto.plan import draw_seed
from gbdt.fit.folds import Folds, hold_out, hold_out_latest
from gbdt.fit.units import find_units
from gbdt.losses.links import probabilities
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.extras import require
from gbdt.runtime.files import write_atomically, write_stream
from gbdt.schema.schema import Schema
from gbdt.schema.spelling import is_marker
from gbdt.table.csv import write_csv
from gbdt.table.levels import is_gap
from gbdt.table.names import check_distinct, suggest
from gbdt.table.sources import Source, open_table, read_columns
from gbdt.table.stored import open_stored
from gbdt.table.vectors import Coded

MOST_NUMBERED_CLASSES, FEWEST_ROWS_A_CLASS = 10, 5  # Other whole numbers are a quantity.
REPORTED_SHARE = 0.2
ROLES = {"y": "--target", "sample_weight": "--weight", "group": "--group", "offset": "--offset"}
SAVED_ROLES = "command_line"  # The entry of a model's metadata that names their columns.
# The library's remedies, and the options that apply them.
REMEDIES = {
    r"pass column_kinds=\{('[^']*'): 'ignore'\}": r"pass --drop \1",
    r"pass time_column=('[^']*')": r"pass --time-column \1",
    "pass it as time_column": "pass it as --time-column",
    "pass group=": "pass --group",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of some name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            said: set[str] = set()  # Each fit would repeat what it finds in a column.

            def show(message: Warning | str, *_: Any, **__: Any) -> None:
                if str(message) not in said:
                    said.add(str(message))
                    _say(f"warning: {message}")

            warnings.showwarning = show
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 141
    except (ValueError, TypeError, OSError, ImportError, MemoryError, NotImplementedError) as error:
        _say(f"error: {str(error) or type(error).__name__}")
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gbdt", description="Boosted trees for CSV or Parquet tables.")
    parser.add_argument("--version", action="version", version=gbdt.__version__)
    commands = parser.add_subparsers(required=True)
    add = {}
    for run in fit, predict, evaluate:
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        add[run] = command.add_argument
        if run is not fit:
            add[run]("model", metavar="MODEL", help="a saved model")
        add[run]("data", metavar="DATA", help="a CSV file, or a Parquet file or folder")
    one: dict[str, Any] = {"metavar": "COLUMN"}
    many: dict[str, Any] = one | {"action": "append", "default": []}
    settings: dict[str, Any] = many | {"metavar": "NAME=VALUE"}
    for run in fit, evaluate:
        add[run]("--target", dest="y", required=run is fit, help="what is predicted", **many)
        add[run]("--weight", dest="sample_weight", help="how much each row counts", **one)
        add[run]("--group", help="ids of rows that belong together, or of queries", **one)
        add[run]("--report", metavar="FILE", help="write an HTML page that judges the model")
    for run in add:
        add[run]("--offset", help="is added to the raw prediction", **one)
    add[fit]("--model", metavar="FILE", required=True, help="where to save the model")
    add[fit]("--loss", help="such as log_loss or squared_error (default: inferred)")
    add[fit]("--drop", help="a column to leave out; may be repeated", **many)
    add[fit]("--time-column", help="validate on the latest rows", **one)
    add[fit]("--effort", type=float, help="0.2 is quick, and 10 is thorough (default: 1)")
    add[fit]("--set", help="a parameter of gbdt.train", **settings)
    add[predict]("--out", metavar="FILE", help="a .csv or .parquet file (default: print CSV)")
    add[predict]("--keep", help="a column to copy to the output; may be repeated", **many)
    return parser


def fit(arguments: argparse.Namespace) -> None:
    """Fit a model to a table, and save it."""
    _check_outputs([arguments.data], [arguments.model, arguments.report])
    parameters, roles = _parameters(arguments), _roles(arguments)
    table = _open(arguments.data, _flat([*roles.values(), arguments.drop, arguments.time_column]))
    table = _with_targets(table, arguments.y, has_classes=True)
    if "loss" not in parameters:
        parameters["loss"] = _infer_loss(_columns(table, arguments.y))
    table = _with_targets(table, arguments.y, loss_of(read_parameters(parameters)).has_classes)
    _say(f"fitting {table.n_rows:,} rows")
    model = gbdt.train(table, **roles, **parameters)
    model.metadata[SAVED_ROLES] = roles
    model.save(arguments.model)
    _say(f"saved {arguments.model}")
    print(model.summary(), flush=True)
    if arguments.report:
        folds = _hold_out(table, roles, parameters)
        _say(f"fitting a second model for the report, with {folds.description}")
        second = gbdt.train(table.take(np.flatnonzero(folds.trains[0])), **roles, **parameters)
        evaluation = second.evaluate(table.take(folds.tests[0]), **roles)
        evaluation.notes.append(
            f"This judges a second model, fitted with {folds.description}. The saved model has "
            f"the same settings, and was fitted on all {table.n_rows:,} rows."
        )
        evaluation.to_html(arguments.report)
        print(f"\n{evaluation}")


def predict(arguments: argparse.Namespace) -> None:
    """Write a model's prediction for each row of a table."""
    _check_outputs([arguments.data, arguments.model], [arguments.out])
    if (suffix := Path(arguments.out or "").suffix.lower()) not in ("", ".csv", ".parquet"):
        raise ValueError(f"--out writes a .csv or a .parquet file, but it is {arguments.out!r}.")
    model = gbdt.load(arguments.model)
    offset = arguments.offset or model.metadata.get(SAVED_ROLES, {}).get("offset")
    table = _open(arguments.data, _flat([arguments.keep, offset]), model.schema.names or ())
    raw = model._raw(table, offset)  # Once, for both the labels and the probabilities.
    predictions = model._predictions(raw)
    columns = {"prediction": predictions}
    if predictions.ndim > 1:
        columns = {f"prediction_{k}": values for k, values in enumerate(predictions.T)}
    if model.classes is not None:
        shares = zip(model.classes, probabilities(model.link, raw).T, strict=True)
        columns |= {f"probability_{label}": values for label, values in shares}
    if taken := columns.keys() & arguments.keep:
        raise ValueError(f"--keep names {min(taken)!r}, which is also an output. Rename it.")
    output = require("pyarrow", "gbdt predict").table(
        _kept(arguments.data, table, arguments.keep) | columns
    )
    write = require("pyarrow.parquet", "").write_table if suffix == ".parquet" else write_csv
    write(output, content := io.BytesIO())
    if arguments.out:
        write_atomically(Path(arguments.out), content.getvalue())
    else:
        write_stream(sys.stdout.buffer, content.getvalue())


def evaluate(arguments: argparse.Namespace) -> None:
    """Score a model on new rows, and compare them with those that it was fitted on."""
    _check_outputs([arguments.data, arguments.model], [arguments.report])
    model = gbdt.load(arguments.model)
    given, saved = _roles(arguments), model.metadata.get(SAVED_ROLES, {})
    known = [*(model.schema.names or ()), *_flat(saved.values())]
    table, roles = _open(arguments.data, _flat(given.values()), known), {}
    for role, names in ({"y": None} | saved | given).items():
        if names and set(_flat([names])) <= set(table.names or ()):
            roles[role] = names
        else:
            _say(f"evaluating without {ROLES[role]}, whose column is absent or unknown")
    if "y" in roles:
        table = _with_targets(table, _flat([roles["y"]]), model.classes is not None)
    evaluation = model.evaluate(table, **roles)
    if arguments.report:
        evaluation.to_html(arguments.report)
    print(evaluation)


def _say(message: str) -> None:
    for remedy, option in REMEDIES.items():
        message = re.sub(remedy, option, message)
    print(f"gbdt: {message}", file=sys.stderr)


def _check_outputs(inputs: list[str], outputs: list[str | None]) -> None:
    """Refuse before any work is done."""
    taken = [Path(name).expanduser().resolve() for name in inputs]
    for name in filter(None, outputs):
        path = Path(name).resolve()
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {name!r}. Name a file in a folder that exists.")
        for other in taken:
            is_alias = path.exists() and other.exists() and path.samefile(other)
            if is_alias or path.is_relative_to(other):
                raise ValueError(
                    f"Writing {name!r} would change {str(other)!r}. Name another file."
                )
        taken.append(path)


def _roles(arguments: argparse.Namespace) -> dict[str, Any]:
    roles = {role: names for role in ROLES if (names := getattr(arguments, role))}
    # Beside a table of one row, a list of one name would pass for that row's label.
    return roles | {"y": arguments.y[0]} if len(arguments.y) == 1 else roles


def _parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    parameters: dict[str, Any] = {"verbose": True}
    for setting in arguments.set:
        name, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, as in max_depth=4, but got {setting!r}.")
        parameters[name] = value
        for parse in ast.literal_eval, json.loads:
            with suppress(ValueError, SyntaxError):
                parameters[name] = parse(value)
    options = {name: getattr(arguments, name) for name in ("loss", "time_column", "effort")}
    parameters |= {name: value for name, value in options.items() if value is not None}
    if dropped := dict.fromkeys(arguments.drop, "ignore"):
        parameters["column_kinds"] = {**(parameters.get("column_kinds") or {}), **dropped}
    read_parameters(parameters)
    return parameters


def _flat(columns: Iterable[str | list[str] | None]) -> list[str]:
    lists = ([names] if isinstance(names, str) else names or [] for names in columns)
    return [name for names in lists for name in names]


def _open(path: str, needed: list[str], known: Sequence[str] = ()) -> Source:
    """The table must have the columns that are ``needed``, and may have those that are known."""
    table = open_table(path, keep={*needed, *known})
    check_distinct(names := table.names or ())
    for name in needed:
        if name not in names:
            listed = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
            remedy = suggest(name, names) or f"Its columns are {listed}."
            raise ValueError(f"{path!r} has no column {name!r}. {remedy}")
    return table


def _columns(table: Source, names: list[str]) -> Source:
    return table.select([*map((table.names or ()).index, names)])


def _infer_loss(targets: Source) -> str:
    with warnings.catch_warnings(action="ignore"):  # Their remedies are for input columns.
        schema, encoded = Schema.learn(targets)
    name, kind, values = schema.label(0), schema.kinds[0], encoded.column(0)
    if targets.n_columns > 1:
        raise ValueError("Several targets need --loss, such as squared_error, log_loss or cox.")
    if kind not in ("number", "category"):
        raise ValueError(
            f"Cannot infer the task: the target {name!r} is of the kind {kind!r}, with neither "
            "numbers nor labels that repeat. Check --target, or pass --loss log_loss for labels."
        )
    values = np.unique(values[~np.isnan(values)])
    most = np.clip(targets.n_rows // FEWEST_ROWS_A_CLASS, 2, MOST_NUMBERED_CLASSES)
    are_few = len(values) <= most and (values == values.round()).all()
    texts = vector.levels if isinstance(vector := targets.read(0), Coded) else ()
    if kind == "category" or are_few or any(re.fullmatch(r"0\d+", str(text)) for text in texts):
        is_open = kind == "number" and len(values) > 2
        other = " (for a quantity, pass --loss squared_error)" if is_open else ""
        _say(f"{name!r} holds {len(values):,} labels, so the task is classification{other}")
        return "log_loss"
    _say(f"{name!r} holds numbers, so the task is regression (for labels, pass --loss log_loss)")
    return "squared_error"


def _with_targets(table: Source, names: list[str], has_classes: bool) -> Source:
    """The rows that have a target. "None" and "unknown" may be classes, but are no numbers."""

    def is_missing(level: Any) -> bool:
        return (is_gap(level) and level != "None") if has_classes else is_marker(str(level))

    lacks = np.zeros(table.n_rows, bool)
    for vector in read_columns(_columns(table, names), "y"):
        lacks |= vector.missing()
        if isinstance(vector, Coded):
            lacks |= vector.spread([*map(is_missing, vector.levels)]) == 1
    if lacks.all():
        raise ValueError(f"No row has a value for the target {names[0]!r}.")
    if not lacks.any():
        return table
    _say(f"left out {lacks.sum():,} of {table.n_rows:,} rows, whose target is missing")
    return table.take(np.flatnonzero(~lacks))


def _hold_out(table: Source, roles: dict[str, Any], parameters: dict[str, Any]) -> Folds:
    """As a fit does: the latest rows, whole groups, or random rows with their copies."""
    given = read_parameters(parameters)
    inputs = read_rows(given, {"X": table, **roles}, Communicator())
    dataset, schema = inputs.dataset, inputs.schema
    if given.time_column is not None:
        times = read_times(given.time_column, schema, dataset)
        return hold_out_latest(dataset, times, 1, REPORTED_SHARE)
    units, has_classes = find_units(dataset, schema), inputs.classes is not None
    return hold_out(dataset, units, 1, REPORTED_SHARE, draw_seed(given.random_state), has_classes)


def _kept(path: str, table: Source, names: list[str]) -> dict[str, Any]:
    """Some columns as the file has them."""
    frame = table.text
    if names and frame is None:
        frame = table.stored.read(names) if table.stored else open_stored(path)[0]
    return {name: frame.column(name) for name in names}
