"""Testing a plug-in against what the harness relies on, and saying in plain words what is wrong."""

import copy
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from ablation.errors import about
from ablation.normalizers.catalogue import configure, load_plug_in, options_of
from ablation.normalizers.examples import AWKWARD, ORDINARY, Examples
from ablation.normalizers.protocol import Context, Normalizer, State, defines, takes_parts
from ablation.sources import Sources
from ablation.study.checks import Window, checked

_ROLLOUTS = 3
_IMAGE = (84, 84, 4)
# What torch says when it cannot batch something, and what that means.
_UNBATCHABLE = {
    "data-dependent control flow": "it branches on a tensor's value (`if`, `while`, `and`, `or`, or Python's `max` or "
    "`min`), which differs between runs; use `torch.where`, `torch.maximum` or `clamp`",
    ".item()": "it reads a tensor as a Python number (`.item()`, `float()`, `math.sqrt` and the like), and each run "
    "has its own; keep it a tensor",
    "dynamic shape": "it selects by value (`x[mask]`, `nonzero`, `unique`), so each run would get another shape; "
    "use `torch.where`, or multiply by the mask",
    "randomness": "it draws random numbers, which would tie a run to its neighbours",
    "storage": "it takes a tensor out of torch (`.numpy()`, `.tolist()`, a NumPy function); use torch's functions",
    "inplace": "it writes a run's values into a tensor of its own making; build the result with `torch.where`, "
    "`torch.cat` or `torch.stack`",
}


class _Fault(Exception):
    """The plug-in fails a check. The message says how, and what to do."""


class _Doubt(_Fault):
    """It would train, but perhaps not as its author expects."""


@dataclass(frozen=True)
class _Subject:
    make: Callable[[], Normalizer]
    site: str
    by_part: bool
    shape: tuple[int, ...] | None  # of an observation, if only one will do

    def fit(self, examples: Examples = ORDINARY) -> Examples:
        return replace(examples, observation_shape=self.shape or examples.observation_shape)

    def draw(self, seed: int, examples: Examples = ORDINARY) -> tuple[Any, dict[str, Any]]:
        return self.fit(examples).draw(self.site, seed, by_part=self.by_part)

    def trained(self, examples: Examples = ORDINARY, seed: int = 0) -> tuple[Normalizer, State]:
        """A new instance, and its state after a few rollouts."""
        normalizer = self.make()
        state = normalizer.init(self.fit(examples).spec)
        for rollout in range(_ROLLOUTS):
            state = _call(normalizer.update, state, *self.draw(seed + rollout, examples))
        return normalizer, state

    def methods(self, normalizer: Normalizer) -> list[Callable[..., Any]]:
        """Those that take a state, `x` and a context."""
        return [normalizer.update, normalizer.apply, *([normalizer.invert] if self.site == "return" else [])]

    def outputs(self, normalizer: Normalizer, state: State, x: Any, known: dict[str, Any]) -> dict[str, Any]:
        """What each method that training calls gives for one rollout."""
        new = _call(normalizer.update, state, x, known)
        outputs = {"update": new, "apply": _call(normalizer.apply, new, x, known)}
        if self.site == "observation":
            outputs["apply, when acting,"] = _call(normalizer.apply, new, x, known, acting=True)
        if self.site == "return":
            outputs["invert"] = _call(normalizer.invert, new, x, known)
            if defines(normalizer, "rescale_head"):
                outputs["rescale_head"] = normalizer.rescale_head(state, new, x.new_ones(1, 4), x.new_ones(1))
        if self.site in ("return", "td") and (scale := normalizer.advantage_scale(new)) is not None:
            outputs["advantage_scale"] = 1 / scale
        if defines(normalizer, "was_clipped"):
            outputs["was_clipped"] = normalizer.was_clipped(x, outputs["apply"])
        return outputs


def check(
    normalizer: str, *, options: Mapping[str, Any] | None = None, shape: Sequence[int] | None = None
) -> pd.DataFrame:
    """Test `file.py:Name`, `module:Name` or an installed normalizer. A row per `check`: `outcome` and `detail`.

    The outcome is ok, warning, failed, or skipped if an earlier failure is in its way. `shape` is that of an
    observation; by default a vector is tried, and then an image.
    """
    kind = load_plug_in(normalizer, Sources(Path.cwd()))
    with about(normalizer):
        configure(kind, options_of(configure(kind, dict(options or {}))))
    if shape is not None:
        return check_class(kind, options, tuple(checked(list[Window], list(shape), "--shape")))
    results = check_class(kind, options)
    if kind.site == "observation" and results["outcome"][0] == "failed":
        if (on_images := check_class(kind, options, _IMAGE))["outcome"][0] != "failed":
            return on_images
        tried = f"{list(ORDINARY.observation_shape)} and {list(_IMAGE)}"
        results.loc[0, "detail"] += f" (observations of shape {tried} were tried; give another with --shape)"
    return results


