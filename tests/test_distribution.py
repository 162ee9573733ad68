"""What a user gets: the wheel."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.studies import ROOT


def test_the_wheel_runs_the_quickstart_outside_the_checkout(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    program = (
        "import ablation, analysis; from ablation.cli import app; print(ablation.__file__, analysis.__file__); "
        "app(['init'], standalone_mode=False); "
        "app('run quickstart --seeds 2 --steps 512 --jobs 1 --only algo=ppo'.split())"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.count(str(tmp_path / "site")) == 2
    assert Path("site/ablation/experiments/quickstart.toml").is_file()
    assert Path("results/quickstart/report/index.html").is_file()
