"""Time SimNet's scorer beside pycocoevalcap, which needs Java, and check that they agree.

python -m benchmarks.scoring --flickr8k FOLDER --results R.json --references CAPTIONS.json
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import TypeVar

import numpy as np
import tyro
from jaxtyping import Float, Int
from numpy import ndarray
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from data_tools.datasets import DataSource, load_dataset
from data_tools.metrics import METRICS, Frequencies, PairScorer
from data_tools.tokenizer import tokenize

Result = TypeVar("Result")

# What a user of pycocoevalcap runs, less SPICE. It is a script so that it imports nothing of ours.
OFFICIAL_PROCESS = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def tokenized(entries):
    by_image = {}
    for entry in entries:
        caption = {"caption": " ".join(entry["caption"].split())}
        by_image.setdefault(entry["image_id"], []).append(caption)
    return PTBTokenizer().tokenize(by_image)

results = tokenized(json.load(open(sys.argv[1])))
references = tokenized(json.load(open(sys.argv[2]))["annotations"])
references = {image: references[image] for image in results}
bleu, *others = (m().compute_score(references, results)[0] for m in (Bleu, Meteor, Rouge, Cider))
print(json.dumps([*bleu, *others]))
"""


@dataclass(frozen=True)
class Config:
    flickr8k: Path = Path("../shared/data/flickr8k")
    results: Path = Path("../shared/data/scoring/coco_human.results.json")
    references: Path = Path("../shared/data/scoring/coco_human.references.json")
    """In COCO's format."""
    pairs: int = 100_000
    official_pairs: int = 500
    repeats: int = 3
    """Each time is the median of this many."""


def timed(work: Callable[[], Result], repeats: int) -> tuple[float, Result]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def official_psi(
    captions: Sequence[Sequence[str]], pairs: Int[ndarray, "n 2"], meteor: Meteor
) -> Float[ndarray, "n 7"]:
    """All pairs in one call of each metric, its fastest use. Every image has five captions."""
    rows = [(c, captions[b]) for i, j in pairs for a, b in ((i, j), (j, i)) for c in captions[a]]
    candidates = {number: [caption] for number, (caption, _) in enumerate(rows)}
    references = {number: list(texts) for number, (_, texts) in enumerate(rows)}
    with redirect_stdout(StringIO()):
        bleu, *others = (
            metric.compute_score(references, candidates)[1]
            for metric in (Bleu(), meteor, Rouge(), Cider())
        )
    return np.array([*bleu, *others]).T.reshape(len(pairs), -1, len(METRICS)).mean(axis=1)


def time_pairs(config: Config) -> None:
    examples = load_dataset(DataSource(config.flickr8k), need_images=False).split("train")
    tokens = [[tokenize(caption) for caption in example.captions] for example in examples]
    texts = [[" ".join(caption) for caption in image] for image in tokens]
    pairs = np.random.default_rng(0).integers(len(tokens), size=(config.pairs, 2))
    few = pairs[: config.official_pairs]

    # Neither side's start is timed: compiling our loops, or loading Meteor's tables into Java.
    meteor = Meteor()
    official_psi(texts, pairs[-50:], meteor)
    PairScorer(tokens[:2], Frequencies.count(tokens[:2])).score(np.array([[0, 1]]))
    theirs, expected = timed(lambda: official_psi(texts, few, meteor), config.repeats)
    ours, psi = timed(
        lambda: PairScorer(tokens, Frequencies.count(tokens)).score(pairs), config.repeats
    )

    our_rate, their_rate = len(pairs) / ours, len(few) / theirs
    # By design, ψ's METEOR has no paraphrases and its CIDEr has the training split's frequencies.
    shared = [column for column, name in enumerate(METRICS) if name not in ("METEOR", "CIDEr")]
    gap = np.abs(psi[: len(few)] - expected)[:, shared].max()
    print(
        f"ψ, pairs a second: SimNet {our_rate:,.0f} (indexing included), pycocoevalcap "
        f"{their_rate:.1f}: {our_rate / their_rate:.0f} times as fast. "
        f"BLEU and ROUGE-L differ by {gap:.0e} at most."
    )


def time_evaluate(config: Config) -> None:
    def output(*arguments: str | Path) -> str:
        command = [sys.executable, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def our_process() -> str:
        files = ("--results", config.results, "--references", config.references)
        return output("-m", "simnet.evaluate", *files, "--metrics", *METRICS, "--json")

    our_process()  # fills the caches
    ours, document = timed(our_process, config.repeats)
    theirs, printed = timed(
        lambda: output("-c", OFFICIAL_PROCESS, config.results, config.references), config.repeats
    )
    scores, expected = json.loads(document), json.loads(printed.splitlines()[-1])
    gap = max(abs(scores[name] - value) for name, value in zip(METRICS, expected, strict=True))
    print(
        f"evaluate, whole process on {scores['images']:,} images: SimNet {ours:.2f} s (intervals "
        f"included), pycocoevalcap {theirs:.1f} s: {theirs / ours:.1f} times as fast. "
        f"Scores differ by {gap:.0e} at most."
    )


if __name__ == "__main__":
    config = tyro.cli(Config, description=__doc__)
    print(f"{os.cpu_count()} cores")
    time_pairs(config)
    time_evaluate(config)
