"""An error speaks of what the user wrote, and of none of the library's insides."""

import io
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import xkmeans

B = np.array([[0.0], [1], [2], [10], [11], [12]])
LABELS = [0, 0, 0, 1, 1, 1]
FRAME = pd.DataFrame({"x": B[:, 0] + 0.5})


def test_a_misspelt_option_is_named_with_its_function():
    fit, table = xkmeans.kmeans(B, 2), xkmeans.cluster_table(FRAME, 2)
    scores = [name for name in xkmeans.__all__ if name.endswith(("_score", "_samples"))]
    calls = [(name, partial(getattr(xkmeans, name), B, LABELS)) for name in scores]
    calls += [("predict", partial(fit.predict, B)), ("transform", partial(fit.transform, B))]
    calls += [("predict", partial(table.predict, FRAME)), ("choose_k", partial(xkmeans.choose_k, B))]
    calls += [("cluster_table", partial(xkmeans.cluster_table, FRAME))]
    for name, call in calls:
        with pytest.raises(TypeError, match=f"^{name} has no option 'n_thread'. Did you mean 'n_threads'"):
            call(n_thread=1)
    with pytest.raises(TypeError, match=r"^choose_k has no option 'k'"):
        xkmeans.choose_k(B, k=3)


def test_a_lazy_frame_is_collected():
    lazy = pl.from_pandas(FRAME).lazy()
    fit, table = xkmeans.kmeans(lazy, 2), xkmeans.cluster_table(lazy, 2)
    for labels in (fit.labels, fit.predict(lazy), table.predict(lazy), xkmeans.KMeans(2).fit(lazy).predict(lazy)):
        assert list(labels) == LABELS


def test_an_unknown_kind_of_frame_is_named():
    relation = type("Relation", (), {"columns": ["x"]})()
    with pytest.raises(TypeError, match=r"X must be an array, or .* got a Relation"):
        xkmeans.kmeans(relation, 2)


@pytest.mark.parametrize("kind", ["clusters", "profile"])
def test_a_control_character_in_a_name_leaves_an_svg_valid(kind):
    figure, svg = Figure(), io.BytesIO()
    xkmeans.cluster_table(FRAME.add_suffix("\x01\x1b\ufffe"), 2).plot(kind, ax=figure.subplots())
    figure.savefig(svg, format="svg")
    assert ElementTree.fromstring(svg.getvalue()).tag.endswith("svg")
