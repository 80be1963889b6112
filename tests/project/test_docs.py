"""The manual and the examples run, and point at files that exist."""

import re
import runpy

import numpy as np
import pytest
import sklearn
from manual import ROOT, examples_in, sample_names

import gbdt

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def name_of(path):
    return path.name


SELF_CONTAINED = {"guide.md", "recipes.md"}
# The recipes for other tools have tests of their own.
SCRIPTS = [page for page in PAGES if examples_in(page) and page.name != "integrations.md"]


@pytest.mark.parametrize("page", SCRIPTS, ids=name_of)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "__main__"} | ({} if page.name in SELF_CONTAINED else sample_names())
    with sklearn.config_context():  # Undoes any `set_config`.
        for example in examples_in(page):
            exec(compile(example, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_source_paths_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = [page.parent / link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    paths += [ROOT / path for path in re.findall(r"`((?:gbdt|tests|bench)/[\w./]*)`", text)]
    assert [path for path in paths if not path.exists()] == []


def anchors_of(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_name_headings_that_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]*)", page.read_text(encoding="utf-8"))
    broken = [link for link in links if link[1] not in anchors_of(page.parent / (link[0] or page))]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_every_public_name_and_parameter_is_documented():
    members = [name for name in dir(sample_names()["model"]) if not name.startswith("_")]
    for page, names in {
        "api.md": [*gbdt.__all__, *gbdt.plot.__all__, *members],
        "losses.md": [*gbdt.losses.__all__, *gbdt.losses.BY_NAME],
        "parameters.md": gbdt.GBDTRegressor().get_params(),
    }.items():
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        assert [name for name in names if not re.search(rf'[`."]{name}\b', text)] == []


def printed_table(name, capsys):
    """The numbers that an example prints, without its headings and row labels."""
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    rows = [re.findall(r"\d+\.\d+", line) for line in capsys.readouterr().out.splitlines()]
    return np.array([row for row in rows if row], float)


def test_the_quickstart_scores_well(capsys):
    assert (printed_table("quickstart.py", capsys) > 0.9).all()


def test_boosting_cuts_bias(capsys):
    errors = printed_table("boosting_cuts_bias.py", capsys)[:, 0]
    assert errors[-1] < errors[0] / 10


def test_bagging_cuts_variance(capsys):
    variances = printed_table("bagging_cuts_variance.py", capsys)[:, 1]
    assert variances[-1] < variances[0] / 3


def test_huber_resists_outliers(capsys):
    squared, huber = printed_table("huber_resists_outliers.py", capsys)[:, 1]
    assert huber < squared / 5
