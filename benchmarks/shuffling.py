"""Whether the paper's towers predict ψ from the images or from the captions.

python -m benchmarks.shuffling checkpoints/pretrain
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from simnet.objectives.paper import predict
from simnet.saved.runs import read_run
from simnet.stages.reopening import reopen_paper_network


def main(folder):
    _, data, _, network, held_out = reopen_paper_network(folder, {})
    pairs, other = held_out.pairs, np.arange(len(data.features))
    np.random.default_rng(0).shuffle(other[data.training :])
    inputs = {
        "Nothing shuffled": (pairs, data.features),
        "Images shuffled": (pairs, data.features[other]),
        "Captions shuffled": (
            replace(pairs, images=other[pairs.images]),
            data.features[other.argsort()],
        ),
    }
    for name, (asked, features) in inputs.items():
        error = np.square(
            predict(network, held_out._replace(pairs=asked, images=features)) - pairs.psi
        ).mean()
        print(f"{name}: {10_000 * error:.1f}")
    print(f"cos alone: {10_000 * read_run(folder)['result']['errors']['cos']['all']:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
