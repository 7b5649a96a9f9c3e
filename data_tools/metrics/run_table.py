"""An ablation's runs.csv: one row for each finished run, with all that a comparison needs."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from data_tools.errors import InputError
from data_tools.io.text_files import read_text, write_table
from data_tools.metrics import METRICS, Scores
from data_tools.metrics.across_seeds import Runs

_GROUPS = 20


@dataclass(frozen=True)
class Arm:
    """A recipe, which is run once for each seed."""

    layers: str
    start: str
    """scratch, pretrained, or shuffled for the control."""
    variant: str = ""
    """The varied settings, as in `cell=gru hidden_size=256`."""

    def __str__(self) -> str:
        return " ".join(astuple(self)).strip()


@dataclass(frozen=True)
class Facts:
    seed: int
    parameters: int
    seconds: float
    """Of both stages' training. NaN if times are left out."""
    best_epoch: int
    val_CIDEr: float
    distinct_share: float
    novel_share: float
    words_used: int


def variety_facts(traits: Mapping[str, float]) -> dict[str, Any]:
    """The fields of `Facts` that come from an evaluation's traits."""
    shares = {name: 100 * traits[name] for name in ("distinct_share", "novel_share")}
    return shares | {"words_used": int(traits["words_used"])}


@dataclass(frozen=True)
class Row:
    """Scores and shares are x 100."""

    arm: Arm
    facts: Facts
    scores: dict[str, float]
    by_group: dict[str, list[float]]

    @classmethod
    def of(cls, arm: Arm, facts: Facts, scores: Scores) -> "Row":
        groups = {n: [100 * v for v in values] for n, values in scores.by_group(_GROUPS).items()}
        return cls(arm, facts, {name: 100 * value for name, value in scores.corpus.items()}, groups)


def runs_of(rows: Iterable[Row], arm: Arm, metric: str) -> Runs:
    own = [row for row in rows if row.arm == arm]
    scores, groups = [r.scores[metric] for r in own], [r.by_group[metric] for r in own]
    return Runs(np.array(scores), np.array(groups))


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    reader = csv.DictReader(io.StringIO(read_text(path)))
    try:
        rows = [_parse(cells) for cells in reader if any(cells.values())]
        if len({len(groups) for row in rows for groups in row.by_group.values()}) > 1:
            raise ValueError("groups of images differ")
    except (csv.Error, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path}, line {reader.line_num}: not a row as ablate writes it, with commas between "
            "its cells. Restore the file, or delete it: finished runs are scored again."
        ) from error
    return _last_of_each_run(rows)


def add_row(path: Path, row: Row) -> None:
    """It replaces an earlier row of the same run, and is safe beside other jobs of an array."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        write_rows(path, _last_of_each_run([*read_rows(path), row]))


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    header = [field.name for kind in (Arm, Facts) for field in fields(kind)]
    header += [*METRICS, *(f"{name}_by_group" for name in METRICS)]
    write_table(
        path, [header, *map(_cells, sorted(rows, key=lambda r: (str(r.arm), r.facts.seed)))]
    )


def _last_of_each_run(rows: Iterable[Row]) -> list[Row]:
    return list({(row.arm, row.facts.seed): row for row in rows}.values())


def _cells(row: Row) -> Sequence[object]:
    facts = ("" if value != value else round(value, 2) for value in astuple(row.facts))
    scores = (round(row.scores[name], 3) for name in METRICS)
    groups = (json.dumps([round(value, 1) for value in row.by_group[name]]) for name in METRICS)
    return [*astuple(row.arm), *facts, *scores, *groups]


def _parse(cells: dict[str, str]) -> Row:
    facts = (field.type(cells[field.name] or "nan") for field in fields(Facts))  # type: ignore[operator]
    return Row(
        Arm(*(cells[field.name] for field in fields(Arm))),
        Facts(*facts),
        {name: float(cells[name]) for name in METRICS},
        {name: list(map(float, json.loads(cells[f"{name}_by_group"]))) for name in METRICS},
    )
