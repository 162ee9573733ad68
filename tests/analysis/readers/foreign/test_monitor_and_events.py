"""Monitor files and TensorBoard's event files, as their own libraries write them."""

import shutil
import sys
from pathlib import Path, PurePosixPath

import gymnasium
import pytest
from stable_baselines3.common.monitor import Monitor, load_results

import analysis
from analysis.readers.foreign import paths
from tests.studies import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Without --pattern:analysis.InputWarning")

SHARED = ROOT.parent / "shared" / "data"
START = '#{"t_start": 100.5, "env_id": "Toy-v0"}\nr,l,t\n'


def test_the_workers_of_a_run_are_merged_as_stable_baselines3_does():
    Path("logs/ppo/CartPole-v1_3").mkdir(parents=True)
    workers = [Monitor(gymnasium.make("CartPole-v1"), f"logs/ppo/CartPole-v1_3/{rank}") for rank in range(2)]
    for episode in range(6):
        worker = workers[episode % 2]
        worker.reset(seed=episode)
        while not any(worker.step(episode % 2)[2:4]):
            pass
    for worker in workers:
        worker.close()
    ours, theirs = analysis.load("logs"), load_results("logs/ppo/CartPole-v1_3")
    assert ours[["env", "arm", "seed"]].drop_duplicates().to_numpy().tolist() == [["CartPole-v1", "ppo", 3]]
    assert ours["step"].tolist() == theirs["l"].cumsum().tolist()
    assert ours["return"].tolist() == theirs["r"].tolist()


def test_workers_that_started_at_different_times_share_one_clock():
    Path("run").mkdir()
    Path("run/0.monitor.csv").write_text(f"{START}1,10,1.0\n3,10,9.0\n")
    Path("run/1.monitor.csv").write_text(f"{START.replace('100.5', '105.5')}2,5,0.5\n")
    assert analysis.load("run")[["step", "return"]].to_numpy().tolist() == [[10, 1], [15, 2], [25, 3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{START}1,10,1.0\n", "is a duplicate of"),
        (f"{START}2,10,2.0\n2,10,2.0\n", "line 4: a duplicate of an earlier row"),
        (f"{START}2,10,2.0\n2,1", "line 4: the row is cut off"),
        (START, "line 2: the file has a header but no rows"),
        ("r,l,t\n1,1,1\n", "line 1: a Monitor file starts with its t_start"),
        (f"{START.replace('Toy', 'Other')}1,1,1\n", "mixes Other-v0 and Toy-v0"),
    ],
)
def test_a_damaged_monitor_file_is_refused(content, message):
    Path("run").mkdir()
    Path("run/0.monitor.csv").write_text(f"{START}1,10,1.0\n")
    Path("run/1.monitor.csv").write_text(content)
    with pytest.raises(analysis.InputError, match=message):
        analysis.load("run")


@pytest.mark.parametrize(
    ("folder", "names"),
    [
        ("a2c-CartPole-v1", {"arm": "a2c"}),
        ("sb3", {"arm": "sb3"}),
        ("grad_clip/seed-12", {"arm": "grad_clip", "seed": "12"}),
        ("PPO_2", {"arm": "PPO", "seed": "2"}),
        ("old/runs/ALE/Pong-v5__ppo_atari__7__1700000000", {"env": "ALE/Pong-v5", "arm": "ppo_atari", "seed": "7"}),
    ],
)
def test_names_from_folders(folder, names):
    assert paths.guess(PurePosixPath(folder), "CartPole-v1") == names


@pytest.mark.skipif(not SHARED.is_dir(), reason="the published logs are not here")
def test_published_monitor_files():
    with pytest.warns(analysis.InputWarning, match="read as algo a2c, env Acrobot-v1"):
        episodes = analysis.load(SHARED / "monitor", pattern="{algo}-{env}").groupby(["arm", "env"])
    assert len(episodes) == 4
    for (arm, env), ours in episodes:
        theirs = load_results(SHARED / "monitor" / f"{arm}-{env}")
        assert (ours["return"].sum(), ours["step"].max()) == (theirs["r"].sum(), theirs["l"].sum())


def write_events(folder, final, **options):
    """As CleanRL does. Returns the file."""
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(folder) as writer:
        writer.add_text("hyperparameters", "|param|value|")
        for step, score in [(100, 1), (950, final - 1), (950, final + 1), (1000, final)]:
            writer.add_scalar("charts/episodic_return", score, step, **options)
            writer.add_scalar("charts/episodic_length", 7, step)
            writer.add_scalar("losses/value_loss", 0.5, step)
    return next(Path(folder).iterdir())


def test_cleanrl_event_files():
    write_events("runs/Toy-v0__ppo__1__1700000000", 10)
    write_events("runs/Toy-v0__ppo_rbs__2__1700000001", 20, new_style=True)
    scores = analysis.run_scores("runs")[["env", "arm", "seed", "final"]]
    assert scores.to_numpy().tolist() == [["Toy-v0", "ppo", 1, 10], ["Toy-v0", "ppo_rbs", 2, 20]]
    assert analysis.run_scores("runs", columns={"return": "charts/episodic_length"})["final"].tolist() == [7, 7]
    with pytest.raises(analysis.InputError, match="did you mean 'charts/episodic_return'"):
        analysis.run_scores("runs", columns={"return": "chart/episodic_return"})


def test_event_files_that_are_cut_off_damaged_or_copied(monkeypatch):
    path = write_events("run", 10)
    data = path.read_bytes()
    path.write_bytes(data[:-3])
    with pytest.warns(analysis.InputWarning, match="record 14 is cut off"):
        assert analysis.run_scores("run")["final"].tolist() == [10]
    at = data.index(b"episodic_return") + 17
    path.write_bytes(data[:at] + b"\x01" + data[at + 1 :])
    with pytest.raises(analysis.InputError, match="record 3: the file is damaged"):
        analysis.run_scores("run")
    path.write_bytes(data)
    shutil.copy(path, f"{path}.copy")
    with pytest.raises(analysis.InputError, match="repeats steps of"):
        analysis.run_scores("run")
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(analysis.InputError, match=r'pip install "\.\[tensorboard\]"'):
        analysis.run_scores("run")
