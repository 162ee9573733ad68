"""A report replaces the last report's files and no others, and appears whole or not at all."""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import analysis
from analysis.writing import WRITTEN, publishing
from tests.analysis.folders import flat, store
from tests.studies import files

OUT = Path("paper")
NAMES = ("index.html", "summary.csv", "scores.csv", "tables/methods.tex", "figures/main.pdf")
shared_or_not = pytest.mark.parametrize("shared", [False, True], ids=["its own folder", "beside the user's files"])


def write(folder, text, names=NAMES):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(text, names=NAMES, out=OUT, sources=(), during=lambda: None):
    with publishing(out, sources) as draft:
        write(draft, text, names)
        during()


def visible(folder=OUT):
    return {name: data.decode() for name, data in files(folder).items() if not name.startswith(".")}


def earlier(shared):
    """Returns the user's files."""
    publish("old", (*NAMES, "figures/stale.pdf"))
    write(OUT, "mine", own := ["main.tex", "figures/mine.pdf"] * shared)
    return dict.fromkeys(own, "mine")


@shared_or_not
def test_a_report_replaces_the_last_and_leaves_its_snapshot(shared):
    mine = earlier(shared)
    OUT.chmod(0o750)
    shutil.copytree(OUT, "snapshot", copy_function=os.link)
    before = files("snapshot")
    publish("new")
    assert files(OUT).keys() == {*NAMES, *mine, WRITTEN}
    assert visible() == dict.fromkeys(NAMES, "new") | mine
    assert files("snapshot") == before
    assert (OUT.stat().st_mode & 0o777, sorted(path.name for path in Path().iterdir())) == (
        0o750,
        ["paper", "snapshot"],
    )


def test_the_working_directory_a_link_to_the_folder_and_an_empty_folder_of_the_users_stay(monkeypatch):
    publish("old")
    Path("link").symlink_to(OUT)
    (OUT / "figures" / "empty").mkdir()
    publish("linked", out=Path("link"))
    assert (Path("link").is_symlink(), set(visible().values())) == (True, {"linked"})
    (OUT / "figures" / "empty").rmdir()
    monkeypatch.chdir(OUT)
    publish("here", out=Path())
    assert Path("index.html").read_text() == "here"


def test_a_report_by_the_released_version_is_ours():
    write(OUT, "old", (*NAMES, "figures/stale.pdf", "figures/mine.pdf", "../outside"))
    (OUT / WRITTEN).write_text(
        json.dumps([*NAMES[1:], "figures/stale.pdf", "../outside", str(Path("outside").resolve())])
    )
    publish("new")
    assert visible() == dict.fromkeys(NAMES, "new") | {"figures/mine.pdf": "old"}
    assert Path("outside").read_text() == "old"


def test_an_edited_file_that_the_new_report_lacks_is_the_users():
    earlier(shared=False)
    (OUT / "figures/stale.pdf").write_text("retouched")
    publish("new")
    assert visible()["figures/stale.pdf"] == "retouched"


def linked(name):
    publish("old")
    (OUT / name).rename("elsewhere")
    (OUT / name).symlink_to(Path("elsewhere").resolve())


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda: write(OUT, "mine", ["index.html"]), r"index\.html was not written by"),
        (lambda: write(OUT, "mine", ["tables/methods.tex"]), r"methods\.tex was not written by"),
        (lambda: write(OUT, "[]", [WRITTEN]), r"files\.json was not written by"),
        (lambda: write(OUT, "mine", ["scores.csv/inner"]), r"scores\.csv was not written by"),
        (lambda: (publish("old"), write(OUT, "edited", ["tables/methods.tex"])), r"methods\.tex has been edited"),
        (lambda: write(OUT, "mine", ["tables"]), "tables is a file"),
        (lambda: write(OUT, "{}", ["pack.json"]), "is a packed copy"),
        (lambda: OUT.write_text("mine"), "cannot write to paper"),
        (lambda: linked("scores.csv"), r"scores\.csv is a link"),
        (lambda: linked("figures"), "figures is a link"),
        (lambda: (OUT.mkdir(), (OUT / "index.html").symlink_to("nowhere")), r"index\.html is a link"),
    ],
)
def test_no_other_file_is_changed(prepare, message):
    prepare()
    before = files("."), sorted(Path().rglob("*"))
    with pytest.raises(analysis.InputError, match=message):
        publish("new")
    assert (files("."), sorted(Path().rglob("*"))) == before


