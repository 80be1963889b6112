"""Each row keeps its own target, weight, offset and query, or the call is refused."""

import numpy as np
import pandas as pd
import pytest

import gbdt

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from gbdt.dask.pairing import pair  # noqa: E402

SETTINGS = {"n_estimators": 2, "max_leaf_nodes": 6, "min_samples_leaf": 5}
INPUTS = ["x", "z"]
ROLES = {"y": "y", "sample_weight": "w", "offset": "o"}
MISPAIRED = "other rows' values|partitioned as"


def lookup():
    return dd.from_pandas(pd.DataFrame({"k": range(300), "extra": 1.0}), npartitions=3)


SHUFFLES = {
    "groupby": lambda frame: frame.groupby("k").max(split_out=3),
    "p2p": lambda frame: frame.shuffle("k", ignore_index=True),
    "disk": lambda frame: frame.shuffle("k", shuffle_method="disk"),
    "tasks": lambda frame: frame.shuffle("k", shuffle_method="tasks"),
    "merge": lambda frame: frame.merge(lookup(), on="k", broadcast=False),
    "broadcast": lambda frame: frame.merge(lookup(), on="k", broadcast=True),
    "set_index": lambda frame: frame.set_index("k", divisions=[0, 100, 200, 299]),
}
STEPS = SHUFFLES | {"read": lambda frame: frame, "filter": lambda frame: frame[frame.z > 0]}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture(scope="module")
def frame(client, tmp_path_factory):
    """Several files, each with the index 0, 1, 2..."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("rows")
    for part in range(4):
        rows = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x", "z", "o"])
        rows["y"], rows["w"] = rows.x + rows.o, rng.integers(1, 4, 300)
        rows["k"], rows["id"] = rng.integers(300, size=300), rng.permutation(300) * 4 + part
        rows.to_parquet(folder / f"{part}.parquet", index=False)
    return dd.read_parquet(folder)


def columns(frame, convert=lambda column: column):
    return {role: convert(frame[name]) for role, name in ({"X": INPUTS} | ROLES).items()}


def assert_fits(client, frame, arguments):
    """The order of the rows is Dask's choice, and so compare up to rounding."""
    rows = frame.compute()
    local = columns(rows, np.asarray)
    model = gbdt.dask.train(client, **arguments, eval_set=arguments, **SETTINGS)
    expected = gbdt.train(**local, eval_set=local, **SETTINGS)
    losses = model.history["validation_loss"]
    np.testing.assert_allclose(losses, expected.history["validation_loss"], rtol=1e-6)
    result = gbdt.dask.predict(model, arguments["X"], offset=arguments["offset"]).compute()
    wanted = expected.predict(local["X"], offset=local["offset"])
    np.testing.assert_allclose(np.sort(result), np.sort(wanted), atol=1e-6)


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_one_frame(client, frame, step):
    frame = STEPS[step](frame)
    assert_fits(client, frame, columns(frame))


@pytest.mark.parametrize("step", ["read", "merge"])
def test_named_columns(client, frame, step):
    frame = STEPS[step](frame)[[*INPUTS, *ROLES.values()]]
    assert_fits(client, frame, {"X": frame} | ROLES)


def test_named_queries(client, frame):
    frame = frame.assign(y=(frame.y > 0) * 1)[[*INPUTS, "y", "k"]]
    ranked = frame.set_index("k", drop=False, divisions=[0, 150, 299]).persist()
    model = gbdt.dask.train(client, ranked, "y", group="k", loss="lambdarank", **SETTINGS)
    rows = ranked.compute()
    expected = gbdt.train(rows[INPUTS], rows.y, group=rows.k, loss="lambdarank", **SETTINGS)
    np.testing.assert_array_equal(model.predict(rows), expected.predict(rows))
    with pytest.raises(ValueError, match="whole queries"):
        gbdt.dask.train(client, frame, "y", group="k", loss="lambdarank", **SETTINGS)
    with pytest.raises(ValueError, match="unknown column 'query'"):
        gbdt.dask.train(client, frame, "y", group="query", loss="lambdarank", **SETTINGS)


@pytest.mark.parametrize("lengths", [None, True])
def test_arrays_of_a_persisted_frame(client, frame, lengths):
    frame = SHUFFLES["merge"](frame).persist()
    assert_fits(client, frame, columns(frame, lambda column: column.to_dask_array(lengths)))


