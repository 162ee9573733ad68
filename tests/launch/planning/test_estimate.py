import re
from pathlib import Path

import pytest

from tests.studies import write_study

HOARD = """
import multiprocessing
import time

from ablation import Normalizer

kept = []


class Hoard(Normalizer):
    site = "reward"

    def apply(self, state, x, context):
        if multiprocessing.parent_process() and not kept:
            kept.append(b"x" * 2**31)
            time.sleep(1.1)  # loky looks at a worker's growth once a second
        return x
"""


@pytest.mark.slow
def test_the_memory_is_that_of_the_largest_trial_even_if_it_comes_late(ablate):
    Path("hoard.py").write_text(HOARD)
    study = write_study(arms={"none": {}, "large": {"reward": "hoard.py:Hoard", "train": {"hidden": [8]}}})
    status, output, errors = ablate("plan", study, "--jobs", 1)
    assert status == 0, errors
    assert float(re.search(r"([\d.]+) GiB of RAM each", " ".join(output.split()))[1]) > 2
