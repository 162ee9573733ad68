"""What a report writes: figures, tables and the page; and the commands around it."""

import csv
import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import analysis
from analysis.auditing.findings import CHECKS
from analysis.experiment import gather
from analysis.reporting import outline
from analysis.reporting.figures import style
from analysis.text import escaping
from benchmarks import reporting
from tests.analysis.folders import DESIGN, flat, sound, store
from tests.studies import ROOT, files

HOSTILE = ["a_b & <c>", r"$\x$", "=1+1", "../up", "_[*x]|%#~^{--", "λ"]


def every_feature(root="out"):
    """Two environments, a sweep, a factorial design and evaluations, with a diverged and an unfinished run."""
    for env, point, final in [
        ("A-v0", "lr=0.1", 50),
        ("A-v0", "lr=1", 90),
        ("B-v0", "lr=0.1", 70),
        ("B-v0", "lr=1", 60),
    ]:
        evaluations = [(500, 1 / 3), (1000, final / 7)]
        arms = {arm: sound(arm, 4, final + at, evaluations=evaluations) for at, arm in enumerate(DESIGN["factors"])}
        arms["b"][0] |= {"status": "diverged", "steps": 300}
        arms["a"][3] |= {"status": "running"}
        store(arms, env=env, point=point, root=root, report={"labels": {"a": "Alpha"}, "order": ["b"]}, **DESIGN)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The report of a study whose names are markup in one format or another."""
    root = tmp_path_factory.mktemp("hostile") / "out"
    store({arm: sound(f"n{at}", 3) for at, arm in enumerate(HOSTILE)}, root=root, name="<script>alert(1)</script>")
    analysis.report(root)
    return root / "report"


def pictures(source="out"):
    experiment = gather(source)
    return {picture.name: picture for chapter in outline.chapters(experiment) for picture in chapter.pictures}


def test_every_figure_is_written_twice_and_inside_the_report(hostile):
    kinds = ["diagnostics", "effects", "losses", "returns", "seeds"]
    names = sorted(path.name for path in hostile.glob("figures/*.pdf"))
    assert names[len(HOSTILE) :] == [f"{kind}-Toy-v0-ppo.pdf" for kind in kinds]
    assert all(re.fullmatch(r"arm-Toy-v0-ppo\+[\w=-]+\.pdf", name, re.ASCII) for name in names[: len(HOSTILE)])
    assert [path.stem for path in sorted(hostile.glob("figures/*.png"))] == [name[:-4] for name in names]
    assert sorted(path.name for path in hostile.parent.iterdir()) == ["report", "study.json", "toy"]


def test_names_stay_text_in_the_page_which_needs_no_other_file(hostile):
    page = (hostile / "index.html").read_text("utf-8")
    assert all(f"<td>{html.escape(arm)}</td>" in page for arm in HOSTILE)
    assert "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"#][^"]*)', page)} == {"data:"}
    assert page.count("<img") == len(list(hostile.glob("figures/*.png")))


def test_no_cell_of_any_csv_is_a_formula(hostile):
    cells = {
        cell
        for path in hostile.rglob("*.csv")
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    assert "'=1+1" in cells
    assert all(np.isfinite(float(cell)) for cell in cells if cell.startswith(tuple("=+-@")))


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_the_tables_compile_and_names_stay_text_there_and_in_the_figures(hostile):
    inputs = "\n\n".join(rf"\input{{{path.as_posix()}}}" for path in sorted(hostile.glob("tables/*.tex")))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True, stdin=subprocess.DEVNULL
    )
    paper, figure = (
        subprocess.check_output(["pdftotext", "-layout", pdf, "-"], encoding="utf-8")
        for pdf in ("paper.pdf", hostile / "figures" / "returns-Toy-v0-ppo.pdf")
    )
    assert all(text in paper for text in ["b & <c>", r"\x", "=1+1", "../up", "[*x]|%#", "{--", "λ", "Holm"])
    assert all(f"{arm} (n=3)" in figure for arm in HOSTILE)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_every_picture_and_name(hostile):
    probe = """<script>onload = () => document.title = JSON.stringify([
        [...document.images].filter(image => image.naturalWidth).length, document.querySelector("td").innerText,
        document.documentElement.scrollWidth <= innerWidth])</script>"""
    Path("page.html").write_text((hostile / "index.html").read_text("utf-8") + probe, encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--window-size=500,800"]
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={Path('profile').resolve()}",
        "--dump-dom",
        Path("page.html").resolve().as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=120).stdout
    assert html.unescape(re.search("<title>(.*)</title>", shown)[1]) == f'[{len(HOSTILE) + 5},"a_b & <c>",true]'


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1).filter(str.strip))
def test_markdown_shows_any_name_as_it_is(name):
    from markdown_it import MarkdownIt

    table = escaping.markdown(escaping.Table("caption", ["arm", "n"], [[name, "1"]], "lr"))
    cells = re.findall("<td[^>]*>(.*?)</td>", MarkdownIt().enable(["table", "strikethrough"]).render(table))
    assert cells == [html.escape(" ".join(name.split()), quote=False).replace('"', "&quot;"), "1"]


@given(st.lists(st.lists(st.text(max_size=3), min_size=1, max_size=2).map(tuple), unique=True))
def test_file_names_are_safe_and_distinct(names):
    stems = escaping.file_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"[\w=-]*", stem, re.ASCII) for stem in stems)


def test_the_curves_show_the_mean_the_interval_and_the_random_policy():
    store({"a": [[(10, 1), (510, 11)], [(11, 3), (511, 13)]]}, random=2.5)
    drawn = pictures()
    [axes] = drawn["returns-Toy-v0-ppo"].draw().axes
    curve, random = axes.lines
    assert curve.get_ydata().tolist() == [2] * 25 + [12] * 25
    assert list(random.get_ydata()) == [2.5, 2.5]
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((2 - 12.706, 12 + 12.706), abs=1e-3)
    panels = drawn["arm-Toy-v0-ppo+a"].draw().axes
    assert {axes.get_ylabel(): axes.lines[0].get_ydata()[-1] for axes in panels} == {
        "Episode return": 12,
        "Loss": 3,
        "Policy loss": 1,
        "Value loss": 400,
    }


def test_every_seed_is_a_dot_and_the_forest_fills_what_is_decided():
    store(
        {"none": flat(1, 2, 4), "up": flat(11, 12.1, 14), "wild": [*flat(9, 1), {"episodes": [], "status": "diverged"}]}
    )
    drawn = pictures()
    [axes] = drawn["seeds-Toy-v0-ppo"].draw().axes
    marked = [(line.get_marker(), list(line.get_xdata())) for line in axes.lines if line.get_marker() != "None"]
    assert marked == [("o", [1, 2, 4]), ("o", [11, 12.1, 14]), ("o", [9, 1]), ("x", [1])]
    _, bar, decided, _, undecided = drawn["effects-Toy-v0-ppo"].draw().axes[0].lines
    assert bar.get_xdata() == pytest.approx(stats.ttest_rel([11, 12.1, 14], [1, 2, 4]).confidence_interval())
    assert (decided.get_markerfacecolor(), undecided.get_markerfacecolor()) == (decided.get_color(), "white")


def test_eleven_arms_have_their_own_looks_and_panels_and_a_legend_that_fits():
    store({f"a long name for arm number {at}": sound(str(at), 2) for at in range(11)})
    experiment, drawn = gather("out"), pictures()
    looks = style.looks(experiment.results, experiment.baseline).values()
    assert len({(look.color, look.dash) for look in looks}) == len({look.marker for look in looks}) == 11
    assert [len(axes.collections) for axes in drawn["facets-Toy-v0-ppo"].draw().axes] == [2] * 10
    with style.paper_style():
        figure = drawn["returns-Toy-v0-ppo"].draw()
        figure.draw_without_rendering()
    legend, panel = figure.legends[0].get_window_extent(), figure.axes[0].get_window_extent()
    assert figure.bbox.count_contains(legend.corners()) == 4
    assert panel.x1 < legend.x0
    assert panel.width > 3 * style.DPI


def test_the_figures_of_sweeps_designs_and_aggregates_show_their_tables():
    every_feature()
    experiment, drawn = gather("out"), pictures()
    final = experiment.summary.query("metric == 'final' and env == 'A-v0' and arm == 'none'")
    [axes] = drawn["sweep-A-v0-ppo-tuned"].draw().axes
    assert (axes.get_xscale(), axes.lines[1].get_xydata().tolist()) == (
        "log",
        [[0.1, final["mean"].iloc[0]], [1, final["mean"].iloc[1]]],
    )

    iqm = experiment.aggregates.query("point == 'lr=1' and arm == 'b' and statistic == 'iqm'").iloc[0]
    assert list(drawn["aggregates-all-ppo-lr=1"].draw().axes[0].lines[0].get_xdata()) == [iqm["low"], iqm["high"]]
    shares = experiment.profiles.query("point == 'lr=1' and arm == 'b'")["share"].tolist()
    assert drawn["profiles-all-ppo-lr=1"].draw().axes[0].lines[0].get_ydata().tolist() == shares
    progress = drawn["progress-all-ppo-lr=1"].draw().axes[0].lines[1].get_ydata()
    assert progress == pytest.approx(np.linspace(0.1, 1, 10), abs=0.15)

    effects = experiment.factorial.query("env == 'A-v0' and point == 'lr=1' and metric == 'final'")["effect"].tolist()
    dots = drawn["factorial-A-v0-ppo-lr=1"].draw().axes[0].lines[2::2]
    assert [dot.get_xdata()[0] for dot in dots] == effects
    off, on = (
        np.diff(each[0].get_ydata())[0] for each in drawn["interactions-A-v0-ppo-lr=1"].draw().axes[0].containers
    )
    assert on - off == pytest.approx(effects[2])
    evaluation = drawn["evaluation-A-v0-ppo-lr=1"].draw().axes[0].lines[0]
    assert evaluation.get_xydata() == pytest.approx(np.array([[500, 1 / 3], [1000, 90 / 7]]))
    panels = drawn["diagnostics-A-v0-ppo-lr=1"].draw().axes
    assert [axes.get_ylabel() for axes in panels] == ["Entropy", "Reward scale", "Reward clip rate"]


def test_a_large_study_names_the_figures_that_it_goes_without():
    for env in range(14):
        store({arm: sound(arm, 1) for arm in ("none", "a", "b")}, env=f"E{env}-v0")
    chapters = outline.chapters(gather("out"))
    (some, [note]), (every, notes) = (outline.to_draw(chapters, choice, runs=42) for choice in ("auto", "all"))
    assert {picture.kind for picture in every} - {picture.kind for picture in some} == {"arm", "diagnostics"}
    assert ("42 arm-* and 14 diagnostics-*" in note, notes) == (True, [])


def test_the_page_leads_with_the_answer_and_the_methods_come_from_the_manifests():
    ours = {"train": {"lr": 0.1, "epochs": 3}, "evaluation": {"episodes": 7, "deterministic": False}}
    arms = {
        arm: sound(arm, final=final, settings=ours, evaluations=[(1000, 1)])
        for arm, final in [("none", 100), ("up", 150), ("same", 100)]
    }
    store(arms, report={"labels": {"up": "Scaled"}})
    analysis.report("out", figures="none")
    page = Path("out/report/index.html").read_text("utf-8")
    assert re.search(r"The answer.*Better than none: Scaled \(\+\d+\.\d\)\. Undecided: same\..*Audit", page, re.DOTALL)
    tables = {name: content.decode() for name, content in files("out/report/tables").items()}
    assert tables["hyperparameters.csv"].splitlines()[:4] == ["setting,PPO: Toy-v0", "steps,1000", "lr,0.1", "epochs,3"]
    assert "| Scaled | reward: up (limit = 1) |" in tables["arms.md"]
    for fact in [
        "2 arms",
        "n = 6 seeds",
        "1,000 steps",
        "torch 2.0",
        "7 episodes",
        "sampled actions",
        "paired by seed",
    ]:
        assert fact in tables["methods.md"]


def test_the_same_results_give_the_same_bytes_and_a_new_report_clears_only_its_own_stale_files():
    store({"a": flat(1, 2)})
    analysis.report("out")
    analysis.report("out", out="again")
    assert files("again") == files("out/report")
    Path("again/figures/mine.pdf").touch()
    analysis.report("out", out="again", figures="none")
    assert list(files("again/figures")) == ["mine.pdf"]


def test_a_packed_copy_gives_the_same_tables_and_holds_nothing_else(ablate):
    every_feature()
    Path("out/a/ppo/0lr=1/seed-0/checkpoint.safetensors").write_bytes(bytes(10**5))
    status, said, _ = ablate("pack", "out", "--out", "packed")
    assert (status, "only the names: 4" in said) == (0, True)
    assert sorted(files("packed")) == ["curves.csv.gz", "pack.json", "runs.jsonl.gz", "scores.csv"]
    assert sum(map(len, files("packed").values())) < 60 * 1000
    analysis.pack("packed", out="twice")
    assert files("twice") == files("packed")
    for source in ("out", "packed"):
        analysis.report(source, figures="none", baseline="a")
    assert files("packed/report") == files("out/report")
    assert {"aggregates.csv", "sensitivity.csv", "factorial.csv", "tables/scales.tex"} < set(files("out/report"))


def test_packing_loses_nothing_and_a_damaged_copy_is_refused():
    store({"a": flat(1, 2)})
    store({"a": flat(1)}, root="fewer")
    analysis.pack("fewer", out="packed")
    analysis.pack("out", out="packed")
    for out, message in {"packed": "would be lost, such as Toy-v0, PPO, arm a, seed 1", "out": "is not empty"}.items():
        with pytest.raises(analysis.InputError, match=message):
            analysis.pack("fewer", out=out)
    with pytest.raises(analysis.InputError, match="keeps no single episodes"):
        analysis.load("packed")
    Path("packed/curves.csv.gz").write_bytes(Path("packed/curves.csv.gz").read_bytes()[:-9])
    with pytest.raises(analysis.InputError, match=r"curves\.csv\.gz cannot be read"):
        analysis.summary("packed")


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


def test_the_benchmark_reports_on_its_study_without_torch():
    reporting.write_study(Path("large"), reporting.Shape(envs=1, seeds=2))
    check = "import sys, analysis; analysis.report('large', figures='none'); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", f"import sys; sys.path[:0] = [{str(ROOT)!r}]; {check}"]).strip()
        == b"False"
    )
    assert len(pd.read_csv("large/report/scores.csv")) == 40


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_study_with_nothing_to_score_or_compare_is_still_drawn():
    wild = {"episodes": [], "status": "diverged", "steps": 5, "updates": {}}
    store({"none": [wild], "endless": [[], []]}, random=None)
    for env in range(4):
        store({"none": flat(1)}, env=f"E{env}-v0")
    assert analysis.report("out", figures="none")["n"].tolist() == [0] * 4 + [1] * 8
    figures = {name: each.draw() for name, each in pictures().items() if "Toy" in name or "-all-" in name}
    assert not figures["returns-Toy-v0-ppo"].axes[0].lines
    assert "There is nothing to compare yet." in Path("out/report/index.html").read_text("utf-8")


def test_the_manual_has_every_column_figure_and_finding_and_its_example_runs():
    manual = (ROOT / "docs" / "report.md").read_text("utf-8")
    every_feature("results/mine")
    store({"none": flat(1, 2), "rbs": flat(2, 4)}, env="C-v0", root="results/mine", **DESIGN)
    exec(re.search("```python\n(.*?)```", manual, re.DOTALL)[1], {})
    tables = list(Path("paper").glob("*.csv"))
    assert len(tables) == 8
    assert all(f"| `{path.name}` | `{path.read_text().splitlines()[0]}`" in manual for path in tables)
    kinds = {picture.kind for picture in pictures("packed").values()} | set(CHECKS)
    assert [kind for kind in kinds if f"`{kind}`" not in manual] == []
