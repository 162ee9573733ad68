"""What a user gets: the wheel and the benchmark."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from ablation.kernels import library
from benchmarks import sides, speed
from tests.launch.faulty import manifests
from tests.studies import ROOT


def test_without_a_compiler_the_wheel_is_pure_and_has_the_kernels_source(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert wheel.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {Path(name).suffix for name in archive.namelist() if "/kernels/" in name} == {".py", ".c", ".h"}


def test_the_wheel_runs_the_quickstart_outside_the_checkout(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    program = (
        "import ablation, analysis; from ablation.cli import app; print(ablation.__file__, analysis.__file__); "
        "app(['init'], standalone_mode=False); "
        "app('run quickstart --seeds 2 --steps 512 --jobs 1 --only algo=ppo'.split())"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "ABLATE_CACHE": "cache", "CC": "no-such-cc"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.count(str(tmp_path / "site")) == 2
    assert {each["kernel"] for each in manifests("results/quickstart")} == {library.instructions()}
    assert Path("site/ablation/experiments/quickstart.toml").is_file()
    assert Path("results/quickstart/report/index.html").is_file()


@pytest.mark.parametrize("side", [sides.ablate, sides.stable_baselines])
def test_both_sides_of_the_benchmark_train_and_log(side, tmp_path, numerics, monkeypatch):
    monkeypatch.setenv("ABLATE_REPLAY", "1")  # so that the benchmark's own setting is undone afterwards
    assert side(sides.Work("CartPole-v1", "ppo", seeds=2, steps=1024), tmp_path) > 0
    logs = [path for path in tmp_path.rglob("*.csv") if len(path.read_text().splitlines()) > 1]
    assert len(logs) >= 4


def test_every_benchmark_is_a_valid_study(tmp_path):
    for case in speed.CASES.values():
        assert {name for row in case.rows for name in (row.side, row.peer)} == set(case.sides)
        assert all(work.settings(tmp_path).steps == work.steps for _, work in case.sides.values())


def test_the_gpu_benchmark_has_a_quick_mode():
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.gpu", "--quick"], cwd=ROOT, text=True)
    rates = re.findall(
        r"^\| (?:Pacman|CartPole) A2C[^|]*\| ([1-9][\d,]*) \|[^|]+\| ([1-9][\d,]*) \|", output, re.MULTILINE
    )
    assert len(rates) == 2
