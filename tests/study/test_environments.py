import datetime
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablation import InputError
from ablation.study.environments import Environment, parse_envs

VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text('aü"\n'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


def test_names():
    envs = parse_envs(["A-v0", {"id": "A-v0", "kwargs": {"z": "x", "g": 1.6}}, {"id": "B-v0", "name": "bee"}])
    assert list(envs) == ["A-v0", 'A-v0(g=1.6, z="x")', "bee"]
    assert [env.stored(name) is None for name, env in envs.items()] == [True, False, False]


@given(st.dictionaries(st.text("abc", min_size=1), VALUES, max_size=3))
def test_kwargs_come_back_from_a_manifest_as_they_were_given(kwargs):
    [env] = parse_envs([{"id": "A-v0", "name": "a", "kwargs": kwargs}]).values()
    assert env.kwargs == kwargs
    assert Environment.model_validate(json.loads(json.dumps(env.model_dump()))) == env


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["A", "A"], '"A" is listed twice$'),
        ([{"id": "A", "name": "x"}, {"id": "B", "name": "x"}], "give each variant a name"),
        (["A", {"id": "A", "name": "x"}], '"A" and "x" are both A; remove one'),
        ([3], r"envs\[0\]: must be a string, or a table"),
        ([{"name": "x"}], "id is missing"),
        ([{"id": "A", "g": 1.6}], "unknown key 'g'.*arguments go in kwargs"),
        ([{"id": "A", "name": " "}], "visible text on one line"),
        ([{"id": "A", "kwargs": [1]}], "kwargs: must be a table"),
        ([{"id": "A", "kwargs": {"g": [float("inf")]}}], "kwargs.g: must be made of finite numbers"),
        ([{"id": "A", "kwargs": {"day": datetime.date(2020, 1, 1)}}], "kwargs.day: must be made of"),
    ],
)
def test_bad_entries(entries, message):
    with pytest.raises(InputError, match=message):
        parse_envs(entries)
