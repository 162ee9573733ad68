"""Environments and normalizers that misbehave on cue, and ways to stop a launch in this process."""

import itertools
import json
import os
import signal
from pathlib import Path

import gymnasium
import pytest
import torch

import ablation
from ablation import Normalizer
from ablation.training.recording import Recorder

FAULTY = Path(__file__).as_posix()


def unseeded():
    """What it shows does not follow from its seed. An episode has 30 steps."""
    env = gymnasium.make("MountainCar-v0", max_episode_steps=30)
    return gymnasium.wrappers.TransformObservation(env, lambda x: x + os.urandom(1)[0] / 255, env.observation_space)


class Outgrows(Normalizer):
    """Its state comes to have another type, shape and keys than `init` gave it."""

    site = "reward"

    def init(self, spec):
        return {"total": torch.zeros(())}

    def update(self, state, x, context):
        return {"total": state["total"] + x.double().sum(0) / 7, "seen": x.sum() > 0}

    def apply(self, state, x, context):
        return x / state["total"]


class Exits(Normalizer):
    site = "advantage"

    def apply(self, state, x, context):
        raise SystemExit(3)


class KillsOnce(Normalizer):
    """Kills the first process that trains with it after a checkpoint. The folder is the one beside ABLATE_CUE."""

    site = "advantage"

    def apply(self, state, x, context):
        cue = Path(os.environ["ABLATE_CUE"])
        if cue.exists() and any(cue.parent.glob("out/*/*/victim/*/checkpoint-*")):
            cue.rename(cue.with_name("killed"))
            os.kill(os.getpid(), signal.SIGKILL)
        return x


def run(out="out", **options):
    return ablation.run("study.toml", out=out, **{"jobs": 1, "device": "cpu", "report": False} | options)


def after_update(monkeypatch, count, action):
    """Call `action` once the launch has recorded `count` iterations. Returns the steps of all that it records."""
    record, calls, seen = Recorder.record, itertools.count(1), []

    def watched(self, iteration):
        record(self, iteration)
        seen.append(iteration.steps)
        if next(calls) == count:
            action()

    monkeypatch.setattr(Recorder, "record", watched)
    return seen


def interrupt(updates, **options):
    """Train until Ctrl-C comes, after this many iterations."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        seen = after_update(monkeypatch, updates, lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            run(**options)
    return seen


def manifests(out="out"):
    return [json.loads(path.read_text()) for path in sorted(Path(out).rglob("run.json"))]
