"""The exit statuses of docs/commands.md, and printing whatever users have named things."""

import errno
import io
import signal
import sys
from pathlib import Path

import pytest

import ablation
from ablation.cli import main, terminal
from analysis.reporting import folder
from tests.studies import write_study

SCORES = "arm,seed,return\nnone,0,1\nnone,1,2\n{0},0,3\n{0},1,5\n"


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("trouble", "expected", "message"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130, ""),
        (lambda: signal.raise_signal(signal.SIGTERM), 130, ""),
        (lambda: fail(OSError(errno.ENOSPC, "No space left on device")), 1, "No space left on device"),
        (lambda: fail(MemoryError()), 1, "error: out of memory\n"),
    ],
    ids=["SIGINT", "SIGTERM", "disk", "memory"],
)
def test_a_report_that_is_cut_short(ablate, monkeypatch, trouble, expected, message):
    Path("scores.csv").write_text(SCORES.format("mine"))
    monkeypatch.setattr(folder, "write_report", lambda *arguments, **keywords: trouble())
    handler = signal.getsignal(signal.SIGTERM)
    status, _, error = ablate("report", "scores.csv", "--out", "report")
    assert status == expected
    assert message in error
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.slow
def test_a_report_that_is_refused_after_training_is_no_bad_input(ablate):
    ablation.run(write_study(), jobs=1, report=False)
    Path("results/study/report").mkdir()
    Path("results/study/report/index.html").write_text("mine")
    status, _, error = ablate("run", "study.toml")
    assert (status, Path("results/study/report/index.html").read_text()) == (1, "mine")
    assert "the runs are stored, but" in error
    assert "index.html was not written by" in error


def test_an_unknown_command_or_flag_is_bad_input(ablate):
    assert [ablate(*words)[0] for words in (["train"], ["run"], ["run", "quickstart", "--job", "1"])] == [2, 2, 2]


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out(monkeypatch):
    Path("scores.csv").write_text(SCORES.format("κ"), encoding="utf-8")
    screen = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", screen)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["compare", "scores.csv", "κ", "none"])
    assert b"\\u03ba" in screen.detach().getvalue()


def test_control_characters_do_not_reach_the_terminal(capsys):
    name = "a\x1b[2Jb"
    terminal.say(name)
    terminal.console().print(terminal.table([name], [[name]]))
    out = capsys.readouterr().out
    assert (out.count("\x1b"), out.count("a\\x1b[2Jb")) == (0, 3)
