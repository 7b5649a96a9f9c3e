"""Finding an encoder's checkpoint, on the hub or on disk, and reading it without JAX."""

import shlex
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open

from data_tools.errors import InputError
from data_tools.io.storage import cache_dir, check_utf8, fingerprint
from data_tools.io.tensor_files import Tensors
from simnet.encoders.catalog import TRAINED, VGG16, EncoderSpec
from simnet.encoders.hub import (
    HubError,
    cached_snapshots,
    download,
    is_hub_name,
    snapshot,
    split_name,
)
from simnet.encoders.processors import PROCESSOR_FILES
from simnet.encoders.vit_configs import (
    CONFIG_FILE,
    FIRST_FRAMING,
    canonical_name,
    find_encoder,
    is_vit_name,
    tensor_name,
)
from simnet.runtime import Precision

if TYPE_CHECKING:
    from simnet.encoders.loading import Encoder

HUB_FILE = "model.safetensors"
_GRAPH_VERSION = 1  # raise it when a network, or its conversion to ONNX, changes
_FETCH_BY_HAND = f"You can fetch {HUB_FILE} elsewhere, and pass it as --encoder-weights."
ONE_FILE = (
    "If the model comes as a pickle or in several files, load it with transformers and call "
    'save_pretrained(FOLDER, max_shard_size="100GB") on it. Save its processor there too.'
)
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
    """Of the tensors, so that copies agree whatever else their files hold. For a ViT that is not
    built in, it covers the settings too."""

    @classmethod
    def of(cls, spec: EncoderSpec, path: Path, tensors: Tensors) -> "Checkpoint":
        parts: list[object] = []
        for name in sorted(tensors):
            parts += [name, tensors[name]]
        if spec.vit and not spec.fingerprint:
            pictures = spec.image_size, spec.mean, spec.deviation, astuple(spec.framing)
            parts += [astuple(spec.vit), pictures]
        return cls(spec, path, tensors, fingerprint(*parts))

    @property
    def content(self) -> str:
        """What the cache knows it by. A trained encoder's `fingerprint` stands for any run's."""
        if self.fingerprint != TRAINED:
            return self.fingerprint
        return Checkpoint.of(self.spec, self.path, self.tensors).fingerprint

    def at_grid(self, grid: int) -> "Checkpoint":
        return replace(self, spec=self.spec.at_grid(grid))

    def load(self, precision: Precision, fast: bool = False, images: int = 0) -> "Encoder":
        """In the runtime that is quickest for a data set with that many images."""
        from simnet.encoders.loading import Encoder, FunctionEncoder
        from simnet.encoders.networks import build_network
        from simnet.encoders.onnx.encoder import OnnxEncoder, onnx_bits

        if callable(self.spec.network):
            if fast:
                raise InputError(f"The encoder {self.spec.name} is a function. Leave --fast out.")
            return FunctionEncoder(self.spec)
        checkpoint = replace(self, spec=replace(self.spec, fast=fast))
        build = partial(build_network, checkpoint)
        if bits := onnx_bits(self.spec, precision, fast, images):
            name = fingerprint(_GRAPH_VERSION, repr(checkpoint.spec), self.content, bits)
            folder = cache_dir() / "graphs" / name
            return OnnxEncoder(checkpoint.spec, self.fingerprint, bits, build, folder)
        return Encoder(build(), self.fingerprint, precision)


def read_checkpoint(name: str, path: Path | None = None, recorded: str | None = None) -> Checkpoint:
    """Read a safetensors file, or without one the hub's, which is downloaded once.

    `recorded` is the fingerprint that a model or a feature file has for this encoder. The revision
    and the framing that give it are preferred. If none does, the result has another fingerprint.
    The result's `spec.name` names the same checkpoint without `recorded`.
    """
    name = canonical_name(name)
    if recorded and is_vit_name(name):
        return _find_recorded(name, path, recorded)
    spec = find_encoder(name, path and Path(path))
    if callable(spec.network):
        if path:
            raise InputError(f"The encoder {name} is a function. Leave --encoder-weights out.")
        return Checkpoint(spec, Path(name), {}, spec.fingerprint)
    if path or not spec.repo:
        return _read_file(spec, Path(path or name.removesuffix(FIRST_FRAMING)).expanduser())
    return _download_built_in(spec) if spec.fingerprint else _download_vit(name)


