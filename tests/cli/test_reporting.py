"""`ablate report` and `ablate compare`."""

import json
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy import stats

import analysis
from ablation.cli import report
from tests.analysis.folders import flat, store
from tests.analysis.reporting.made import in_rounds, three_verdicts


@pytest.mark.slow
def test_compare_prints_one_pair_without_the_correction(ablate):
    store({"none": flat(0, 0, 0, 0), "a": flat(1, 2, 3, 4), "b": flat(0, 1, 0, -1.5)})
    status, out, _ = ablate("compare", "out", "a", "none")
    p = stats.ttest_1samp([1, 2, 3, 4], 0).pvalue
    assert status == 0
    assert re.search(rf"final return .* \+2\.50 \[0\.45, 4\.55\] +{p:.2g} +better", out)
    assert analysis.compare("out", "none", "a").iloc[0][["difference", "p_adjusted"]].tolist() == pytest.approx(
        [-2.5, p]
    )
    assert analysis.comparisons("out")["verdict"][0] == "undecided"
    assert not Path("out/report").exists()
    assert "did you mean 'none'" in ablate("compare", "out", "a", "None")[2]


@pytest.mark.slow
def test_only_hides_arms_and_gains_no_significance(ablate):
    """Alone, `a` has p = 0.03."""
    store({"none": flat(0, 0, 0, 0), "a": flat(1, 2, 3, 4), "b": flat(0, 1, 0, -1.5)})
    store({"none": flat(1, 2), "a": flat(1, 2)}, env="Other-v0")
    status, out, _ = ablate("report", "out", "--only", "arm=a", "--only", "env=Toy-v0", "--figures", "none")
    [row] = pd.read_csv("out/report/comparisons.csv").query("metric == 'final'").itertuples()
    assert (status, row.arm, row.verdict) == (0, "a", "undecided")
    assert row.p_adjusted == pytest.approx(2 * stats.ttest_1samp([1, 2, 3, 4], 0).pvalue)
    assert pd.read_csv("out/report/tables/main.csv")["arm"].tolist() == ["none", "a", "random policy"]
    assert not list(Path("out/report").rglob("*Other*"))
    for text in (out, Path("out/report/index.html").read_text("utf-8")):
        assert "corrected for all the arms that were run" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "arm=upp"], "--only: unknown arm 'upp'; did you mean 'up'"),
        (["--only", "seed=1"], "--only: unknown key 'seed'; choose from env, algo, arm, point"),
        (["--only", "up"], "is not of the form KEY=VALUE"),
        (["--figures", "mian"], "did you mean 'main'"),
        (["--style", "absent.toml"], "absent.toml: cannot be read"),
        (["--style", "style.toml"], "style.toml: it has no [report] table"),
        (["--margin", "-3"], "margin"),
        (["--watch", "--baseline", "nothing"], "unknown baseline"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(ablate, options, message):
    three_verdicts()
    Path("style.toml").write_text("highlight = 'up'")
    status, _, error = ablate("report", "out", *options)
    assert (status, message in error, Path("out/report").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_dropped_arm_leaves_the_main_table_and_stays_in_the_numbers(ablate):
    three_verdicts()
    study = json.loads(Path("out/study.json").read_text())
    study |= {"arms": ["none", "up", "down"], "groups": study["groups"][:3]}
    Path("out/study.json").write_text(json.dumps(study))
    assert "so from the main figure and table: `lucky`" in ablate("report", "out", "--figures", "none")[1]
    assert "lucky" not in Path("out/report/tables/main.md").read_text("utf-8")
    assert "lucky" in set(pd.read_csv("out/report/summary.csv")["arm"])
    assert [text.get_text() for text in analysis.plot("out").legends[0].texts] == [
        "none",
        "up",
        "down",
        "random policy",
    ]


@pytest.mark.slow
def test_decide_applies_the_rule_to_another_tools_table_and_says_how_it_was_read(ablate):
    in_rounds()
    analysis.load("out")[["arm", "seed", "step", "return"]].to_csv("log.csv", index=False)
    status, out, _ = ablate("report", "log.csv", "--decide", "--margin", "25", "--max-seeds", "96", "--figures", "none")
    assert (status, "needs 12 more seeds" in out) == (0, True)
    assert set(pd.read_csv("log-report/comparisons.csv").query("test == 'sequential'")["margin"]) == {25}
    page, compared = Path("log-report/index.html").read_text("utf-8"), ablate("compare", "log.csv", "up", "none")[1]
    assert all(re.search("Score: .*return.* Clock: .*step", text) for text in (out, page, compared))


@pytest.mark.slow
def test_watching_shows_the_running_runs_and_ends_with_the_study(ablate, monkeypatch):
    store({"none": [{"episodes": [(100, 7), (1000, 9)], "status": "running"}]})
    manifest, pages = next(Path("out").rglob("run.json")), []

    def finish(_):
        pages.append(Path("out/report/index.html").read_text("utf-8"))
        manifest.write_text(manifest.read_text().replace("running", "done"))

    monkeypatch.setattr(report, "time", SimpleNamespace(sleep=finish, monotonic=time.monotonic, strftime=time.strftime))
    status, out, error = ablate("report", "out", "--watch", "--figures", "main")
    assert (status, "0 runs finished, 1 not" in out) == (0, True), error
    [during], after = pages, Path("out/report/index.html").read_text("utf-8")
    for sign in ('http-equiv="refresh"', "No run has finished yet", "Thin lines with an arrowhead are unfinished runs"):
        assert (sign in during, sign in after) == (True, False)
