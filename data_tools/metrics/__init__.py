"""COCO's caption metrics, without Java."""

from data_tools.metrics.frequencies import Frequencies
from data_tools.metrics.pairs import PairScorer
from data_tools.metrics.scores import METRICS, Scores, score
from data_tools.metrics.significance import Difference

__all__ = ["METRICS", "Difference", "Frequencies", "PairScorer", "Scores", "score"]
