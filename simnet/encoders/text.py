"""SigLIP's text encoder (Zhai et al., 2023), whose vectors lie in one space with its images'."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import ml_dtypes  # noqa: F401 (it teaches NumPy the bfloat16 that some checkpoints hold)
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float, Float32, Int
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from data_tools.errors import InputError
from data_tools.features.cache import cached_features, saving_rows
from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import progress_bar, say
from data_tools.io.storage import cache_dir, check_utf8, fingerprint
from data_tools.io.text_files import read_json, read_text
from simnet.encoders.catalog import EncoderSpec, ViTConfig
from simnet.encoders.hub import download
from simnet.encoders.layers import Dense, parameter, with_packed_layers
from simnet.encoders.networks import fill
from simnet.encoders.vit import Blocks, LayerNorm
from simnet.encoders.vit_configs import CONFIG_FILE, find_encoder, text_sizes
from simnet.encoders.weights import HUB_FILE, Checkpoint
from simnet.runtime import Precision, local_mesh, replicated, rows

_PREFIX, _WORDS = "text_model.", "embeddings.token_embedding.weight"
_TEXTS_PER_CPU, _TEXTS_PER_ACCELERATOR = 8, 256
_CACHE_VERSION = 1


class TextNetwork(nnx.Module):
    """It sees the padding too, and its vector is the state of the very last position."""

    def __init__(self, config: ViTConfig, positions: int, width: int) -> None:
        stored = nnx.Dict(weight=parameter(positions, config.hidden_size))
        self.embeddings: nnx.Dict[Any] = nnx.Dict(position_embedding=stored)
        self.encoder, self.final_layer_norm = Blocks(config), LayerNorm(config)
        self.head = Dense(config.hidden_size, width)

    def __call__(
        self, words: Float[Array, "texts positions hidden"], dtype: Precision
    ) -> Float32[Array, "texts width"]:
        tokens = (words + self.embeddings["position_embedding"]["weight"][...][None]).astype(dtype)
        *lower, last = self.encoder.layers
        for block in lower:
            tokens = block(tokens)
        return self.head(self.final_layer_norm(last(tokens, slice(-1, None))[:, 0])).astype("f4")


class TextEncoder:
    """The text side of an encoder. Its files lie beside `weights`, or come from the hub."""

    def __init__(self, name: str, weights: Path | None, precision: Precision) -> None:
        self.spec, self._precision = check_text_side(name, weights), precision
        self._weights = weights or (None if self.spec.repo else Path(name))
        if not (config := text_sizes(self._file(CONFIG_FILE))):
            raise InputError(f"{name} holds only an image encoder. Give the whole SigLIP model.")
        self._config, path = config, self._file(HUB_FILE)
        try:
            with safe_open(check_utf8(path), framework="numpy") as file:
                names = [each for each in file.keys() if each.startswith(_PREFIX)]  # noqa: SIM118
                tensors = {n.removeprefix(_PREFIX): file.get_tensor(n) for n in names}
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"{path} is damaged ({error}). Replace it with a whole copy."
            ) from error
        if _WORDS not in tensors:
            raise InputError(f"{path} has no text encoder. Give the whole model's {HUB_FILE}.")
        self._words = tensors.pop(_WORDS)  # it stays on the host: SigLIP 2's takes 800 MB
        tensors = {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}
        self._checkpoint = Checkpoint.of(self.spec, path, tensors)
        self._positions = len(tensors.get("embeddings.position_embedding.weight", ()))

    def embed(self, texts: Sequence[str]) -> Float32[np.ndarray, "texts width"]:
        """Each distinct text is encoded once and cached, so a stopped run loses only seconds."""
        digests = [fingerprint(_plain(text)) for text in texts]
        waiting = dict(zip(digests, texts, strict=True))
        found: dict[str, np.ndarray] = {}
        maker = f"{self._checkpoint.fingerprint}-{self._precision}-v{_CACHE_VERSION}"
        for cached in cached_features(folder := cache_dir() / "text" / maker, waiting):
            found.update(zip(cached.names, cached.values, strict=True))
        if missing := [digest for digest in waiting if digest not in found]:
            say(
                f"Encoding {len(missing):,} caption{'s' * (len(missing) > 1)} with {self.spec.name}"
            )
            with (
                saving_rows(folder, 1) as save,
                progress_bar("Encoding text", len(missing)) as advance,
            ):
                vectors = self.encode([waiting[digest] for digest in missing])
                for digest, vector in zip(missing, vectors, strict=True):
                    found[digest] = vector
                    save(digest, ImageFeatures(vector))
                    advance(1)
        return np.array([found[digest] for digest in digests], np.float32)

    def encode(self, texts: Sequence[str]) -> Iterator[Float32[np.ndarray, " width"]]:
        network = TextNetwork(self._config, self._positions, self.spec.feature_width)
        network, dtype, mesh = fill(network, self._checkpoint), self._precision, local_mesh()
        if on_cpu := jax.default_backend() == "cpu":
            network, dtype = with_packed_layers(network, dtype), "float32"
        graph, state = nnx.split(network)
        state = jax.device_put(state, replicated(mesh))
        forward = jax.jit(lambda state, words: nnx.merge(graph, state)(words, dtype))
        size = mesh.size * (_TEXTS_PER_CPU if on_cpu else _TEXTS_PER_ACCELERATOR)
        for start in range(0, len(texts), size):
            numbers = self.tokenize(texts[start : start + size])
            words = self._words[np.pad(numbers, ((0, size - len(numbers)), (0, 0)))].astype("f4")
            yield from np.asarray(forward(state, jax.device_put(words, rows(mesh))))[: len(numbers)]

    def tokenize(self, texts: Sequence[str]) -> Int[np.ndarray, "texts positions"]:
        return np.array([each.ids for each in self._tokenizer.encode_batch([*map(_plain, texts)])])

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        path, settings = self._file("tokenizer.json"), self._file("tokenizer_config.json")
        text, padding = read_text(path), read_json(settings).get("pad_token")
        try:
            tokenizer = Tokenizer.from_str(text)
            tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), length=self._positions)
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"{path} or {settings.name} is damaged ({error}).") from error
        tokenizer.enable_truncation(self._positions)
        return tokenizer

    def _file(self, name: str) -> Path:
        if self._weights:
            given = self._weights.expanduser()
            path = given / name if given.is_dir() else given.with_name(name)
            path = given if name == HUB_FILE and not given.is_dir() else path
            if path.exists() or name == HUB_FILE or not self.spec.repo:
                return path
        remedy = "Put the model's files into one folder, and pass it as --encoder-weights."
        return download(self.spec.repo, name, self.spec.revision, remedy)


def has_text_side(spec: EncoderSpec) -> bool:
    return spec.vit is not None and spec.vit.family == "siglip"


def check_text_side(name: str, weights: Path | None) -> EncoderSpec:
    if not has_text_side(spec := find_encoder(name, weights)):
        raise InputError(
            f"The encoder {name} has no text side that SimNet reads, so captions can't stand in "
            "for its images. Use --encoder siglip or siglip2."
        )
    return spec


def _plain(text: str) -> str:
    """SigLIP was trained on lower case. A full stop would only make equal captions differ."""
    return " ".join(text.lower().split()).rstrip(" .")
