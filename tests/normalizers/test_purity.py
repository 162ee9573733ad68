"""Which plug-ins a CPU may replay."""

import sys
from types import ModuleType

import pytest

from ablation.normalizers.purity import is_pure

SOURCE = """
import functools, math, random, torch
from dataclasses import dataclass, field
from torch import where
from torch.nn import functional
from ablation import Normalizer
from ablation.normalizers.reward import ReturnScale
from ablation.normalizers.transforms import symlog

LIMITS, SEEN, BUFFER, CALLS = (1, 2.0), [], torch.zeros(()), 0

def halved(x, times=1): return x if not times else halved(x / 2, times - 1)
def noted(x): return [SEEN.append(each) for each in x]
def defaulted(x, seen=[]): return seen.append(x)
def counter():
    calls = 0
    def count():
        nonlocal calls
        calls += 1
    return count
count = counter()

@dataclass(frozen=True)
class Mine(ReturnScale):
    rate: float = 0.1
    {member}

    def init(self, spec):
        print("init is not replayed")

    def apply(self, state, x, context):
        {body}
"""


def plug_in(monkeypatch, body="return x", member=""):
    module = ModuleType("mine")
    monkeypatch.setitem(sys.modules, "mine", module)
    exec(SOURCE.format(body=body, member=member), vars(module))
    return module.Mine()


@pytest.mark.parametrize(
    "body",
    [
        "return super().apply(state, x, context) * self.rate",
        "return where(x > LIMITS[0], functional.relu(x), symlog(halved(x))) / math.sqrt(len(x))",
        "return {name: torch.tanh(each) for name, each in zip(state, x)}",
    ],
)
def test_code_that_only_calls_torch_is_pure(monkeypatch, body):
    assert is_pure(plug_in(monkeypatch, body, "scale = property(lambda self: self.rate * 2)"))


@pytest.mark.parametrize(
    "body",
    [
        "print(x)",
        "return x * random.random()",
        "import time",
        "global CALLS; CALLS += 1",
        "Mine.calls = 1",
        "object.__setattr__(self, 'rate', 1)",
        "vars(self)['rate'] = 1",
        "BUFFER.add_(1)",
        "noted(x)",
        "defaulted(x)",
        "count()",
        "return undefined",
    ],
)
def test_code_with_effects_or_state_is_not(monkeypatch, body):
    assert not is_pure(plug_in(monkeypatch, body))


@pytest.mark.parametrize(
    "member", ["seen = []", "seen: list = field(default_factory=list)", "seen = functools.cached_property(len)"]
)
def test_nor_is_a_class_with_room_for_state(monkeypatch, member):
    assert not is_pure(plug_in(monkeypatch, member=member))
