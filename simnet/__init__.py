"""SimNet: image captioning with a semantic-similarity network.

These names use finished models. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_tools.errors import InputError
    from data_tools.metrics import score
    from simnet.captioner import Captioner
    from simnet.config.decoding import Decoding
    from simnet.decoding.generator import Caption
    from simnet.similarity_model import SimilarityModel
    from simnet.vqa.answerer import Answer, Answerer

__all__ = [
    "Answer",
    "Answerer",
    "Caption",
    "Captioner",
    "Decoding",
    "InputError",
    "SimilarityModel",
    "score",
]

_MODULES = {
    "Answer": "simnet.vqa.answerer",
    "Answerer": "simnet.vqa.answerer",
    "Caption": "simnet.decoding.generator",
    "Captioner": "simnet.captioner",
    "Decoding": "simnet.config.decoding",
    "InputError": "data_tools.errors",
    "SimilarityModel": "simnet.similarity_model",
    "score": "data_tools.metrics",
}


def __getattr__(name: str) -> Any:
    if name in ("api", "extend"):
        return import_module(f"simnet.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'simnet' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
