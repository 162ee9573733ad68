"""--scheduler, against a real Dask scheduler and two worker processes on 127.0.0.1."""

import socket
import sys
from functools import partial
from pathlib import Path

import dask.config as dask_config
import pytest
from distributed import LocalCluster

import ablation
from ablation.launch.workers import dask
from ablation.store import leases
from tests.launch.faulty import FAULTY, run
from tests.studies import EVERY_SITE, PLUGINS, learned, write_study

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="kills processes")


def local_cluster(workers, env=None, **options):
    return LocalCluster(
        env={"CUDA_VISIBLE_DEVICES": ""} | (env or {}),
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
        **options,
    )


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """Dask starts a killed one again."""
    folder = tmp_path_factory.mktemp("cluster")
    with local_cluster(2, env={"ABLATE_CUE": str(folder / "cue")}, local_directory=str(folder)) as started:
        yield started.scheduler_address, folder


def test_workers_with_other_software_are_refused(two_workers, monkeypatch):
    write_study()
    ours = dask.software()
    monkeypatch.setattr(dask, "software", lambda: ours | {"rl-ablation": "9.9"})
    with pytest.raises(ablation.InputError, match=r"worker at tcp://127.0.0.1:\d+ has rl-ablation .*, not 9\.9"):
        run(scheduler=two_workers[0])
    assert not Path("out/study.json").exists()


def test_a_worker_killed_mid_run_changes_no_byte(two_workers, monkeypatch):
    address, folder = two_workers
    monkeypatch.setenv("ABLATE_CUE", str(folder / "cue"))
    write_study(arms={"all": EVERY_SITE, "victim": EVERY_SITE | {"advantage": f"{FAULTY}:KillsOnce"}})
    run("local")
    (folder / "cue").touch()
    runs = run(folder / "out", scheduler=address, jobs=2, checkpoint_every=0)
    assert (folder / "killed").exists()
    assert runs[["status", "resumes"]].to_numpy().tolist() == [["done", 0]] * 2 + [["done", 1]] * 2
    assert learned(folder / "out") == learned("local")
    assert (
        Path(folder, "out/CartPole-v1/random.json").read_bytes() == Path("local/CartPole-v1/random.json").read_bytes()
    )


def test_a_job_that_always_kills_its_worker_ends_as_failed(two_workers, ablate):
    study = write_study(seeds=1, arms={"fatal": {"advantage": f"{PLUGINS}:KillsItsProcess"}, "none": {}})
    status, out, _ = ablate("run", study, "--scheduler", two_workers[0], "--cohort", 1, "--no-report")
    assert status == 1
    assert "Runs: 1 done, 1 failed" in out
    assert "arm fatal, seed 0: a worker process was killed" in out


def test_a_worker_objects_to_a_folder_or_a_lock_that_it_does_not_see(monkeypatch):
    monkeypatch.setattr(dask, "_FILE_DELAY", 0)
    Path("out").mkdir()
    lease = leases.Lease(Path("out"), "study")
    survey = partial(dask._survey, lease=lease.name, expected=dask.software(), device="cpu")
    assert "does not see elsewhere; choose an --out" in survey(Path("elsewhere")).objection
    monkeypatch.setattr(leases.lock, "is_held", lambda path: False)
    assert "does not see this launch's file lock" in survey(Path("out")).objection
    lease.release()


def test_each_worker_of_a_machine_gets_its_own_gpu():
    seats = []
    for address, machine in enumerate("aabab"):
        seats.append(dask.seat_for(str(address), dask._Survey(None, ["cuda:0", "cuda:1"], machine), seats))
    assert [seat.device for seat, _ in seats] == ["cuda:0", "cuda:1", "cuda:0", "cuda:0", "cuda:1"]


def test_a_cluster_without_workers_or_a_scheduler_is_bad_input(monkeypatch):
    write_study()
    monkeypatch.setattr(dask, "PATIENCE", 0)
    with local_cluster(0) as empty, pytest.raises(ablation.InputError, match="no worker joined"):
        run(scheduler=empty.scheduler_address)
    with socket.socket() as deaf, dask_config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ablation.InputError, match="no Dask scheduler answers"):
            run("never", scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert not Path("never").exists()


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    write_study()
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ablation.InputError, match=r'pip install "\.\[dask\]"'):
        run(scheduler="tcp://127.0.0.1:1")
