"""What a report shows of run folders: ablations' tables, predictions of ψ, and models' captions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.datasets import DataSource, Split, load_dataset
from data_tools.datasets.results import ImageId, match_results, read_results
from data_tools.errors import InputError
from data_tools.io.progress import warn
from data_tools.io.text_files import parse_json, read_text
from simnet.config.evaluation import EvaluateConfig, ReportConfig
from simnet.config.settings import settings_of, with_settings
from simnet.decoding.generator import Caption
from simnet.encoders.catalog import EncoderSpec
from simnet.encoders.vit_configs import find_encoder, is_known
from simnet.parts.model import CAPTIONER, PRETRAINED, Model
from simnet.reports.attention import AttentionMaps
from simnet.reports.comparison import listed_arms, summarise
from simnet.reports.notes import model_notes
from simnet.reports.page import AblationSection, PretrainingSection
from simnet.reports.plots import LearningCurves
from simnet.saved.model_files import DESCRIPTION_FILE, is_base_model, locate, read_description
from simnet.saved.models import read_model
from simnet.saved.recorded import configure, recorded_data
from simnet.saved.runs import METRICS_FILE, QUADRUPLES_FILE, read_steps, recorded_settings
from simnet.stages.ablation_folder import (
    CAPTIONS_FILE,
    RECIPE_FILE,
    comparable_rows,
    recorded_scoring,
)
from simnet.stages.ablation_plan import run_folder
from simnet.stages.model_scores import score_model
from simnet.stages.reopening import objective_of, reopen_network
from simnet.stages.report_systems import Entrant, with_pictures
from simnet.stages.scoring import Coverage

_CLUSTERS, _PER_CLUSTER, _PAIRS = 5, 8, 9


@dataclass
class RunSections:
    ablations: list[AblationSection] = field(default_factory=list)
    towers: list[PretrainingSection] = field(default_factory=list)
    entrants: list[Entrant] = field(default_factory=list)


def read_runs(config: ReportConfig, split: Split | None) -> RunSections:
    """Data flags that were not given take each run's own values.

    Without a `split`, models are scored on that of the first ablation, or else on val.
    """
    data_flags = settings_of(config.source) | settings_of(config.extraction)
    given = {name: value for name, value in config.given.items() if name in data_flags}
    found = RunSections()
    names: dict[Path, str | None] = {}  # None where a folder is called by its path
    kept_splits: dict[Path, Split | None] = {}
    for typed in config.runs:
        folder = locate(typed).resolve()
        if not (folder / RECIPE_FILE).exists():
            names[folder] = None if folder == typed.expanduser().resolve() else str(typed)
            if names[folder] and _kind(folder) == PRETRAINED:
                raise InputError(f"{typed} came without its run, which a report of it needs.")
            continue
        ablation, first_seeds = _ablation(folder)
        found.ablations.append(ablation)
        split = split or ablation.split
        for run, name in first_seeds.items():
            names[run] = name if len(config.runs) == 1 else f"{folder.name}/{name}"
            kept_splits[run] = ablation.split
    split = split or "val"

    for folder, name in _named(names).items():
        source = with_settings(DataSource(), recorded_data(folder, given) | given)
        has_own_data = given.keys() <= {"images"} and kept_splits.get(folder) == split
        if has_own_data and (folder / CAPTIONS_FILE).exists():
            found.entrants.append(_kept_captions(name, folder, source, split))
        elif _kind(folder) == CAPTIONER:
            found.entrants.append(_new_captions(name, folder, source, split, given))
        elif objective_of(read_model(folder)):
            found.towers.append(_tower(name, folder, given))
        else:
            warn(f"{folder} holds no network that predicts ψ, so a report leaves it out")
    return found


def _kind(folder: Path) -> str:
    if is_base_model(folder):
        return CAPTIONER
    return read_description(folder, PRETRAINED, CAPTIONER)["kind"]


def _named(names: Mapping[Path, str | None]) -> dict[Path, str]:
    """The folders and the pretraining that each started from. Paths lose what they all share."""
    folders = dict(names)
    for folder in names:
        init = recorded_settings(folder).get("init")
        if isinstance(init, str) and (Path(init) / QUADRUPLES_FILE).exists():
            folders.setdefault(Path(init).resolve(), None)
    parents = [folder.parent for folder, name in folders.items() if name is None]
    root = os.path.commonpath(parents or [Path()])
    return {folder: name or str(folder.relative_to(root)) for folder, name in folders.items()}


def _ablation(folder: Path) -> tuple[AblationSection, dict[Path, str]]:
    """Its table as ablate last printed it, and each row's first captioner that is still there."""
    if not (rows := comparable_rows(folder)):
        raise InputError(f"The ablation in {folder} has no finished run yet.")
    summaries = summarise(rows, *listed_arms(folder, rows))
    first_seeds = {}
    for summary in summaries:
        seed = min(row.facts.seed for row in rows if row.arm == summary.arm)
        run = run_folder(folder, summary.arm, seed, "finetune")
        if (run / DESCRIPTION_FILE).exists():
            first_seeds[run] = summary.name
    scoring = recorded_scoring(folder)
    return AblationSection(folder.name, scoring.split if scoring else None, summaries), first_seeds


