import platform
import subprocess
import sys

import pytest

# In a process of its own, since the setting cannot be undone.
COUNT_FAULTS = """
import resource, sys
from ablation.training.allocator import keep_freed_memory

def faults_of_an_update():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    temporaries = [b"x" * (int(sys.argv[1]) << 20) for _ in range(3)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

keep_freed_memory()
print(faults_of_an_update(), faults_of_an_update())
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize("mebibytes", [16, 110])  # the larger is 1,024 stacks of frames as floats
def test_temporaries_are_faulted_in_once(mebibytes):
    command = [sys.executable, "-c", COUNT_FAULTS, str(mebibytes)]
    first, second = map(int, subprocess.run(command, capture_output=True, check=True).stdout.split())
    assert second < first / 10
