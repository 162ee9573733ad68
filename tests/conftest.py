import pytest
from hypothesis import settings

from ablation.cli import main
from ablation.training.numerics import reproducible

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def numerics():
    with reproducible():
        yield


@pytest.fixture
def ablate(capsys):
    """Run the command line in this process, and return its exit status, output and error output."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call
