"""The paper's four claims, as differences of CIDEr between the study's arms.

python -m benchmarks.claims [RUNS.csv]
"""

import sys
from pathlib import Path

from data_tools.metrics.across_seeds import gap
from data_tools.metrics.run_table import Arm, read_rows, runs_of
from simnet.reports.comparison import markdown, spell_gap

LAYOUTS = ("ST", "2ST", "3ST", "ST+CH", "ST+MO")


def both_starts(layout):
    return [Arm(layout, "scratch"), Arm(layout, "pretrained")]


def all_layouts(start):
    return [Arm(layout, start) for layout in LAYOUTS]


# A claim holds if the first arms score above the second.
CLAIMS = {
    "2ST over ST": (both_starts("2ST"), both_starts("ST")),
    "ST+CH over ST": (both_starts("ST+CH"), both_starts("ST")),
    "ST over ST+MO": (both_starts("ST"), both_starts("ST+MO")),
    "2ST over 3ST": (both_starts("2ST"), both_starts("3ST")),
    "Pretrained over scratch, all five layouts": (
        all_layouts("pretrained"),
        all_layouts("scratch"),
    ),
    "Pretrained over scratch, ST": ([Arm("ST", "pretrained")], [Arm("ST", "scratch")]),
    "True ψ over shuffled, ST": ([Arm("ST", "pretrained")], [Arm("ST", "shuffled")]),
}
VERDICTS = {"better": "supported", "worse": "contradicted"}


def main(path):
    rows, table = read_rows(path), [["Comparison", "CIDEr (95% interval)", "Verdict"]]
    for name, sides in CLAIMS.items():
        found = gap(*([runs_of(rows, arm, "CIDEr") for arm in side] for side in sides))
        table.append([name, spell_gap(found), VERDICTS.get(found.verdict, "undecided")])
    print(markdown(table))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "study/runs.csv")
