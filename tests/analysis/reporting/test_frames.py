import numpy as np
import pytest

import analysis
from tests.analysis.folders import flat, store


def test_the_curves_are_each_runs_means_over_fiftieths_of_the_budget():
    running = {"episodes": [(100, 7)], "status": "running", "steps": 100}
    store({"a": [[(10, 1), (20, 3), (510, 11)], running]})
    done, unfinished = (rows for _, rows in analysis.curves("out").groupby("status"))
    assert list(done.columns[:8]) == ["env", "algo", "arm", "point", "seed", "status", "step", "return"]
    assert done["step"].tolist() == list(range(20, 1001, 20))
    assert done["return"].tolist() == [2] * 25 + [11] * 25
    assert done["value_loss"].tolist() == [2] * 25 + [400] * 25
    assert unfinished["step"].max() == 100


def test_the_tuned_curves_are_those_of_the_summary():
    store({"a": flat(9, 1, 9, 1)}, point="lr=1")
    store({"a": flat(2, 8, 2, 8)}, point="lr=2")
    last = analysis.curves("out").query("step == 1000")
    assert last.groupby("point")["return"].mean().to_dict() == {"lr=1": 5, "lr=2": 5, "tuned": 1.5}


def test_the_updates_have_every_row_and_a_packed_copy_has_none():
    store({"a": flat(1), "b": [{"episodes": [(1000, 1)], "updates": {"entropy": [0.5]}}]})
    updates = analysis.updates("out")
    assert updates[["arm", "step"]].values.tolist() == [["a", 500], ["a", 1000], ["b", 1000]]
    np.testing.assert_equal(updates[["loss", "entropy"]].values, [[1, np.nan], [3, np.nan], [np.nan, 0.5]])
    analysis.pack("out", out="packed")
    with pytest.raises(analysis.InputError, match="packed copy"):
        analysis.updates("packed")
