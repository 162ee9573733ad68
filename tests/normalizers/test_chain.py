import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ablation import Context, Normalizer, Spec
from ablation.normalizers import returns, reward
from ablation.normalizers.chain import Chains, Link
from ablation.normalizers.effects import summarize
from ablation.study.sites import SITES
from tests.plugins import Doubling, RmsReward
from tests.studies import CPU

SPEC = Spec(observation_shape=(2,), num_envs=3, parameter_shapes={})
REWARD = [*(kind() for kind in reward.BUILT_IN.values()), RmsReward()]


def chains(*normalizers):
    return Chains(
        [[Link(type(each).__name__, each) for each in chain] for chain in normalizers], SPEC, CPU, SITES["reward"]
    )


@pytest.mark.slow
@given(
    st.lists(st.lists(st.sampled_from(REWARD), max_size=3), min_size=1, max_size=5),
    st.integers(1, 4),
    st.integers(-6, 12),
)
def test_a_cohort_is_its_runs_taken_one_by_one(normalizers, time, exponent):
    generator, runs = torch.Generator().manual_seed(0), len(normalizers)
    cohort, states = chains(*normalizers), [[each.init(SPEC) for each in chain] for chain in normalizers]
    for _ in range(2):
        x = torch.randn(runs, time, 3, generator=generator) * 10.0**exponent
        terminated, truncated = torch.rand(2, runs, time, 3, generator=generator) < 0.2
        known = {"gamma": torch.rand(runs, generator=generator), "terminated": terminated, "truncated": truncated}
        untouched = x.clone()
        result = cohort.update_and_apply(x, known)
        assert torch.equal(x, untouched)
        assert result.isfinite().all()
        for run, chain in enumerate(normalizers):
            expected, context = x[run], Context(**{name: value[run] for name, value in known.items()})
            for place, normalizer in enumerate(chain):
                states[run][place] = normalizer.update(states[run][place], expected, context)
                expected = normalizer.apply(states[run][place], expected, context)
            torch.testing.assert_close(result[run], expected)


def test_invert_undoes_a_chain_in_reverse():
    cohort = chains([returns.Batch(), Doubling()], [], [Doubling()])
    x = torch.arange(18.0).reshape(3, 2, 3)
    encoded = cohort.update_and_apply(x, {})
    assert encoded[0].std(correction=0).item() == pytest.approx(0.5)
    torch.testing.assert_close(cohort.invert(encoded, {}), x)


def test_update_shows_each_normalizer_the_output_of_the_one_before():
    cohort = chains([reward.Clip(2), RmsReward(rate=1)], [RmsReward(rate=1)])
    cohort.update(torch.full((2, 1, 3), 5.0), {})
    assert [cohort.state_of(run)["RmsReward.square"] for run in range(2)] == [4, 25]


def test_apply_leaves_the_state_alone():
    cohort = chains([RmsReward(rate=1)])
    assert cohort.apply(torch.full((1, 1, 3), 5.0), {}).eq(5).all()
    assert cohort.state_of(0)["RmsReward.square"] == 1


def test_a_changed_shape_is_an_error_rather_than_a_broadcast():
    class Mean(Normalizer):
        def apply(self, state, x, context):
            return x.mean(0, keepdim=True)

    with pytest.raises(ValueError, match=r"Mean turned shape \[2, 3\] into \[1, 3\]"):
        chains([Mean()]).apply(torch.ones(1, 2, 3), {})


def read_effects(cohort):
    effects = {}
    for stage in cohort.stages:
        for name, values in summarize(stage.sums, clips=stage.label == "Clip").items():
            effects |= {
                (run, f"{stage.label}.{name}"): x for run, x in zip(stage.members, values.tolist(), strict=True)
            }
        stage.sums.zero_()
    return effects


def test_effects_are_taken_over_everything_since_they_were_last_read():
    cohort, batches = chains([reward.Clip(2)], [reward.Batch()], []), torch.tensor([[1.0, 3, -5], [100, 102, 1]])
    for x in batches:
        cohort.update_and_apply(x.expand(3, 1, 3), {})
    effects = read_effects(cohort)
    clipped = batches.clamp(-2, 2)
    assert effects[0, "Clip.clipped"] == pytest.approx(4 / 6)
    assert effects[0, "Clip.change"] == pytest.approx(((clipped - batches).norm() / batches.norm()).item())
    assert effects[0, "Clip.rms"] == pytest.approx(clipped.square().mean().sqrt().item())
    assert effects[1, "Batch.sigma"] == pytest.approx(batches.var(1, correction=0).mean().sqrt().item(), rel=1e-5)
    assert (1, "Batch.clipped") not in effects
    assert {run for run, _ in effects} == {0, 1}

    cohort.update_and_apply(torch.ones(3, 1, 3), {})
    effects = {column: value for (_, column), value in read_effects(cohort).items()}
    assert (effects["Clip.change"], effects["Clip.clipped"]) == (0, 0)
    assert (effects["Batch.rms"], effects["Batch.scale"]) == (0, float("inf"))
