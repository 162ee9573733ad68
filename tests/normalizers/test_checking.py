import pytest

import ablation
from tests.studies import PLUGINS, ROOT

FAULTY = (ROOT / "tests/normalizers/faulty.py").as_posix()


@pytest.mark.parametrize(
    "name",
    [
        f"{ROOT.as_posix()}/experiments/rms_reward.py:RmsReward",
        f"{PLUGINS}:Doubling",
        f"{PLUGINS}:WeightDecay",
        "tests.plugins:RemembersInputs",
    ],
    ids=lambda name: name.rpartition(":")[2],
)
def test_a_sound_plug_in_passes(name):
    assert set(ablation.check(name)["outcome"]) == {"ok"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("Item", "batching", "(`return x / (1 + x.abs().max().item())`): it reads a tensor as a Python number"),
        ("MathRoot", "batching", "it reads a tensor as a Python number"),
        ("Branches", "batching", "it branches on a tensor's value"),
        ("Selects", "batching", "it selects by value"),
        ("UsesNumpy", "batching", "it takes a tensor out of torch"),
        ("Noisy", "batching", "it draws random numbers"),
        ("Flattens", "shapes", "apply must keep the shape of x, [7, 3], and gave [21]"),
        ("DropsGradients", "shapes", "apply must keep the shape of x"),
        ("ReturnsNothing", "shapes", "update must return a state like init's"),
        ("Grows", "shapes", "{'count': []}, and gave {'count': [3]}"),
        ("PythonState", "shapes", "init must return a dict of tensors"),
        ("WrongContext", "shapes", "the context has no 'returns' here"),
        ("LinesUpWithTheContext", "shapes", "on a minibatch"),
        ("NoFloor", "finite", "apply gives NaN or infinity on constant input"),
        ("SampleStd", "finite", "on a single element"),
        ("Overflows", "finite", "on input of size 1e12"),
        ("UnclampedInverse", "finite", "clamp its argument"),
        ("InPlace", "frozen", "apply changes an argument in place"),
        ("LearnsInApply", "frozen", "apply changes the state"),
        ("KeepsStateInSelf", "round trip", "keep all that changes in the state"),
        ("Widens", "round trip", "torch.float32 and update torch.float64"),
        ("WrongInverse", "inverse", "invert(apply(x)) is up to"),
        ("WrongHead", "inverse", "rescale_head must leave the decoded values"),
        ("StartsFromOne", "invariance", "in update 1, on ordinary input, apply depends on the rewards"),
        ("MisspellsItsPromise", "invariance", "did you mean 'reward-scale'?"),
        ("ShiftsTheWrongWay", "invariance", "it differs if 32 is added"),
        ("Detaches", "gradient", "no finite gradient flows"),
    ],
)
def test_each_mistake_is_explained(name, check, words):
    results = ablation.check(f"{FAULTY}:{name}").set_index("check")
    assert results.loc[check, "outcome"] == "failed"
    assert words in results.loc[check, "detail"]
    # One mistake is told once.
    assert results["detail"][results["outcome"] == "failed"].is_unique


@pytest.mark.slow
def test_an_observation_normalizer_may_need_images_or_one_shape(ablate):
    assert ablate("check", f"{PLUGINS}:CentresImages")[0] == 0
    assert "give another with --shape" in ablate("check", f"{PLUGINS}:PendulumUnits")[1]
    assert ablate("check", f"{PLUGINS}:PendulumUnits", "--shape", "3")[0] == 0


def test_what_would_fail_only_on_a_gpu_is_a_warning(ablate):
    status, output, _ = ablate("check", f"{FAULTY}:MakesCpuTensors")
    assert status == 0
    assert "warning  device: it may fail on a GPU" in output


def test_the_command_takes_options_and_fails_with_the_plug_in(ablate):
    assert ablate("check", f"{FAULTY}:Divides")[0] == 0
    status, output, _ = ablate("check", f"{FAULTY}:Divides", "--set", "by=0")
    assert status == 1
    assert "FAILED   finite" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"{FAULTY}:Divide"], "did you mean 'Divides'?"),
        ([f"{FAULTY}:Divides", "--set", "bye=1"], "did you mean 'by'?"),
        ([f"{PLUGINS}:NoInverse"], "needs an `invert` method"),
        ([f"{FAULTY}:Asserts", "--set", "size=0"], "it refuses its options with AssertionError"),
        ([f"{FAULTY}:Divides", "--shape", "4x4"], "--shape[0]: must be a whole number"),
        (["mine.py"], "write file.py:Name"),
        (["absent.py:Name"], "cannot read"),
    ],
)
def test_bad_arguments(ablate, arguments, message):
    status, _, error = ablate("check", *arguments)
    assert status == 2
    assert message in error