def check_class(
    kind: type[Normalizer], options: Mapping[str, Any] | None = None, shape: tuple[int, ...] | None = None
) -> pd.DataFrame:
    subject = _Subject(lambda: configure(kind, dict(options or {})), kind.site, takes_parts(kind), shape)
    rows: list[tuple[str, str, str]] = []
    for name, (test, sites) in _CHECKS.items():
        if sites and kind.site not in sites:
            continue
        if rows and rows[0][1] == "failed":
            rows.append((name, "skipped", ""))
            continue
        try:
            with _explained(kind):
                test(subject)
            rows.append((name, "ok", ""))
        except _Fault as fault:
            outcome = "warning" if isinstance(fault, _Doubt) else "failed"
            rows.append(
                (name, "skipped", "") if any(row[2] == str(fault) for row in rows) else (name, outcome, str(fault))
            )
    return pd.DataFrame(rows, columns=["check", "outcome", "detail"])


@contextmanager
def _explained(kind: type[Normalizer]) -> Iterator[None]:
    """Turn whatever the plug-in raises into a fault that names its line."""
    try:
        yield
    except _Fault:
        raise
    except Exception as error:
        files = {inspect.unwrap(each).__code__.co_filename for _, each in inspect.getmembers(kind, inspect.isfunction)}
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno} (`{own[-1].line}`): " if own else ""
        meaning = next((plain for words, plain in _UNBATCHABLE.items() if words in str(error)), None)
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", []))
        raise _Fault(place + (meaning or f"{type(error).__name__}: {_first_line(error)}{notes}")) from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _call(method: Callable[..., Any], state: State, x: Any, known: dict[str, Any], acting: bool = False) -> Any:
    if method.__name__ == "invert":  # the returns are computed from what it gives
        known = {name: known[name] for name in known if name != "returns"}
    return method(state, x, Context(acting=acting, **known))


def _same(first: Any, second: Any) -> bool:
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(((a == b) | (a.isnan() & b.isnan())).all() for a, b in pairs)


def _shapes(x: Any) -> Any:
    def shape(value: Any) -> Any:
        return list(value.shape) if isinstance(value, Tensor) else type(value).__name__

    return {name: shape(value) for name, value in x.items()} if isinstance(x, dict) else shape(x)


def _check_shapes(subject: _Subject) -> None:
    # A rollout's length varies with whole-episode updates, and a minibatch is shorter than a rollout.
    for examples in (ORDINARY, replace(ORDINARY, time=2)):
        normalizer = subject.make()
        state = normalizer.init(subject.fit(examples).spec)
        if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
            raise _Fault(f"init must return a dict of tensors, and gave {_shapes(state)}")
        x, known = subject.draw(0, examples)
        new = _call(normalizer.update, dict(state), x, known)
        if _shapes(new) != _shapes(state):
            raise _Fault(f"update must return a state like init's, {_shapes(state)}, and gave {_shapes(new)}")
        for method, output in subject.outputs(normalizer, state, x, known).items():
            if method.startswith(("apply", "invert")) and _shapes(output) != _shapes(x):
                raise _Fault(f"{method} must keep the shape of x, {_shapes(x)}, and gave {_shapes(output)}")
            if method == "advantage_scale" and _shapes(output) != []:
                raise _Fault(f"advantage_scale must return a scalar tensor or None, and gave {_shapes(output)}")
            if method == "was_clipped" and getattr(output, "dtype", None) != torch.bool:
                raise _Fault("was_clipped must return a tensor of booleans")
    if subject.site == "td" or normalizer.per == "minibatch":
        try:
            if subject.site != "td":
                new = _call(normalizer.update, new, x[:4], known)
            if (shape := _shapes(_call(normalizer.apply, new, x[:4], known))) != [4]:
                raise _Fault(f"apply must keep the shape of a minibatch, [4], and gave {shape}")
        except Exception as error:
            error.add_note("(on a minibatch, whose samples do not line up with the context)")
            raise


def _check_finite(subject: _Subject) -> None:
    for examples in (ORDINARY, *AWKWARD):
        try:
            normalizer = subject.make()
            starts = {"": normalizer.init(subject.fit(examples).spec), " that goes on": subject.trained(examples)[1]}
            for when, state in starts.items():
                for method, output in subject.outputs(normalizer, state, *subject.draw(9, examples)).items():
                    if not all(leaf.isfinite().all() for leaf in tree_leaves(output)):
                        mend = "clamp its argument" if method == "invert" else _FINITE_MENDS
                        raise _Fault(f"{method} gives NaN or infinity on {examples.description}{when}; {mend}")
        except Exception as error:
            error.add_note(f"(on {examples.description})")
            raise


_FINITE_MENDS = "keep divisors above a floor, and write `std(correction=0)`, since one element's `std()` is NaN"


