import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate_format.folder.paths import run_folder, slug


def test_plain_names_stay_readable():
    assert str(run_folder("ALE/Pacman-v5", "ppo", "gc+an", "lr=0.001", 3)) == "ALE_Pacman-v5/ppo/gc+an/lr=0.001/seed-3"


@pytest.mark.parametrize("name", ["../up", "..", "a/b", "a b", "a_b & <c>", "report", "NUL", "con.txt", "x" * 300, "é"])
def test_awkward_names_get_a_hash(name):
    assert re.fullmatch(r"([\w-]{1,60}-)?[0-9a-f]{8}", slug(name), re.ASCII)


@given(st.sets(st.text("a./ _é", min_size=1, max_size=4), min_size=2, max_size=30))
def test_different_names_get_different_folders(names):
    slugs = set(map(slug, names))
    assert len(slugs) == len(names)
    assert not any("/" in each or each.startswith(".") for each in slugs)
