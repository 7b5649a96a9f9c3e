"""Several systems' results files in one table, on the images that all of them have.

python -m benchmarks.published DATA RESULTS.json...
"""

import sys
from pathlib import Path

from data_tools.datasets import DataSource, load_dataset
from data_tools.datasets.results import match_results, read_results
from data_tools.metrics.display import spell, title
from data_tools.metrics.inputs import GroundTruth, Submission
from data_tools.metrics.scores import score_submission
from simnet.reports.comparison import markdown

WITH_INTERVALS = ("CIDEr", "chair_s")
COLUMNS = (*WITH_INTERVALS, "chair_i", "object_recall", "unsupported_share", "missed_share")
COLUMNS += ("words_used",)


def table(systems, truth):
    scored = {
        name: score_submission(Submission(captions, truth), COLUMNS)
        for name, captions in systems.items()
    }
    rows = [["System", *map(title, COLUMNS)]]
    for name, scores in sorted(scored.items(), key=lambda each: -each[1].corpus["CIDEr"]):
        cells = {column: spell(column, scores.corpus[column]) for column in COLUMNS}
        intervals = scores.intervals()
        for column in WITH_INTERVALS:
            low, high = (spell(column, end) for end in intervals[column])
            cells[column] += f" ({low} to {high})"
        rows.append([name, *cells.values()])
    return markdown(rows)


def main(data, paths):
    dataset = load_dataset(DataSource(data), need_images=False)
    systems = {
        path.stem: match_results(path, read_results(path), dataset.examples) for path in paths
    }
    shared = set.intersection(*map(set, systems.values()))
    references = {each.id: each.captions for each in dataset.examples if each.id in shared}
    training = [each.captions for each in dataset.split("train")]
    print(f"{len(shared):,} images\n")
    print(table(systems, GroundTruth(references, "word", training)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