def _check_frozen(subject: _Subject) -> None:
    normalizer, state = subject.trained()
    x, known = subject.draw(9)
    for method in subject.methods(normalizer):
        before = copy.deepcopy((state, x, known))
        arguments = copy.deepcopy(before)
        first = _call(method, *arguments)
        if not _same(arguments[1:], before[1:]):
            raise _Fault(f"{method.__name__} changes an argument in place; write `x = x * 2`, not `x *= 2`")
        if method.__name__ == "update":
            continue
        if arguments[0].keys() != state.keys() or not _same(arguments[0], state):
            raise _Fault(f"{method.__name__} changes the state, so evaluation would too; do that in update")
        if not _same(first, _call(method, *before)):
            raise _Fault(f"{method.__name__} gives two results for one input; keep all that changes in the state")


def _check_round_trip(subject: _Subject) -> None:
    normalizer, state = subject.trained()
    saved = safetensors.torch.save({name: value.clone().contiguous() for name, value in state.items()})
    expected = copy.deepcopy(subject.outputs(normalizer, state, *subject.draw(9)))
    subject.trained(seed=20)  # another run, which may leave something in a class or a global
    fresh, loaded = subject.make(), safetensors.torch.load(saved)
    start = fresh.init(subject.fit().spec)
    if not _same(subject.outputs(fresh, {name: loaded[name] for name in state}, *subject.draw(9)), expected):
        raise _Fault("it gives other results after saving and loading; keep all that changes in the state, not in self")
    if changed := [name for name in state if state[name].dtype != start[name].dtype]:
        name = changed[0]
        raise _Fault(
            f"init makes {name!r} {start[name].dtype} and update {state[name].dtype}, so loading would round it"
        )


def _cohort(subject: _Subject, seeds: range, device: str = "cpu") -> Any:
    """Every output for a cohort of runs with these seeds, as training computes them."""
    normalizer = subject.make()
    runs = [(subject.trained(seed=seed)[1], *subject.draw(50 + seed)) for seed in seeds]
    stacked = tree_map(lambda *values: torch.stack(values).to(device), *runs)
    return torch.vmap(lambda *run: subject.outputs(normalizer, *run))(*stacked)


def _check_batching(subject: _Subject) -> None:
    together = _cohort(subject, range(8))
    for run in range(8):
        if not _same(_cohort(subject, range(run, run + 1)), tree_map(lambda x, run=run: x[run : run + 1], together)):
            raise _Doubt(
                "a run's result depends on its cohort, so --jobs and --cohort will change its bytes; `sigmoid`, "
                "`softplus`, general `pow` and matrix products can do this, and `exp`, `log`, `tanh` and `sqrt` do not"
            )


def _check_device(subject: _Subject) -> None:
    _cohort(subject, range(2))
    try:
        _cohort(subject, range(2), "meta")  # which has shapes and no values, and is not the CPU
    except (RuntimeError, NotImplementedError) as error:
        raise _Doubt(
            f"it may fail on a GPU ({_first_line(error)}); make tensors in init, or with `torch.ones_like`"
        ) from error


def _check_inverse(subject: _Subject) -> None:
    normalizer, old = subject.trained()
    x, known = subject.draw(9)
    new = _call(normalizer.update, copy.deepcopy(old), x, known)
    error = (_call(normalizer.invert, new, _call(normalizer.apply, new, x, known), known) - x).abs().max()
    if not error < 1e-3:
        raise _Fault(f"invert(apply(x)) is up to {error:.3g} away from x, so values would be in the wrong units")
    if defines(normalizer, "rescale_head"):
        # A head with one feature, whose values are x.
        weight, bias = normalizer.rescale_head(old, new, torch.full((1, 1), 0.1), torch.full((1,), 0.5))
        before, after = (
            _call(normalizer.invert, old, 0.1 * x + 0.5, known),
            _call(normalizer.invert, new, weight * x + bias, known),
        )
        if not torch.allclose(before, after.to(before.dtype), rtol=1e-4, atol=1e-4):
            raise _Fault("rescale_head must leave the decoded values as they were, and changes them")


def _check_gradient(subject: _Subject) -> None:
    normalizer, state = subject.trained()
    x, known = subject.draw(9)
    y = _call(normalizer.apply, state, x.requires_grad_(), known)
    slope = torch.autograd.grad(y.square().sum(), x, allow_unused=True)[0] if y.requires_grad else None
    if slope is None or not slope.any() or not slope.isfinite().all():
        raise _Fault("no finite gradient flows through apply, so the critic would not learn; do not detach x")


# Each check, and the sites to which it is limited. The first comes first, since the others rely on it.
_CHECKS: dict[str, tuple[Callable[[_Subject], None], tuple[str, ...]]] = {
    "shapes": (_check_shapes, ()),
    "finite": (_check_finite, ()),
    "frozen": (_check_frozen, ()),
    "round trip": (_check_round_trip, ()),
    "inverse": (_check_inverse, ("return",)),
    "gradient": (_check_gradient, ("td",)),
    "batching": (_check_batching, ()),
    "device": (_check_device, ()),
}
