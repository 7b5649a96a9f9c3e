"""`simnet demo`, with its real recipe and encoder."""

import re

import pytest

from tests.toy import run_process


@pytest.mark.slow
def test_the_demo_runs_every_stage_and_pretraining_wins(tmp_path):
    output, _ = run_process("demo", cwd=tmp_path, XLA_FLAGS="")
    comparison, captions = output.split("beside the baseline")[1].split("Captions from")
    ours, baseline = re.search(r"CIDEr +(\S+) +\S+ to \S+ +(\S+)", comparison).groups()
    assert float(ours) > float(baseline) > 100
    assert captions.count(".png\t") == 5
