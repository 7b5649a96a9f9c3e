"""The strict loader, and weights files as users bring them."""

import shlex
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save, save_file

from data_tools.errors import InputError
from simnet.encoders.networks import build_network
from simnet.encoders.streaming import encode_each
from simnet.encoders.weights import read_checkpoint
from tests.simnet.encoders.tiny_encoder import load_encoder, tiny_tensors

ONE = np.ones(1, np.float32)


def test_every_kind_of_misfit_is_named_at_once(tiny_weights):
    tensors = tiny_tensors() | {"widen.bias": ONE, "stray.weight": ONE}
    del tensors["patches.weight"]
    save_file(tensors, tiny_weights)
    with pytest.raises(InputError) as error:
        load_encoder("resnet50", tiny_weights)
    first, *faults = str(error.value).splitlines()
    assert first.startswith(f"{tiny_weights} doesn't hold the tensors of resnet50")
    assert faults == [
        "  missing: patches.weight",
        "  unknown: stray.weight",
        "  misshapen: widen.bias is (1,) in place of (2048,)",
    ]


def test_the_fingerprint_follows_the_used_tensors_alone(tiny_weights):
    def fingerprint(tensors):
        save_file(tensors, tiny_weights)
        return load_encoder("resnet50", tiny_weights).weights

    plain = fingerprint(tiny_tensors())
    assert fingerprint(tiny_tensors() | {"fc.bias": ONE, "bn1.num_batches_tracked": ONE}) == plain
    assert fingerprint(tiny_tensors(seed=1)) != plain


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_a_hub_folder_with_other_floats_is_read(tmp_path, dtype):
    save_file({"bn1.bias": np.array([1.5, -2], dtype)}, tmp_path / "model.safetensors")
    found = read_checkpoint("resnet50", tmp_path).tensors["bn1.bias"]
    np.testing.assert_array_equal(found, np.array([1.5, -2], np.float32), strict=True)


@pytest.mark.slow
def test_a_pth_file_gets_a_command_that_converts_it(tmp_path, monkeypatch):
    import torch

    path = tmp_path / "it's vgg16 $HOME.pth"
    dense = torch.rand(4096, 4096).half().T
    torch.save({"classifier.3.weight": dense, "classifier.6.bias": torch.zeros(1000)}, path)
    with pytest.raises(InputError, match="PyTorch pickle") as error:
        read_checkpoint("vgg16", path)
    _, _, program, *arguments = shlex.split(str(error.value).splitlines()[-1])
    monkeypatch.setattr(sys, "argv", ["-c", *arguments])
    exec(program, {})
    tensors = read_checkpoint("vgg16", path.with_suffix(".safetensors")).tensors
    assert list(tensors) == ["pre_logits.fc2.weight"]  # torchvision's names become timm's
    assert np.array_equal(tensors["pre_logits.fc2.weight"][:, :, 0, 0], dense.numpy())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"typo\.safetensors doesn't exist"):
        read_checkpoint("resnet50", tmp_path / "typo.safetensors")


def test_weights_with_nan_give_no_features(tiny_weights, photos):
    save_file(tiny_tensors() | {"widen.bias": np.full(2048, np.nan, np.float32)}, tiny_weights)
    with pytest.raises(InputError, match="weights are damaged"):
        list(encode_each(load_encoder("resnet50", tiny_weights), [photos / "00.png"]))


WHOLE = save(tiny_tensors())
PIECES = st.binary(max_size=3) | st.sampled_from([b"I32", b"F16", b"0", b"9", b"-", b"[", b'"'])


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(start=0, piece=b"", length=None)
@given(start=st.integers(0, 260), piece=PIECES, length=st.none() | st.integers(0, len(WHOLE)))
def test_any_bytes_give_a_network_or_our_error(tiny_weights, start, piece, length):
    tiny_weights.write_bytes((WHOLE[:start] + piece + WHOLE[start + len(piece) :])[:length])
    try:
        build_network(read_checkpoint("resnet50", tiny_weights))
    except InputError:
        assert tiny_weights.read_bytes() != WHOLE
    else:
        assert length in (None, len(WHOLE))