def _find_recorded(name: str, path: Path | None, recorded: str) -> Checkpoint:
    """SimNet 0.1 recorded neither a revision nor a framing."""
    sources = [name.removesuffix(FIRST_FRAMING)]
    if not path and is_hub_name(sources[0]):
        repo, revision = split_name(sources[0])
        cached = [each.name for each in cached_snapshots(repo) if (each / HUB_FILE).exists()]
        if revision or not cached:
            cached = [_download_vit_files(sources[0]).name]
        sources = [f"{repo}@{commit}" for commit in cached]
    for source, framing in product(sources, ("", FIRST_FRAMING)):
        with suppress(InputError):
            checkpoint = read_checkpoint(source + framing, path)
            if checkpoint.fingerprint == recorded:
                return checkpoint
    return read_checkpoint(name, path)


def _download_vit_files(source: str) -> Path:
    remedy = f"{_FETCH_BY_HAND} {ONE_FILE}"
    return snapshot(source, [CONFIG_FILE, HUB_FILE], remedy, one_of=PROCESSOR_FILES)


def _download_vit(name: str) -> Checkpoint:
    source = name.removesuffix(FIRST_FRAMING)
    repo, folder = split_name(source)[0], _download_vit_files(source)
    spec = find_encoder(f"{repo}@{folder.name}{name.removeprefix(source)}", folder)
    with suppress(InputError):  # a damaged download is fetched once more
        return _read_file(spec, folder)
    return _read_file(spec, download(repo, HUB_FILE, folder.name, _FETCH_BY_HAND, again=True))


def _download_built_in(spec: EncoderSpec) -> Checkpoint:
    try:
        return _download_tested(spec, spec.revision)
    except HubError as error:
        # The fingerprint is checked, so the main branch may stand in, from a mirror or the cache.
        is_cached = any((each / HUB_FILE).exists() for each in cached_snapshots(spec.repo))
        if is_cached or error.status in (403, 404):
            with suppress(HubError):
                return _download_tested(spec, "main")
        raise


def _download_tested(spec: EncoderSpec, revision: str) -> Checkpoint:
    for again in (False, True):  # a damaged download is fetched once more
        path = download(spec.repo, HUB_FILE, revision, _FETCH_BY_HAND, again)
        with suppress(InputError):
            checkpoint = _read_file(spec, path)
            if checkpoint.fingerprint == spec.fingerprint:
                return checkpoint
    raise InputError(
        f"{path} doesn't hold the weights that SimNet was tested with. Fetch {HUB_FILE} from "
        f"revision {spec.revision} of {spec.repo}, and pass it as --encoder-weights."
    )


def _read_file(spec: EncoderSpec, path: Path) -> Checkpoint:
    if path.is_dir():
        path /= HUB_FILE
        if spec.vit and not path.exists():
            raise InputError(f"{path} doesn't exist. {ONE_FILE}")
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
            f"a whole copy of {HUB_FILE} from {spec.repo or spec.name}."
        ) from error


def _read_tensors(spec: EncoderSpec, path: Path) -> Tensors:
    # It teaches NumPy the bfloat16 that some checkpoints hold, and is too slow for `--help`.
    import ml_dtypes  # noqa: F401

    renamed = _TORCHVISION_VGG if spec.repo == VGG16.repo else {}
    tensors = {}
    with safe_open(check_utf8(path), framework="numpy") as file:
        for stored_name in file.keys():  # noqa: SIM118 (it is no dict)
            name, shape = renamed.get(stored_name, (stored_name, None))
            name = (tensor_name(name, spec.vit) or "") if spec.vit else name
            if name and not name.startswith(spec.unused) and not name.endswith("batches_tracked"):
                tensor = file.get_tensor(stored_name).astype(np.float32, copy=False)
                if spec.vit and tensor.ndim == 3 and ".embeddings." in name:
                    tensor = tensor.squeeze()  # some families store these as a batch of one
                tensors[name] = tensor.reshape(shape or tensor.shape)
    return tensors
