"""The published model under a fine-tuned one: its files, its sizes and its weights. No JAX here."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open

from data_tools.errors import InputError, check_range
from data_tools.io.storage import check_utf8
from data_tools.io.tensor_files import Tensors
from data_tools.io.text_files import read_json
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.hub import download, is_hub_name, snapshot, split_name
from simnet.encoders.vit_configs import (
    CONFIG_FILE,
    VISION_LANGUAGE_TYPES,
    find_encoder,
    naming_bad_settings,
)
from simnet.encoders.weights import HUB_FILE, ONE_FILE
from simnet.runtime import host_memory

TOKENIZER_FILE = "tokenizer.json"
TEXT, CONNECTOR, HEAD = "model.text_model", "model.connector.modality_projection.proj", "lm_head"

_LIMITS = {"num_hidden_layers": 256, "rope_theta": 1e12}
_BYTES_FOR_A_WEIGHT = 8  # in float32, and once more while it is read


@dataclass(frozen=True)
class LlamaConfig:
    """Under the names, and with the defaults, that `transformers` gives them."""

    vocab_size: int = 32_000
    hidden_size: int = 4096
    intermediate_size: int = 11_008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int = 0
    head_dim: int = 0
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000.0

    def __post_init__(self) -> None:
        heads = self.num_attention_heads
        object.__setattr__(self, "num_key_value_heads", self.num_key_value_heads or heads)
        object.__setattr__(self, "head_dim", self.head_dim or self.hidden_size // heads)

    @property
    def products(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each matrix of a layer."""
        width, inner = self.hidden_size, self.intermediate_size
        queries = self.num_attention_heads * self.head_dim
        keys = self.num_key_value_heads * self.head_dim
        return {
            "self_attn.q_proj": (width, queries),
            "self_attn.k_proj": (width, keys),
            "self_attn.v_proj": (width, keys),
            "self_attn.o_proj": (queries, width),
            "mlp.gate_proj": (width, inner),
            "mlp.up_proj": (width, inner),
            "mlp.down_proj": (inner, width),
        }


@dataclass(frozen=True)
class BaseModel:
    name: str
    """OWNER/NAME@COMMIT, or its folder's path."""
    folder: Path
    text: LlamaConfig
    tower: EncoderSpec
    ties_words: bool
    """Whether the words' vectors are the weights of the projection to the vocabulary too."""

    @classmethod
    def find(cls, name: str) -> "BaseModel":
        """This downloads only its settings."""
        folder = Path(name)
        if is_hub_name(name):
            folder = snapshot(name, [CONFIG_FILE])
            name = f"{split_name(name)[0]}@{folder.name}"
        elif not (folder / CONFIG_FILE).is_file():
            raise InputError(f"The pretrained model {name} is no folder with a {CONFIG_FILE}.")
        with naming_bad_settings(path := folder / CONFIG_FILE):
            document = read_json(path)
            text = _text_config(document, name)
        tower = find_encoder(name)
        return cls(name, folder, text, tower, bool(document.get("tie_word_embeddings")))

    def file(self, name: str) -> Path:
        remedy = ONE_FILE if name == HUB_FILE else ""
        if is_hub_name(self.name):
            return download(self.tower.repo, name, self.tower.revision, remedy)
        if not (self.folder / name).is_file():
            raise InputError(f"{self.folder / name} doesn't exist. {remedy}".strip())
        return self.folder / name

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the tensors that are not the vision tower's, as they are stored."""
        text, width = self.text, self.text.hidden_size
        of_a_layer: dict[str, tuple[int, ...]] = {n: s[::-1] for n, s in text.products.items()}
        of_a_layer |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (width,))
        shapes = {
            f"{TEXT}.layers.{layer}.{name}": shape
            for layer in range(text.num_hidden_layers)
            for name, shape in of_a_layer.items()
        }
        shapes |= {f"{TEXT}.norm": (width,), CONNECTOR: (width, self.tower.region_width)}
        tables = [f"{TEXT}.embed_tokens"] + ([] if self.ties_words else [HEAD])
        return shapes | dict.fromkeys(tables, (text.vocab_size, width))

    def check_memory(self) -> None:
        """Linux would end the process without a word."""
        needed = _BYTES_FOR_A_WEIGHT * sum(int(np.prod(shape)) for shape in self.shapes.values())
        if needed > (memory := host_memory()):
            raise InputError(
                f"{self.name} needs at least {needed / 1e9:,.1f} GB of memory, and there are "
                f"{memory / 1e9:,.1f} GB here. Choose a smaller model, or a larger machine."
            )

    def read_weights(self) -> Tensors:
        """Those of `shapes`, in their stored type."""
        import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)

        path = self.file(HUB_FILE)
        try:
            with safe_open(check_utf8(path), framework="numpy") as file:
                tensors = {name: file.get_tensor(f"{name}.weight") for name in self.shapes}
        except SafetensorError as error:
            raise InputError(f"{path} is damaged, or is another model's ({error}).") from error
        for name, shape in self.shapes.items():
            if tensors[name].shape != shape:
                raise InputError(
                    f"{path} has {name} of shape {tensors[name].shape}, but {CONFIG_FILE} "
                    f"beside it asks for {shape}."
                )
        return tensors


def _text_config(document: dict, name: str) -> LlamaConfig:
    if (kind := document.get("model_type")) not in VISION_LANGUAGE_TYPES:
        raise InputError(
            f"{name} is a model of the type {str(kind)[:40]!r}. The pretrained captioners that "
            f"SimNet runs have SmolVLM's architecture: {' or '.join(VISION_LANGUAGE_TYPES)}."
        )
    text = {key: value for key, value in document["text_config"].items() if value is not None}
    rotation = text.get("rope_parameters") or text.get("rope_scaling") or {}
    supported = {
        "model_type": "llama",
        "hidden_act": "silu",
        "rope_type": "default",
        "attention_bias": False,
        "mlp_bias": False,
        "quantization_config": None,
    }
    found = {"quantization_config": document.get("quantization_config")} | text | rotation
    for key, value in supported.items():
        if found.get(key, value) != value:
            raise InputError(
                f"The language model of {name} has {key} {str(found[key])[:40]!r}, and SimNet "
                f"runs only those with {value!r}."
            )
    config = msgspec.convert(text | rotation, LlamaConfig)
    for key, size in vars(config).items():
        check_range(f"{name}: {key}", size, 0, _LIMITS.get(key, 2**20))
    if config.num_attention_heads % config.num_key_value_heads or config.head_dim % 2:
        raise ValueError("the heads' numbers and sizes don't fit together")
    return config
