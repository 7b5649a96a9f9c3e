"""Read a data set as training would, and find every fault in it before hours are spent."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from data_tools.datasets import Dataset, Example
from data_tools.datasets.copies import first_names, with_same_bytes, with_same_captions
from data_tools.datasets.findings import Findings
from data_tools.datasets.loading import read_examples
from data_tools.errors import InputError
from data_tools.io.images import load_image
from data_tools.io.progress import progress_bar
from data_tools.text.checks import WordLoss, fitting_length, training_faults
from data_tools.text.language import usual_unit
from data_tools.text.vocabulary import TextConfig
from simnet.config.commands import CheckConfig


@dataclass(frozen=True)
class CheckReport:
    dataset: Dataset
    findings: Findings
    text: TextConfig
    word_loss: WordLoss


def run(config: CheckConfig) -> CheckReport:
    findings = Findings()
    examples = read_examples(config.source, findings, need_images=not config.captions_only)
    _check_image_files(examples, findings)
    _check_copies(examples, findings)
    text = with_usual_tokens(config, examples)
    training = _training_words(examples, text, findings)
    if "max_length" not in config.given:
        text = replace(text, max_length=fitting_length(training, text.max_length))
    for fault in training_faults(training, text):
        findings.warn(*fault)
    return CheckReport(Dataset(examples), findings, text, WordLoss.of(training, text))


def with_usual_tokens(config: CheckConfig, examples: Sequence[Example]) -> TextConfig:
    """Unless --tokens is given, the captions' script chooses it, as it does in training."""
    if "tokens" in config.given:
        return config.text
    captions = (text for each in examples if each.split == "train" for text in each.captions)
    return replace(config.text, tokens=usual_unit(captions))


def _check_image_files(examples: Sequence[Example], findings: Findings) -> None:
    paths = [example.path for example in examples if example.path]
    # Pillow releases the interpreter's lock, so threads use all cores.
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        with progress_bar("Opening images", len(paths)) as advance:
            for damage in pool.map(_damage, paths):
                if damage:
                    findings.refuse("images can't be read", damage)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for all the images


def _damage(path: Path) -> str | None:
    try:
        load_image(path, size=8)
    except InputError as error:
        return str(error).removesuffix(".")
    return None


def _check_copies(examples: Sequence[Example], findings: Findings) -> None:
    files = {example.name: example.path for example in examples if example.path}
    captions = {example.name: example.captions for example in examples}
    firsts = first_names([*with_same_bytes(files), *with_same_captions(captions)])
    groups = defaultdict(list)
    for example in examples:
        if example.name in firsts:
            groups[firsts[example.name]].append(example)
    for copies in groups.values():
        fault = "images are repeated under different names"
        splits = {copy.split for copy in copies}
        if "train" in splits and len(splits) > 1:
            fault = "val or test images have copies in train, which training leaves out"
        findings.warn(fault, " = ".join(f"{copy.name} ({copy.split})" for copy in copies))


def _training_words(
    examples: Sequence[Example], text: TextConfig, findings: Findings
) -> list[list[str]]:
    training = []
    with progress_bar("Reading captions", len(examples)) as advance:
        for example in examples:
            token_lists = [text.tokenize(caption) for caption in example.captions]
            if not all(token_lists):
                findings.warn("a caption has no word that the tokenizer keeps", example.name)
            if example.split == "train":
                training += token_lists
            advance(1)
    return training
