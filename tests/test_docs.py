"""The docs name files, headings and flags that exist, and the reference is up to date."""

import re
import runpy
from pathlib import Path

import pytest

from simnet.config import ablation, commands, evaluation, features
from simnet.config.settings import CommandConfig, flag, hints_of
from simnet.vqa import config

ROOT = Path(__file__).parents[1]
OF_SLURM = {"--array", "--gpu-bind", "--gpus-per-node", "--gpus-per-task", "--gres", "--pty"}
OF_MPIRUN = {"--bind-to", "--host", "--map-by"}
OF_OTHER_PROGRAMS = {"--help", "--logdir", "--include"} | OF_SLURM | OF_MPIRUN
OF_EXAMPLES = {"--contrast-temperature"}
PAGES = [
    ROOT / "README.md",
    ROOT / "benchmarks/README.md",
    *ROOT.glob("docs/*.md"),
    *ROOT.glob("checkpoints/shipped/*.md"),
]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_paths_and_flags_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), anchor
    for path in re.findall(
        r"[` ]((?:simnet|data_tools|tests|benchmarks|docs)/[\w/.-]*[\w/])", text
    ):
        assert (ROOT / path).exists(), path

    kinds = [
        each
        for module in (ablation, commands, evaluation, features, config)
        for each in vars(module).values()
    ]
    kinds = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, CommandConfig)]
    known = {flag(name) for kind in kinds for name in hints_of(kind)}
    known |= OF_OTHER_PROGRAMS | OF_EXAMPLES
    own = "\n".join(
        line for line in text.splitlines() if not re.search("SBATCH|benchmarks\\.", line)
    )
    assert {name.replace("--no-", "--") for name in re.findall(r"--[a-z][a-z-]+", own)} <= known


def test_the_api_reference_is_that_of_the_docstrings():
    script = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"](), "run just reference"
