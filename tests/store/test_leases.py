"""Locks and leases on file systems that have no `flock`, or keep it to one machine."""

import errno
import os
import socket
import time
from pathlib import Path

import pytest

from ablation.errors import InputError
from ablation.store import leases, lock

fcntl = pytest.importorskip("fcntl")
ROOT = Path("out")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused_and_gets_no_marker(number, monkeypatch):
    def unsupported(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(InputError, match=r"has no file locks \(flock: "), lock.hold(Path("results/study")):
        pass
    assert list(Path().iterdir()) == []
    Path("copied.lock").touch()
    assert not lock.is_held(Path("copied.lock"))


@pytest.fixture
def elsewhere(monkeypatch):
    """The leases of a launch on another machine and of its worker, whose locks do not show here."""
    ROOT.mkdir()
    with monkeypatch.context() as there:
        there.setattr(socket, "gethostname", lambda: "another-node")
        launch = leases.Lease(ROOT, "study")
        worker = leases.Lease(ROOT, "study", ["run"], launch.name)
    monkeypatch.setattr(lock, "is_held", lambda path: False)
    yield launch, worker
    worker.release()
    launch.release()


def age(seconds):
    for path in ROOT.glob(".leases/*"):
        os.utime(path, (time.time() - seconds,) * 2)


def test_another_machines_leases_survive_a_sweep_and_keep_their_runs(elsewhere):
    leases.sweep(ROOT)
    assert leases.studies(ROOT) == {"study"}
    with leases.claim(ROOT, "study", ["run", "other"]) as keys:
        assert keys == {"other"}


def test_they_end_when_their_launch_no_longer_renews_its_own(elsewhere):
    elsewhere[0]._released.set()
    age(91)
    assert leases.claimed(ROOT) == set()
    leases.sweep(ROOT)
    assert list(ROOT.glob(".leases/*")) == []


def test_a_launch_keeps_renewing_its_lease(monkeypatch):
    ROOT.mkdir()
    monkeypatch.setattr(leases, "_RENEWAL", 0.001)
    launch = leases.Lease(ROOT, "study")
    age(1000)
    deadline = time.monotonic() + 60
    while (ROOT / f".leases/{launch.name}.json").stat().st_mtime < time.time() - 500:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    launch.release()


def test_where_the_launchs_lock_shows_a_dead_workers_runs_are_free_at_once(elsewhere, monkeypatch):
    monkeypatch.setattr(lock, "is_held", lambda path: path.stem == elsewhere[0].name)
    assert (leases.studies(ROOT), leases.claimed(ROOT)) == ({"study"}, set())


def test_on_its_own_machine_a_killed_launch_leaves_nothing_to_wait_for(elsewhere, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    assert leases.studies(ROOT) == set()
