"""--scheduler, against a real Dask scheduler and two worker processes on 127.0.0.1."""

import signal
import socket
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import dask.config as dask_config
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import ablation
from ablation.launch.scheduling import stalls
from ablation.launch.workers import dask
from ablation.store import leases
from tests.launch.faulty import FAULTY, only_true_stalls, run
from tests.studies import EVERY_SITE, PLUGINS, learned, write_study

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="kills processes")]

LIMIT = 2_000_000_000  # bytes a worker
SMALL = {"algos": ["a2c"], "seeds": 1, "steps": 80, "evaluation": {"episodes": 0}}
QUARTER = """
from ablation import Normalizer

DIVISOR = 4

class Quarter(Normalizer):
    site = "reward"

    def apply(self, state, x, context):
        return x / DIVISOR
"""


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
    cue = {"ABLATE_CUE": str(folder / "cue")}
    with local_cluster(2, env=cue, local_directory=str(folder), memory_limit=LIMIT) as started:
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


def test_a_class_from_a_notebook_and_an_environment_with_a_child_process_train(two_workers):
    cell = {"__name__": "__main__"}
    exec(QUARTER, cell)
    study = SMALL | {"envs": [f"{FAULTY}:with_a_child_process"], "arms": {"a": {"reward": cell["Quarter"]}}}
    [row] = ablation.run(study, out="out", scheduler=two_workers[0], report=False).itertuples()
    assert row.status == "done"
    assert set(pd.read_csv(Path(row.folder, "updates.csv"))["reward.Quarter.scale"]) == {4}


def test_a_stalled_job_fails_and_the_others_go_on(two_workers, monkeypatch):
    only_true_stalls(monkeypatch)
    write_study(seeds=1, arms={"stuck": {"advantage": f"{FAULTY}:HangsInTraining"}, "none": {}})
    runs = run(scheduler=two_workers[0], cohort=1, stall_timeout=1).set_index("arm")
    assert runs["status"].to_dict() == {"stuck": "failed", "none": "done"}
    assert runs["reason"]["stuck"].startswith("stalled: HangsInTraining.apply (faulty.py")


@pytest.fixture
def pausing(two_workers, monkeypatch):
    """Has Dask pause the worker that is about to get a job, or with `all` both, and lists those that it paused."""
    paused, submit = [], dask.Cluster.submit

    def set_status(dask_worker, name):
        dask_worker.memory_manager.memory_pause_fraction = False if name == "paused" else 0.8
        dask_worker.status = type(dask_worker.status)[name]

    with Client(two_workers[0], set_as_default=False) as client:
        client.wait_for_workers(2)

        def arrange(which, then=lambda: None):
            def pause_first(self, seat, job):
                if not paused:
                    paused.extend(client.nthreads() if which == "all" else [seat.name])
                    client.run(set_status, name="paused", workers=paused)
                submit(self, seat, job)
                then()

            monkeypatch.setattr(dask.Cluster, "submit", pause_first)
            return paused

        yield arrange
        client.run(set_status, name="running")


def test_the_job_of_a_paused_worker_goes_to_another(two_workers, pausing):
    write_study()
    pausing("one")
    assert run(scheduler=two_workers[0], jobs=2)["status"].tolist() == ["done", "done"]
    assert Path("out/CartPole-v1/random.json").exists()


def test_a_launch_whose_workers_are_all_paused_ends_with_advice(two_workers, pausing, ablate):
    pausing("all")
    arguments = "run", write_study(), "--scheduler", two_workers[0], "--worker-wait", 0, "--no-report"
    status, out, error = ablate(*arguments)
    assert status == 1
    assert "raise their --memory-limit" in " ".join((out + error).split())
    status, _, error = ablate(*arguments)
    assert status == 2
    assert "Dask has paused every worker" in error


def test_a_stop_does_not_wait_for_a_job_that_never_begins(two_workers, pausing, monkeypatch):
    write_study()
    monkeypatch.setattr(stalls, "GRACE", 0)
    pausing("all", then=lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        run(scheduler=two_workers[0], jobs=2)


def test_a_workers_budget_ends_where_dask_would_pause_it(two_workers):
    Path("out").mkdir()
    lease = leases.Lease(Path("out"), "study")
    with closing(dask.Cluster(two_workers[0], "cpu", 2, print, 120)) as cluster:
        cluster.admit(Path("out").absolute(), lease.name)
        assert [survey.allowance for _, survey in cluster._seats.values()] == [0.8 * LIMIT] * 2
        assert cluster.memory <= 0.8 * LIMIT
    lease.release()


def test_the_workers_of_one_host_share_its_memory():
    def survey(host, memory, **limit):
        return dask._Survey(None, host=host, memory=memory, **limit)

    assert dask.memory_each([survey("a", 64)] * 4 + [survey("b", 20)]) == 16
    assert dask.memory_each([survey("a", 64, allowance=12)] * 4) == 12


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


def test_a_cluster_without_workers_or_a_scheduler_is_bad_input():
    write_study()
    with (
        local_cluster(0) as empty,
        pytest.raises(ablation.InputError, match=r"no worker joined within 0 s.*--worker-wait"),
    ):
        run(scheduler=empty.scheduler_address, worker_wait=0)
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
