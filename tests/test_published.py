"""The published results: their tables follow from their runs, and their runs from the study files."""

import gzip
import json
from pathlib import Path

import pytest

import analysis
from ablation.launch.launch import prepare
from ablation.launch.planning.existing import same_settings, with_stored_starts
from tests.studies import ROOT

PUBLISHED = ROOT / "results" / "published"
STUDIES = sorted({path.parents[1].name for path in PUBLISHED.glob("*/*/pack.json")})
CHANGES = {"paper-100k": {"evaluation.episodes": 0}}  # as in published.mk


def parts(study):
    return sorted(path.parent for path in (PUBLISHED / study).glob("*/pack.json"))


def tables(report):
    return {path.name: path.read_text("utf-8") for path in (Path(report) / "tables").glob("*.md")}


def test_there_are_published_results_of_under_20_mb():
    assert STUDIES
    assert sum(path.stat().st_size for study in STUDIES for part in parts(study) for path in part.iterdir()) < 20e6


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_the_committed_tables_are_those_of_the_committed_runs(study):
    analysis.report(parts(study), out="report", figures="none")
    assert tables("report") == tables(PUBLISHED / study / "report"), "run `make figures`"


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_the_committed_runs_are_whole_parts_of_the_study_file(study):
    planned = prepare(study, out=Path("unused"), device="cpu", overrides=CHANGES.get(study)).grid.runs
    for part in parts(study):
        with gzip.open(part / "runs.jsonl.gz", "rt") as file:
            manifests = [json.loads(line)["manifest"] for line in file]
        stored = {tuple(each[key] for key in planned[0].identity): each["settings"] for each in manifests}
        own = [run for run in planned if (run.env, run.algo) == (manifests[0]["env"], manifests[0]["algo"])]
        assert len(stored) == len(own)
        for run in own:
            settings = stored[tuple(run.identity.values())]
            assert same_settings(settings, with_stored_starts(run.settings, settings).model_dump())
