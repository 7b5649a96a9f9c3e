"""Gather what a report shows of each run: its curves, its predictions of ψ, and its captions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.errors import InputError, check_range
from data_tools.io.progress import warn
from data_tools.io.text_files import parse_json, read_text
from data_tools.metrics.run_table import read_rows
from simnet.config.decoding import SearchConfig
from simnet.config.evaluation import EvaluateConfig, ReportConfig
from simnet.config.settings import settings_of, with_settings
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.vit_configs import find_encoder, is_known
from simnet.objectives.paper import predict
from simnet.parts.model import CAPTIONER, PRETRAINED, Model
from simnet.reports.comparison import Summary, listed_arms, summarise
from simnet.reports.page import CaptionerSection, LearningCurves, PretrainingSection, write_page
from simnet.saved.model_files import DESCRIPTION_FILE, locate, read_description
from simnet.saved.models import read_model
from simnet.saved.recorded import configure, recorded_data
from simnet.saved.runs import METRICS_FILE, QUADRUPLES_FILE, read_steps, recorded_settings
from simnet.stages.ablation_folder import RECIPE_FILE, RUNS_FILE
from simnet.stages.ablation_plan import run_folder
from simnet.stages.model_scores import score_model
from simnet.stages.reopening import reopen_paper_network

_CLUSTERS, _PER_CLUSTER, _PAIRS = 5, 8, 9


def run(config: ReportConfig) -> None:
    """Data flags that were not given take each run's own values."""
    check_range("--gallery", config.gallery, 1, 20_000)
    if not config.runs:
        raise InputError("Name one or more folders that pretrain, finetune or ablate wrote.")
    if config.out.is_dir():
        raise InputError(f"--out {config.out} is a folder. Name a file, such as report.html.")
    data_flags = settings_of(config.source) | settings_of(config.extraction)
    data, split = {n: v for n, v in config.given.items() if n in data_flags}, config.split
    ablations, folders, typed_names = {}, [], dict[Path, str]()
    for typed in config.runs:
        if ((folder := locate(typed).resolve()) / RECIPE_FILE).exists():
            ablations[folder.name], first_seeds = _ablation(folder)
            folders += first_seeds
        else:
            folders.append(folder)
            typed_names |= {folder: str(typed)} if folder != typed.expanduser().resolve() else {}
    kinds = {folder: read_description(folder, PRETRAINED, CAPTIONER)["kind"] for folder in folders}
    for folder in folders:  # a captioner brings the pretraining that it started from
        init = recorded_settings(folder).get("init")
        if isinstance(init, str) and (Path(init) / QUADRUPLES_FILE).exists():
            kinds[Path(init).resolve()] = PRETRAINED
    parents = [each.parent for each in kinds if each not in typed_names]
    root = os.path.commonpath(parents or [Path()])

    towers, captioners = [], []
    examples: list[Example] = []
    for folder, kind in kinds.items():
        name = typed_names.get(folder) or str(folder.relative_to(root))
        own = recorded_data(folder, data) | data
        if kind == PRETRAINED and folder in typed_names:
            raise InputError(f"{name} came without its run, which a report of pretraining needs.")
        model = read_model(folder)
        if kind == PRETRAINED and "paper" not in model.recipe.get("objective", "paper").split("+"):
            warn(f"{folder} holds no network of the paper's, so a report leaves it out")
            continue
        if kind == PRETRAINED:
            towers.append(_tower(name, folder, data))
            continue
        encoder = _attended_encoder(model, own.get("encoder_weights"))
        scoring = configure(EvaluateConfig, data | {"model": folder, "split": split})
        scored = score_model(scoring, attention=bool(encoder))
        examples = examples or [
            e for e in _with_pictures(with_settings(DataSource(), own)) if e.split == split
        ]
        if scored.captions.keys() != {example.id for example in examples}:
            raise InputError(
                f"{folder} has other {split} images than the runs before it. Name one --data."
            )
        found = scored.corpus, scored.intervals, scored.captions, scored.per_image()
        captioners.append(
            CaptionerSection(
                name,
                _curves(folder),
                *found,
                scored.traits["seen_in_training"],
                scored.written,
                encoder,
                _slower_search(model),
            )
        )
    write_page(config.out, ablations, towers, captioners, _evenly(examples, config.gallery), split)


def _ablation(folder: Path) -> tuple[list[Summary], list[Path]]:
    """Its table as ablate last printed it, and each row's first captioner that is still there."""
    if not (rows := read_rows(folder / RUNS_FILE)):
        raise InputError(f"The ablation in {folder} has no finished run yet.")
    summaries = summarise(rows, *listed_arms(folder, rows))
    firsts = ({r.facts.seed for r in rows if r.arm == each.arm} for each in summaries)
    runs = (
        run_folder(folder, each.arm, min(seeds), "finetune")
        for each, seeds in zip(summaries, firsts, strict=True)
    )
    return summaries, [run for run in runs if (run / DESCRIPTION_FILE).exists()]


def _slower_search(model: Model) -> SearchConfig | None:
    search = model.search
    if not model.search_helpers(search):
        search = replace(search, guidance=0.0, consensus=0.0)
    return search if model.has_slow_search else None


def _attended_encoder(model: Model, weights: Path | None) -> EncoderSpec | None:
    """None unless the model has regions whose places in the picture are known."""
    if not model.regions:
        return None
    if is_known(model.encoder.name) and model.grid**2 == model.regions.count:
        return find_encoder(str(model.encoder.name), weights)
    warn(f"{model.folder} has no attention maps, since its regions come from an unknown encoder")
    return None


def _tower(name: str, folder: Path, given: Mapping[str, Any]) -> PretrainingSection:
    config, data, quadruples, network, held_out = reopen_paper_network(folder, given)
    found = {example.name: example for example in _with_pictures(config.source)}
    examples = [found.get(example.name, example) for example in data.examples]
    pairs, predicted = held_out.pairs, predict(network, held_out)

    members = [
        np.flatnonzero(quadruples.clusters == each) for each in np.unique(quadruples.clusters)
    ]
    clusters = [
        (len(images), [examples[image] for image in _evenly(images.tolist(), _PER_CLUSTER)])
        for images in _evenly(sorted(members, key=len, reverse=True), _CLUSTERS)
    ]
    means = pairs.psi.mean(axis=1), predicted.mean(axis=1)
    shown = [
        (*(examples[image] for image in pairs.images[n]), pairs.cos[n], means[0][n], means[1][n])
        for n in _evenly(np.argsort(-means[0]).tolist(), _PAIRS)
    ]
    return PretrainingSection(
        name, _curves(folder), config.target.outputs, pairs.psi, predicted, clusters, shown
    )


def _with_pictures(source: DataSource) -> Sequence[Example]:
    """A run on supplied features may have none."""
    examples = load_dataset(source, need_images=False).examples
    try:
        paths = {example.name: example.path for example in load_dataset(source).examples}
    except InputError as error:
        warn(f"the report has no pictures. {error}")
        return examples
    return [replace(example, path=paths.get(example.name)) for example in examples]


def _curves(folder: Path) -> LearningCurves:
    return LearningCurves(read_steps(folder), _rows(folder / METRICS_FILE))


def _rows(path: Path) -> list[dict[str, Any]]:
    lines = read_text(path).splitlines() if path.exists() else []
    rows = [parse_json(line, path, number) for number, line in enumerate(lines, 1) if line.strip()]
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} is damaged. Restore it from a copy, or delete it.")
    return rows


def _evenly(items: Sequence[Any], most: int) -> list[Any]:
    return [items[n] for n in np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]
