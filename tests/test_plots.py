"""What the pictures and the report show."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import xkmeans
from xkmeans import plots
from xkmeans._cli.main import main

QUICK = {"random_state": 0, "kernels": "portable", "refine": False}
X = np.array([[0.0], [1], [10], [11], [20], [21]])
HOSTILE = ["<script>alert(1)</script>", r"$\frac{a$ & b"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(9 * rng.integers(2, size=(40, 1)), size=(40, 2)), columns=HOSTILE)
    return frame.assign(kind=rng.choice(["<img src=x>", "$^$"], 40))


def test_the_curves_show_the_scores():
    choice = xkmeans.choose_k(X, range(1, 6), **QUICK)
    left, right = choice.plot(Figure().subplots(1, 2))
    assert left.lines[0].get_ydata().tolist() == [401.5, 101.5, 1.5, 1, 0.5]
    assert left.lines[1].get_xydata().tolist() == [[3, 1.5]]
    assert right.lines[0].get_xdata().tolist() == [2, 3, 4, 5]
    fit = xkmeans.kmeans(X, 2, n_init=4, **QUICK)
    assert tuple(plots.restarts(fit, Figure().subplots()).lines[0].get_ydata()) == fit.restarts
    assert tuple(plots.convergence(fit, Figure().subplots()).lines[0].get_ydata()) == fit.history


def test_named_columns_are_drawn_in_their_own_units(table, ax):
    result = xkmeans.cluster_table(table, 2, **QUICK)
    assert result.plot(columns=HOSTILE[::-1], ax=ax) is ax
    rows, centers = (each.get_offsets().data for each in ax.collections)
    assert sorted(rows.tolist()) == sorted(table[HOSTILE[::-1]].to_numpy().tolist())
    assert np.allclose(centers, table.groupby(result.labels)[HOSTILE[::-1]].mean())
    assert ax.get_xlabel() == HOSTILE[1]


def test_the_projection_of_a_flat_table_keeps_its_distances(xp, ax):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(30, 2)) @ rng.normal(size=(2, 20))).astype(np.float32)
    plots.clusters(xp.asarray(rows), xp.asarray(np.arange(30, dtype=np.int32) % 3), xp.asarray(rows[:3]), ax=ax)
    drawn, centers = (each.get_offsets().data for each in ax.collections)
    assert np.allclose(np.sort(pdist(drawn)), np.sort(pdist(rows)), atol=1e-4)
    assert np.allclose(pdist(centers), pdist(rows[:3]), atol=1e-4)


@pytest.mark.parametrize("n", [1, 2, 9])
def test_rows_that_are_all_alike_are_projected_to_one_point(ax, n):
    plots.clusters(np.ones((n, 3)), np.ones(n, int), ax=ax)  # Cluster 0 is empty.
    assert not ax.collections[0].get_offsets().any()
    assert ax.get_xlabel() == "component 1 (0% of the variance)"


@pytest.mark.parametrize(("n", "d"), [(2, 3), (2, 40), (3, 3), (50, 3), (50, 400)])
def test_rows_on_a_line_are_projected_to_the_first_component(ax, n, d):
    rows = np.outer(np.arange(n), np.arange(d))
    drawn = plots.clusters(rows, np.zeros(n, int), ax=ax).collections[0].get_offsets().data
    assert np.allclose(np.sort(pdist(drawn[:, :1])), np.sort(pdist(rows)))
    assert ax.get_xlabel().startswith(f"component 1 (100% of the variance)\n+column {d - 1}")


def test_a_million_rows_are_sampled_and_the_smallest_cluster_shows(ax):
    rng = np.random.default_rng(0)
    rows, labels = rng.random((1_000_000, 2)), rng.integers(49, size=1_000_000)
    rows[5], labels[5] = 9, 49
    drawn = plots.clusters(rows, labels, ax=ax).collections[0].get_offsets()
    assert len(drawn) < 25_000
    assert drawn.max() == 9
    assert len(np.unique(ax.collections[1].get_edgecolors(), axis=0)) == 50
    bands = plots.silhouettes(rows[:, 0] / 9, labels, Figure().subplots()).collections
    assert len(bands) == 50
    assert sum(len(band.get_paths()[0].vertices) for band in bands) < 50_000


def test_the_heat_map_keeps_the_strongest_traits(ax):
    effects = np.outer([1, -1], np.arange(40) / 20)
    plots.profile(effects, [f"c{at}" for at in range(40)], ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"c{at}" for at in range(15, 40)]
    assert np.array_equal(ax.images[0].get_array(), effects[:, 15:].T)


@pytest.mark.parametrize(("columns", "k"), [(HOSTILE[:1], 1), (["kind"], 2)])
def test_the_overview_of_a_meagre_table(table, columns, k):
    figure = xkmeans.cluster_table(table[columns], k, **QUICK).plot("overview", ax=Figure().subplots(2, 2))
    figure.savefig(io.BytesIO(), dpi=30)
    assert [ax.get_title("left")[:4] for ax in figure.axes] == ["Elbo", "Silh", "Data", f"{k} cl"]


def test_the_report_is_self_contained_and_text_stays_text(table, tmp_path, capsys):
    table.to_csv(tmp_path / "<b>.csv", index=False)
    options = ["-k", "2", "--kernels", "portable", "--refine", "off", "--plot-columns", *HOSTILE]
    outputs = ["--report", str(tmp_path / "page.html"), "--plot", str(tmp_path / "overview.png")]
    assert main(["fit", str(tmp_path / "<b>.csv"), *options, *outputs]) == 0
    assert capsys.readouterr().err == ""
    assert (tmp_path / "overview.png").read_bytes().startswith(b"\x89PNG")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert not {name for name, _ in tags} & {"script", "link", "a", "b"}
    sources = [dict(attributes)["src"] for name, attributes in tags if name == "img"]
    assert len(sources) >= 5
    assert all(source.startswith("data:image/png") for source in sources)
    assert set(HOSTILE) <= set(texts)


def test_many_centres_are_numbered_only_where_there_is_room(ax):
    centers = np.vstack([np.random.default_rng(0).normal(0, 0.1, (48, 2)), [[50, 0], [0, 50]]])
    plots.clusters(centers, np.arange(50), centers, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["0", "48", "49"]


def test_the_curves_mark_the_k_that_was_used(table):
    axes = Figure().subplots(2, 2)
    xkmeans.cluster_table(table, 7, **QUICK).plot("overview", ax=axes)
    for curve in axes[0]:
        assert (curve.lines[-1].get_label(), curve.lines[-1].get_xdata()[0]) == ("used: k = 7", 7)


def test_the_curves_see_groups_that_alternate():
    result = xkmeans.cluster_table(np.tile([0.0, 10], 2000), 2, scale="none", **QUICK)
    assert [score.inertia for score in result.scores_by_k.scores] == pytest.approx([100_000, 0], rel=0.01)


@pytest.mark.parametrize("n", [4000, 400_000])
def test_the_curves_see_the_few_rows_that_have_weight(n):
    rows, weights = np.full(n, 5.0), np.zeros(n)
    rows[[1, 3]], weights[[1, 3]] = (0, 10), 1
    result = xkmeans.cluster_table(rows, 1, scale="none", sample_weight=weights, **QUICK)
    assert [score.inertia for score in result.scores_by_k.scores] == [50, 0]
