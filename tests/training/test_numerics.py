import subprocess
import sys

import pytest

from tests.studies import ROOT

SCRIPT = """
import torch
from ablation.training.numerics import reproducible

backends = torch.backends
owners = [backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul]

def around_training():
    before = [owner.fp32_precision for owner in owners]
    with reproducible():
        assert {owner.fp32_precision for owner in owners} == {"ieee"}
        assert backends.cudnn.deterministic and not backends.cudnn.benchmark
        torch.ones(2, 8, 8).bmm(torch.ones(2, 8, 8))
    assert [owner.fp32_precision for owner in owners] == before

around_training()
backends.fp32_precision, backends.cudnn.benchmark = "tf32", True
around_training()
assert backends.cudnn.benchmark and not backends.cudnn.deterministic
backends.fp32_precision = "ieee"
assert backends.cuda.matmul.fp32_precision == "ieee", "it no longer inherits"
backends.fp32_precision = "none"
torch.set_float32_matmul_precision("medium")
around_training()
assert torch.get_float32_matmul_precision() == "medium"
"""


@pytest.mark.slow
def test_a_callers_precision_is_overruled_and_given_back_through_either_of_torchs_interfaces():
    # In a process of its own, since torch cannot be taken back to how it started.
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