def test_arrays_of_a_frame_that_was_not_shuffled(client, frame):
    assert_fits(client, frame, columns(frame, lambda column: column.values.compute_chunk_sizes()))


def test_slices_of_an_array_in_no_fixed_order(client, frame):
    rows = frame[[*INPUTS, *ROLES.values()]].astype(float).values.compute_chunk_sizes()
    rows = rows.map_blocks(lambda block: np.random.default_rng().permutation(block), dtype=float)
    arguments = {role: rows[:, 2 + j] for j, role in enumerate(ROLES)}
    assert_fits(client, frame, {"X": rows[:, :2]} | arguments)


def test_inputs_that_depend_on_all_partitions(client, frame):
    frame = SHUFFLES["merge"](frame)
    frame = frame.assign(x=frame.x - frame.x.max())
    X = frame[INPUTS] - frame.z.min()
    assert_fits(client, frame.assign(x=X.x, z=X.z), columns(frame) | {"X": X})


def test_rows_stay_paired_if_any_result_is_lost_and_recomputed():
    rows = dd.from_pandas(pd.DataFrame({"x": range(40), "y": range(40)}), npartitions=2)
    rows = rows.map_partitions(lambda part: part.sample(frac=1))
    rows = rows.shuffle("x", shuffle_method="tasks").reset_index(drop=True)

    def compute_afresh(graph, key):
        needs = dask.core.get_dependencies(graph, key)
        known = {need: (dask.core.literal(compute_afresh(graph, need)),) for need in needs}
        return dask.core.get(known | {key: graph[key]}, [key])[0]

    for partition in pair({"X": rows[["x"]] * 2, "y": rows.y}):
        result = compute_afresh(dict(partition.dask), partition.key)
        np.testing.assert_array_equal(result["X"].x, 2 * result["y"])


def test_an_index_that_identifies_rows_proves_the_pairing(client, frame):
    frame = frame.set_index("id", divisions=[0, 600, 1199])
    assert_fits(client, frame, columns(frame, lambda column: column.persist()))


@pytest.mark.parametrize("step", SHUFFLES)
def test_arrays_of_a_shuffled_frame_are_refused(client, frame, step):
    frame = SHUFFLES[step](frame)
    for X in (frame[INPUTS], frame[INPUTS].values):
        with pytest.raises(ValueError, match=MISPAIRED):
            gbdt.dask.train(client, X, frame.y.values, **SETTINGS)


@pytest.mark.parametrize("step", ["merge", "disk", "set_index"])
def test_columns_persisted_apart_after_a_shuffle_are_refused(client, frame, step):
    frame = SHUFFLES[step](frame)
    X, y = frame[INPUTS].persist(), frame.y.persist()
    for rows in ((X, y), (X, frame.y), (X.values, y.values)):
        with pytest.raises(ValueError, match=MISPAIRED):
            gbdt.dask.train(client, *rows, **SETTINGS)


@pytest.mark.parametrize("step", ["read", "merge"])
def test_lazy_predictions_keep_persisted_rows_alive(client, frame, step):
    model = gbdt.dask.train(client, **columns(frame), **SETTINGS)
    rows = STEPS[step](frame).persist()
    result = gbdt.dask.predict(model, rows[INPUTS], offset=rows.o)
    assert set(distributed.futures_of(result)) == set(distributed.futures_of(rows))


def test_every_argument_is_checked(client, frame):
    good = columns(frame)
    model = gbdt.dask.train(client, **good, **SETTINGS)
    backwards = frame.w.map_partitions(lambda rows: rows.iloc[::-1])
    for role in (*ROLES, "group"):
        with pytest.raises(ValueError, match=f"^X and {role} must have the same index"):
            gbdt.dask.train(client, **good | {role: backwards}, **SETTINGS)
    with pytest.raises(ValueError, match="eval_set's X and y must have the same index"):
        gbdt.dask.train(client, **good, eval_set=good | {"y": backwards}, **SETTINGS)
    with pytest.raises(ValueError, match="X and offset must have the same index"):
        gbdt.dask.predict(model, good["X"], offset=backwards).compute()