@pytest.mark.parametrize("name", ["scores.csv", "figures/stale.pdf"])
def test_a_file_that_was_read_stays_even_if_a_report_wrote_it(name):
    earlier(shared=False)
    Path("alias").symlink_to(OUT / name)
    with pytest.raises(analysis.InputError, match="would overwrite alias"):
        publish("new", sources=[Path("alias")])


def test_a_report_does_not_hide_the_logs_that_it_was_made_from():
    write(Path("logs"), "", ["a/seed0.csv"])
    for out in ("logs", "logs/a"):
        with pytest.raises(analysis.InputError, match="among its own logs"):
            publish("new", out=Path(out), sources=[Path("logs")])
    for text in ("first", "second"):
        publish(text, out=Path("logs/report"), sources=[Path("logs")])


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), OSError),
        (OSError(errno.EACCES, "Permission denied"), analysis.InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_report_that_fails_leaves_what_was_there(fault, raised):
    def fail():
        raise fault

    earlier(shared=True)
    before = files("."), sorted(Path().rglob("*"))
    for out in (OUT, Path("new/deeper")):
        with pytest.raises(raised):
            publish("new", out=out, during=fail)
    assert (files("."), sorted(Path().rglob("*"))) == before


def stopped_at(step, signal_number):
    """Whether a process that publishes got the signal, which comes before its change to the disk of that number."""
    if not (child := os.fork()):
        steps = itertools.count()

        def hook(event, _):
            if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link") and next(steps) == step:
                signal.pthread_kill(threading.main_thread().ident, signal_number)

        sys.addaudithook(hook)
        try:
            publish("new")
        finally:
            os._exit(next(steps) > step)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.slow
@shared_or_not
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_kill_at_any_step_never_mixes_two_reports_and_the_next_one_clears_up(shared, signal_number):
    old, new = dict.fromkeys((*NAMES, "figures/stale.pdf"), "old"), dict.fromkeys(NAMES, "new")
    seen = []
    for step in itertools.count():
        mine = earlier(shared)
        stopped = stopped_at(step, signal_number)
        seen.append(left := {name: text for name, text in visible().items() if name not in mine})
        if left not in (old, new):
            # No system call moves several files into a folder at once.
            assert (shared or sys.platform != "linux", signal_number) == (True, signal.SIGKILL)
            assert "index.html" not in left
            assert len(set(left.values())) < 2
        publish("next")
        assert files(".").keys() == {f"paper/{name}" for name in (*NAMES, *mine, WRITTEN)}
        if not stopped:
            break
    assert (seen[0], seen[-1], len(seen) > 10) == (old, new, True)


def test_ctrl_c_while_a_thread_starts_leaves_a_whole_report(monkeypatch):
    mine = earlier(shared=True)
    start, rename, started = threading.Thread.start, Path.rename, []

    def interrupted(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    monkeypatch.setattr(Path, "rename", lambda *paths: (time.sleep(0.05), rename(*paths)))
    with pytest.raises(KeyboardInterrupt):
        publish("new")
    started[0].join()
    assert visible() == dict.fromkeys((*NAMES, "figures/stale.pdf"), "old") | mine


@shared_or_not
def test_reports_at_once_take_turns(shared):
    mine = earlier(shared)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda text: publish(text, (*NAMES, f"figures/{text}.pdf")), "abcd"))
    last = visible()["index.html"]
    assert visible() == dict.fromkeys((*NAMES, f"figures/{last}.pdf"), last) | mine


@pytest.mark.slow
@pytest.mark.parametrize("command", [("report", "--figures", "none"), ("pack",)])
def test_a_full_disk_is_status_1_and_a_bad_folder_status_2(ablate, command):
    resource = pytest.importorskip("resource")
    store({"a": flat(*range(30))})
    assert ablate(*command, "out", "--out", OUT)[0] == 0
    before, limits = files(OUT), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        status, _, error = ablate(*command, "out", "--out", OUT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "cannot write to paper" in error, files(OUT)) == (1, True, before)
    assert ablate(*command, "out", "--out", OUT / "scores.csv" / "below")[0] == 2


@pytest.mark.slow
def test_the_command_keeps_its_reference_file(ablate):
    store({"a": flat(1, 2)})
    write(OUT, "env,random,reference\nToy-v0,0,5\n", ["scores.csv"])
    (OUT / WRITTEN).write_text(json.dumps(NAMES[1:]))
    status, _, error = ablate("report", "out", "--out", OUT, "--reference", OUT / "scores.csv", "--figures", "none")
    assert (status, "would overwrite paper/scores.csv" in error) == (2, True)
