import json
import os
import shutil
import signal
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

from simnet.__main__ import dispatch
from simnet.cli import run_command
from tests.toy import PRETRAINING, TINY, forget_plugins, run_process, write_toy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """One empty cache for the whole run, which workers and commands inherit."""
    if not hasattr(config, "workerinput"):
        os.environ["SIMNET_CACHE"] = cache = tempfile.mkdtemp(prefix="simnet-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))
        # Tiny models spend nearly all their time being compiled.
        quickly = " --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
        quickly += " --xla_cpu_parallel_codegen_split_count=1"
        if version("jaxlib").startswith("0.10."):  # later ones refuse this flag
            quickly += " --xla_cpu_use_fusion_emitters=false"
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + quickly
        # A shell's background job ignores Ctrl-C, and commands under test would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout. CI must have it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is missing")
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds a program that a test needs. CI must have it."""

    def program(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing")
        return path

    return program


@pytest.fixture(autouse=True)
def without_plugins():
    yield
    if "simnet.extend" in sys.modules:
        forget_plugins()


@pytest.fixture
def simnet(capsys):
    """Run a command in this process. Returns its exit status, output and messages."""

    def simnet(*arguments):
        with pytest.raises(SystemExit) as stop:
            run_command(dispatch, [str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return simnet


@pytest.fixture
def simnet_json(simnet):
    def simnet_json(*arguments):
        status, output, messages = simnet(*arguments, "--json")
        assert status == 0, messages
        return json.loads(output)

    return simnet_json


@pytest.fixture
def refusal(simnet):
    def refusal(*arguments):
        status, output, messages = simnet(*arguments)
        assert (status, output) == (2, ""), messages
        return messages.rpartition("error: ")[2]

    return refusal


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The data flags of a small data set that needs no encoder."""
    return write_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def pretrained(toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained")
    run_process("pretrain", *toy, *PRETRAINING, "--out", out)
    return out


@pytest.fixture(scope="session")
def finetuned(pretrained, tmp_path_factory):
    out = tmp_path_factory.mktemp("finetuned")
    run_process("finetune", "--init", pretrained, *TINY, "--epochs", 12, "--out", out)
    return out
