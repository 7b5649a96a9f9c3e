"""COCO's caption metrics, without Java."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_tools.metrics.frequencies import Frequencies
    from data_tools.metrics.pairs import PairScorer
    from data_tools.metrics.registry import METRICS
    from data_tools.metrics.scores import Scores, score
    from data_tools.metrics.significance import Difference

__all__ = ["METRICS", "Difference", "Frequencies", "PairScorer", "Scores", "score"]

# Each is imported on first use, since Numba is slow to load and captioning needs none of it.
_MODULES = {
    "METRICS": "registry",
    "Difference": "significance",
    "Frequencies": "frequencies",
    "PairScorer": "pairs",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'scores')}"), name)
