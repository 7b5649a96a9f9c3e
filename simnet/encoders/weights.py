"""Finding an encoder's checkpoint, on the hub or on disk, and reading it without JAX."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open

from data_tools.errors import InputError
from data_tools.io.storage import cache_dir, check_utf8, fingerprint, is_writable
from data_tools.io.tensor_files import Tensors
from simnet.encoders.catalog import ENCODERS, EncoderSpec
from simnet.runtime import Precision

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder

_HUB_FILE = "model.safetensors"
_PICKLE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar")
_CONVERTER = (
    "import sys, torch; from safetensors.torch import save_file; "
    'state = torch.load(sys.argv[1], "cpu", weights_only=True); '
    "save_file({k: v.contiguous() for k, v in state.items()}, sys.argv[2])"
)
# torchvision's VGG16 has the same weights as timm's, with dense layers in place of convolutions.
_TORCHVISION_VGG = {
    "classifier.0.weight": ("pre_logits.fc1.weight", (4096, 512, 7, 7)),
    "classifier.0.bias": ("pre_logits.fc1.bias", (4096,)),
    "classifier.3.weight": ("pre_logits.fc2.weight", (4096, 4096, 1, 1)),
    "classifier.3.bias": ("pre_logits.fc2.bias", (4096,)),
    "classifier.6.weight": ("head.fc.weight", (1000, 4096)),
    "classifier.6.bias": ("head.fc.bias", (1000,)),
}


@dataclass(frozen=True)
class Checkpoint:
    """The tensors that an encoder needs, under the hub checkpoint's names and in its shapes."""

    spec: EncoderSpec
    path: Path
    tensors: Tensors
    fingerprint: str
    """Of the tensors alone, so that copies agree whatever else their files hold."""

    @classmethod
    def of(cls, spec: EncoderSpec, path: Path, tensors: Tensors) -> "Checkpoint":
        parts = (part for item in sorted(tensors.items()) for part in item)
        return cls(spec, path, tensors, fingerprint(*parts))

    def load(self, precision: Precision) -> "Encoder":
        from simnet.encoders.loading import Encoder, FunctionEncoder
        from simnet.encoders.networks import build_network

        if callable(self.spec.network):
            return FunctionEncoder(self.spec)
        return Encoder(build_network(self), self.fingerprint, precision)


def read_checkpoint(name: str, path: Path | None = None) -> Checkpoint:
    """Read a safetensors file, or without one the hub's, which is downloaded once."""
    spec = ENCODERS[name]
    if callable(spec.network):
        if path:
            raise InputError(f"The encoder {name} is a function. Leave --encoder-weights out.")
        return Checkpoint(spec, Path(name), {}, spec.fingerprint)
    if path:
        return _read_file(spec, Path(path).expanduser())
    for again in (False, True):  # a damaged download is fetched once more
        path = _download(spec, again)
        with suppress(InputError):
            if (checkpoint := _read_file(spec, path)).fingerprint == spec.fingerprint:
                return checkpoint
    raise InputError(
        f"{path} doesn't hold the weights that SimNet was tested with. Fetch {_HUB_FILE} from "
        f"revision {spec.revision} of {spec.repo}, and pass it as --encoder-weights."
    )


def _read_file(spec: EncoderSpec, path: Path) -> Checkpoint:
    if path.is_dir():
        path /= _HUB_FILE
    if not path.is_file():
        raise InputError(f"{path} doesn't exist. Check the path given to --encoder-weights.")
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        converted = path.with_suffix(".safetensors")
        command = shlex.join(["python", "-c", _CONVERTER, str(path), str(converted)])
        raise InputError(
            f"{path} is a PyTorch pickle, which can run code when it is opened. Convert it where "
            f"PyTorch is installed, then pass --encoder-weights {converted}:\n  {command}"
        )
    try:
        return Checkpoint.of(spec, path, _read_tensors(spec, path))
    except InputError:
        raise
    except (SafetensorError, OSError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or is no safetensors file of floats ({error}). Replace it with "
            f"a whole copy of {_HUB_FILE} from {spec.repo}."
        ) from error


def _read_tensors(spec: EncoderSpec, path: Path) -> Tensors:
    # It teaches NumPy the bfloat16 that some checkpoints hold, and is too slow for `--help`.
    import ml_dtypes  # noqa: F401

    renamed = _TORCHVISION_VGG if spec.name == "vgg16" else {}
    tensors = {}
    with safe_open(check_utf8(path), framework="numpy") as file:
        for stored_name in file.keys():  # noqa: SIM118 (it is no dict)
            name, shape = renamed.get(stored_name, (stored_name, None))
            if not name.startswith(spec.unused) and not name.endswith(".num_batches_tracked"):
                tensor = file.get_tensor(stored_name).astype(np.float32, copy=False)
                tensors[name] = tensor.reshape(shape or tensor.shape)
    return tensors


def _download(spec: EncoderSpec, again: bool) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    usual, ours = Path(constants.HF_HUB_CACHE), cache_dir() / "hub"
    revisions = spec.revision, "main"  # some mirrors serve only the main branch
    for folder, revision in () if again else product((usual, ours), revisions):
        if isinstance(
            cached := try_to_load_from_cache(spec.repo, _HUB_FILE, folder, revision), str
        ):
            return Path(cached)
    if not is_writable(folder := usual):
        folder, constants.HF_HUB_DISABLE_XET = ours, True  # Xet's client writes to the home folder
    for revision in revisions:
        try:
            options: Any = {"revision": revision, "cache_dir": folder, "force_download": again}
            return Path(hf_hub_download(spec.repo, _HUB_FILE, **options))
        except Exception as error:  # The hub's client and its HTTP library share no base class.
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
    raise InputError(
        f"The weights of {spec.name} can't be downloaded from {spec.repo} on the Hugging Face hub "
        f"({reason}). Fetch its {_HUB_FILE} elsewhere and pass it as --encoder-weights."
    )
