"""Whether invented and missed content agree with people: THumB's ratings (Kasai et al., 2022).

python -m benchmarks.thumb FOLDER

The folder holds thumb.ratings.jsonl and thumb.references.jsonl. The measures were tuned on every
other image in the order of their ids, and the rest are held out. Captions by people are left out.
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.stats import pearsonr, spearmanr

from data_tools.metrics import score
from simnet.reports.comparison import markdown

MEASURES = {"P": "unsupported_share", "R": "missed_share"}
RESAMPLES = 1000


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_tables(folder):
    """For each rating and metric, an array of images by systems in which higher is better."""
    references = read_lines(folder / "thumb.references.jsonl")
    references = {int(row["seg_id"]): row["refs"] for row in references}
    systems = {}
    for row in read_lines(folder / "thumb.ratings.jsonl"):
        if row["SYS"] != "Human":
            systems.setdefault(row["SYS"], {})[int(row["seg_id"])] = row
    for rated in systems.values():
        captions = {image: row["hyp"] for image, row in rated.items()}
        scores = score(captions, references, metrics=["CIDEr", *MEASURES.values()])
        for image, values in scores.per_image().items():
            rated[image] |= values

    def table(name):
        rows = [[rated[image][name] for rated in systems.values()] for image in sorted(references)]
        return np.nan_to_num(rows)  # with nothing to count, a caption has no error

    tables = {name: table(name) for name in ("CIDEr", *MEASURES)}
    return tables | {name: -table(name) for name in MEASURES.values()}


def correlations(tables, rating, images, correlate=pearsonr):
    """Those of the measure and of CIDEr with the rating, over the captions of these images."""
    rated = tables[rating][images].ravel()
    names = MEASURES[rating], "CIDEr"
    return [correlate(tables[name][images].ravel(), rated).statistic for name in names]


def main(folder):
    tables = read_tables(folder)
    images = np.arange(len(tables["CIDEr"]))
    rows = [["Images", "Rating", "Correlation", "Measure", "CIDEr", "Difference (95% interval)"]]
    for half, own in (("held out", images[1::2]), ("tuning", images[0::2])):
        draws = np.random.default_rng(0).choice(own, (RESAMPLES, len(own)))
        for rating in MEASURES:
            for name, correlate in (("Pearson", pearsonr), ("Spearman", spearmanr)):
                ours, cider = correlations(tables, rating, own, correlate)
                gaps = [np.subtract(*correlations(tables, rating, d, correlate)) for d in draws]
                low, high = np.percentile(gaps, [2.5, 97.5])
                gap = f"{ours - cider:+.2f} ({low:+.2f} to {high:+.2f})"
                rows.append([half, rating, name, f"{ours:.2f}", f"{cider:.2f}", gap])
    print(markdown(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
