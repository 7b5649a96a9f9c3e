"""Read a data set as training would, and find every fault in it before hours are spent."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from data_tools.datasets import Dataset, Example
from data_tools.datasets.findings import Findings
from data_tools.datasets.loading import read_examples
from data_tools.errors import InputError
from data_tools.io.images import load_image
from data_tools.io.progress import progress_bar
from data_tools.text.checks import WordLoss, training_faults
from data_tools.text.vocabulary import TextConfig
from simnet.config.commands import CheckConfig


@dataclass(frozen=True)
class CheckReport:
    dataset: Dataset
    findings: Findings
    word_loss: WordLoss


def run(config: CheckConfig) -> CheckReport:
    findings = Findings()
    examples = read_examples(config.source, findings, need_images=not config.captions_only)
    _check_image_files(examples, findings)
    return CheckReport(Dataset(examples), findings, _check_words(examples, config.text, findings))


def _check_image_files(examples: Sequence[Example], findings: Findings) -> None:
    paths = {example: example.path for example in examples if example.path}
    by_digest = defaultdict(list)
    # Pillow and hashlib release the interpreter's lock, so threads use all cores.
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        with progress_bar("Opening images", len(paths)) as advance:
            for example, outcome in zip(paths, pool.map(_digest, paths.values()), strict=True):
                if isinstance(outcome, InputError):
                    findings.refuse("images can't be read", str(outcome).removesuffix("."))
                else:
                    by_digest[outcome].append(example)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for all the images

    for copies in (copies for copies in by_digest.values() if len(copies) > 1):
        fault = "images are repeated under different names"
        if len({copy.split for copy in copies}) > 1:
            fault = "images are repeated in two splits, which flatters scores"
        findings.warn(fault, " = ".join(f"{copy.name} ({copy.split})" for copy in copies))


def _digest(path: Path) -> bytes | InputError:
    """A digest of the file if it can be decoded to its end, and otherwise the reason."""
    try:
        load_image(path, size=8)
    except InputError as error:
        return error
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _check_words(examples: Sequence[Example], text: TextConfig, findings: Findings) -> WordLoss:
    training = []
    with progress_bar("Reading captions", len(examples)) as advance:
        for example in examples:
            token_lists = [text.tokenize(caption) for caption in example.captions]
            if not all(token_lists):
                findings.warn("a caption has no word that the tokenizer keeps", example.name)
            if example.split == "train":
                training += token_lists
            advance(1)

    for fault in training_faults(training, text):
        findings.warn(*fault)
    return WordLoss.of(training, text)
