"""An ablation's runs.csv: one row for each finished run, with all that a comparison needs."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from data_tools.errors import InputError
from data_tools.io.text_files import read_text, write_table
from data_tools.metrics import METRICS, Scores
from data_tools.metrics.across_seeds import Runs
from data_tools.metrics.display import MEASURE_TITLES, scale

COLUMNS = (*METRICS, *MEASURE_TITLES)
"""The metrics that a row can have. It lacks those that were undefined, or not computed."""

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
        corpus, groups = scores.corpus, scores.by_group(_GROUPS)
        defined = [name for name in COLUMNS if not math.isnan(corpus.get(name, math.nan))]
        names = dict.fromkeys([*defined, "CIDEr"])  # rows are compared by it, so it always stays
        return cls(
            arm,
            facts,
            {name: scale(name) * corpus[name] for name in names},
            {name: [scale(name) * value for value in groups[name]] for name in names},
        )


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


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    names = [name for name in COLUMNS if name in METRICS or any(name in r.scores for r in rows)]
    facts = [field.name for kind in (Arm, Facts) for field in fields(kind)]
    # Two measures are facts too, and have one column for both.
    header = list(dict.fromkeys([*facts, *names, *(f"{name}_by_group" for name in names)]))
    records = map(_record, sorted(rows, key=lambda row: (str(row.arm), row.facts.seed)))
    write_table(path, [header, *([record.get(key, "") for key in header] for record in records)])


def _last_of_each_run(rows: Iterable[Row]) -> list[Row]:
    return list({(row.arm, row.facts.seed): row for row in rows}.values())


def _record(row: Row) -> dict[str, object]:
    record: dict[str, object] = asdict(row.arm)
    for name, value in row.scores.items():
        record[name] = round(value, 3)
        record[f"{name}_by_group"] = json.dumps([round(each, 1) for each in row.by_group[name]])
    for name, value in asdict(row.facts).items():
        record[name] = "" if math.isnan(value) else round(value, 2)
    return record


def _parse(cells: dict[str, str]) -> Row:
    if None in cells.values():
        raise ValueError("the row is cut short")
    facts = (field.type(cells[field.name] or "nan") for field in fields(Facts))  # type: ignore[operator]
    names = [name for name in COLUMNS if name == "CIDEr" or cells.get(f"{name}_by_group")]
    return Row(
        Arm(*(cells[field.name] for field in fields(Arm))),
        Facts(*facts),
        {name: float(cells[name]) for name in names},
        {name: list(map(float, json.loads(cells[f"{name}_by_group"]))) for name in names},
    )
