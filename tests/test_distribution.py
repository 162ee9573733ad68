"""What a user gets: the wheel."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from ablation.kernels import library
from tests.launch.faulty import manifests
from tests.studies import ROOT


def test_without_a_compiler_the_wheel_is_pure_and_has_the_kernels_source(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert wheel.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {Path(name).suffix for name in archive.namelist() if "/kernels/" in name} == {".py", ".c", ".h"}


@pytest.mark.slow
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
