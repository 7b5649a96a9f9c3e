"""SigLIP's text encoder (Zhai et al., 2023), whose vectors lie in one space with its images'."""

import string
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import ml_dtypes  # noqa: F401 (it teaches NumPy the bfloat16 that some checkpoints hold)
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float32, Int
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from data_tools.errors import InputError
from data_tools.extras import import_extra
from data_tools.features.cache import cached_features, saving_rows
from data_tools.features.regions import ImageFeatures
from data_tools.io.progress import progress_bar, say
from data_tools.io.storage import cache_dir, check_utf8, fingerprint
from data_tools.io.text_files import read_json, read_text
from simnet.encoders.catalog import EncoderSpec, ViTConfig
from simnet.encoders.features import arithmetic_name
from simnet.encoders.hub import HubError, download
from simnet.encoders.layers import Dense, parameter, with_packed_layers
from simnet.encoders.networks import fill
from simnet.encoders.vit import Blocks, LayerNorm
from simnet.encoders.vit_configs import CONFIG_FILE, FIRST_FRAMING, find_encoder, text_sizes
from simnet.encoders.weights import HUB_FILE, Checkpoint
from simnet.runtime import Precision, local_mesh, replicated, rows

_PREFIX, _WORDS = "text_model.", "embeddings.token_embedding.weight"
_TEXTS_PER_CPU, _TEXTS_PER_ACCELERATOR = 8, 256
_CACHE_VERSION = 1
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class TextNetwork(nnx.Module):
    """It attends to the padding too. A text's vector is the state at the last position."""

    def __init__(self, config: ViTConfig, positions: int, width: int) -> None:
        stored = nnx.Dict(weight=parameter(positions, config.hidden_size))
        self.embeddings: nnx.Dict[Any] = nnx.Dict(position_embedding=stored)
        self.encoder, self.final_layer_norm = Blocks(config), LayerNorm(config)
        self.head = Dense(config.hidden_size, width)

    def __call__(
        self, words: Float32[Array, "texts positions hidden"]
    ) -> Float32[Array, "texts width"]:
        tokens = words + self.embeddings["position_embedding"]["weight"][...][None]
        *lower, last = self.encoder.layers
        for block in lower:
            tokens = block(tokens)
        final_state = last(tokens, slice(-1, None))[:, 0]
        return self.head(self.final_layer_norm(final_state))


class TextEncoder:
    """The text side of an encoder. Its files lie beside `weights`, or come from the hub."""

    def __init__(self, name: str, weights: Path | None, precision: Precision) -> None:
        self.spec, self._precision = check_text_side(name, weights), precision
        self._weights = weights
        if not weights and not self.spec.repo:
            self._weights = Path(name.removesuffix(FIRST_FRAMING))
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
        digests = [fingerprint(self._plain(text)) for text in texts]
        waiting = dict(zip(digests, texts, strict=True))
        found: dict[str, np.ndarray] = {}
        maker = f"{self._checkpoint.fingerprint}-{arithmetic_name(self._precision)}"
        folder = cache_dir() / "text" / f"{maker}-v{_CACHE_VERSION}"
        for cached in cached_features(folder, waiting):
            found.update(zip(cached.names, cached.values, strict=True))
        if missing := [digest for digest in waiting if digest not in found]:
            noun = "caption" if len(missing) == 1 else "captions"
            say(f"Encoding {len(missing):,} {noun} with {self.spec.name}")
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
        network = with_packed_layers(fill(network, self._checkpoint), self._precision)
        mesh = local_mesh()
        graph, state = nnx.split(network)
        state = jax.device_put(state, replicated(mesh))
        forward = jax.jit(lambda state, words: nnx.merge(graph, state)(words))
        on_cpu = jax.default_backend() == "cpu"
        size = mesh.size * (_TEXTS_PER_CPU if on_cpu else _TEXTS_PER_ACCELERATOR)
        for start in range(0, len(texts), size):
            ids = self.tokenize(texts[start : start + size])
            padded = np.pad(ids, ((0, size - len(ids)), (0, 0)))
            words = jax.device_put(self._words[padded].astype(np.float32), rows(mesh))
            yield from np.asarray(forward(state, words))[: len(ids)]

    def tokenize(self, texts: Sequence[str]) -> Int[np.ndarray, "texts positions"]:
        return np.array([self._tokenizer(self._plain(text)) for text in texts])

    def _plain(self, text: str) -> str:
        """SigLIP was trained on lower case. A full stop would only make equal captions differ."""
        if self._tokenizer_config.get("tokenizer_class") == "SiglipTokenizer":
            text = text.translate(_WITHOUT_PUNCTUATION)  # its tokenizer.json would keep / < >
        return " ".join(text.lower().split()).rstrip(" .")

    @cached_property
    def _tokenizer_config(self) -> dict[str, Any]:
        path = self._file("tokenizer_config.json")
        if not isinstance(config := read_json(path), dict):
            raise InputError(f"{path} is damaged. Replace it with a whole copy.")
        return config

    @cached_property
    def _tokenizer(self) -> Callable[[str], list[int]]:
        """`transformers` 5 saves a SiglipTokenizer as spiece.model alone."""
        path = self._file("tokenizer.json", "spiece.model")
        read = _read_tokenizer if path.suffix == ".json" else _read_sentencepiece
        try:
            return read(path, self._tokenizer_config["pad_token"], self._positions)
        except InputError:
            raise
        except Exception as error:  # tokenizers raises nothing more specific
            raise InputError(f"{path} or tokenizer_config.json is damaged ({error}).") from error

    def _file(self, name: str, *others: str) -> Path:
        """The first of these files that lies beside the weights, or else that the hub has."""
        if self._weights:
            given = self._weights.expanduser()
            if name == HUB_FILE:
                return given / name if given.is_dir() else given
            folder = given if given.is_dir() else given.parent
            found = [folder / each for each in (name, *others) if (folder / each).exists()]
            if found or not self.spec.repo:
                return found[0] if found else folder / name
        remedy = "Put the model's files into one folder, and pass it as --encoder-weights."
        try:
            return download(self.spec.repo, name, self.spec.revision, remedy)
        except HubError:
            if not others:
                raise
        return self._file(*others)


def _read_tokenizer(path: Path, padding: str, length: int) -> Callable[[str], list[int]]:
    tokenizer = Tokenizer.from_str(read_text(path))
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), length=length)
    tokenizer.enable_truncation(length)
    return lambda text: tokenizer.encode(text).ids


def _read_sentencepiece(path: Path, padding: str, length: int) -> Callable[[str], list[int]]:
    pieces = import_extra("sentencepiece").SentencePieceProcessor(model_proto=path.read_bytes())

    def tokenize(text: str) -> list[int]:
        ids = [*pieces.encode(text)[: length - 1], pieces.eos_id()]
        return ids + [pieces.piece_to_id(padding)] * (length - len(ids))

    return tokenize


def check_text_side(name: str, weights: Path | None) -> EncoderSpec:
    spec = find_encoder(name, weights)
    if spec.vit is None or spec.vit.family != "siglip":
        raise InputError(
            f"The encoder {name} has no text side that SimNet reads, so captions can't stand in "
            "for its images. Use --encoder siglip or siglip2."
        )
    return spec