def _kept_captions(name: str, folder: Path, source: DataSource, split: Split) -> Entrant:
    """Those that ablate scored."""
    dataset, path = load_dataset(source, need_images=False), folder / CAPTIONS_FILE
    coverage = Coverage(split, dataset.split(split), dataset.split("train") or dataset.examples)
    captions = match_results(path, read_results(path), coverage.examples)
    model, curves = read_model(folder), _curves(folder)
    notes = _search_notes(model, curves)
    return Entrant(name, captions, coverage, source, model.text.tokens, curves, notes)


def _new_captions(
    name: str, folder: Path, source: DataSource, split: Split, given: Mapping[str, Any]
) -> Entrant:
    model, curves = read_model(folder), _curves(folder)
    weights = (recorded_data(folder, given) | dict(given)).get("encoder_weights")
    encoder = _attended_encoder(model, weights)
    # All systems are scored later, and together, so one quick metric does here.
    flags = {"model": folder, "split": split, "metrics": "Bleu_1", "bootstrap_samples": 1}
    found = score_model(configure(EvaluateConfig, {**given, **flags}), attention=bool(encoder))
    return Entrant(
        name=name,
        captions=found.captions,
        coverage=found.coverage,
        source=source,
        unit=model.text.tokens,
        curves=curves,
        notes=[*model_notes(found.traits), *_search_notes(model, curves)],
        draw_attention=partial(_draw_attention, encoder, found.written) if encoder else None,
    )


def _search_notes(model: Model, curves: LearningCurves) -> list[str]:
    if not (model.has_slow_search and curves.epochs):
        return []
    return [
        "Its curve comes from a plain beam of 3, which is quicker. Its scores come from its own "
        f"search, with a beam of {model.search.beam_size}."
    ]


def _draw_attention(
    encoder: EncoderSpec, written: Mapping[ImageId, Caption], picture: Path, image: ImageId
) -> AttentionMaps:
    return AttentionMaps.draw(picture, encoder, written[image].attention)


def _attended_encoder(model: Model, weights: Path | None) -> EncoderSpec | None:
    """None unless the model has regions whose places in the picture are known."""
    if not (model.regions and model.shows_attention):
        return None
    if is_known(model.encoder.name) and model.grid**2 == model.regions.count:
        return find_encoder(str(model.encoder.name), weights)
    warn(f"{model.folder} has no attention maps, since its regions come from an unknown encoder")
    return None


def _tower(name: str, folder: Path, given: Mapping[str, Any]) -> PretrainingSection:
    run = reopen_network(folder, given)
    config, quadruples, pairs, predicted = run.config, run.quadruples, run.pairs, run.predict()
    examples = with_pictures(run.data.examples, config.source)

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
