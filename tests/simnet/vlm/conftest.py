import pytest

from simnet import api
from tests.simnet.encoders.conftest import tiny_weights  # noqa: F401
from tests.simnet.encoders.test_hub import hub  # noqa: F401
from tests.simnet.vlm.tiny_vlm import RECIPE, save_tiny_vlm, write_colours


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return save_tiny_vlm(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def tuned(base, colours, tmp_path_factory):
    """It sees smaller pictures than its base does."""
    out = tmp_path_factory.mktemp("tuned")
    api.finetune(decoder=str(base), data=colours, out=out, **RECIPE)
    return out
