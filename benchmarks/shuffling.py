"""Whether the paper's towers predict ψ from the images or from the captions.

python -m simnet.pretrain --preset paper --data FLICKR8K
python -m benchmarks.shuffling checkpoints/pretrain
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from simnet.saved.runs import read_run
from simnet.stages.reopening import reopen_network


def main(folder):
    run = reopen_network(folder, {})
    data, pairs, other = run.data, run.pairs, np.arange(len(run.data.features))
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
        shuffled = run._replace(pairs=asked, data=replace(data, vectors=features))
        error = np.square(shuffled.predict() - pairs.psi).mean()
        print(f"{name}: {10_000 * error:.1f}")
    print(f"cos alone: {10_000 * read_run(folder)['result']['errors']['cos']['all']:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
