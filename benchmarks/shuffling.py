"""Whether the paper's towers predict ψ from the images or from the captions.

python -m benchmarks.shuffling checkpoints/pretrain
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from flax import nnx

from data_tools.quadruples.files import read_quadruples
from data_tools.text.vocabulary import CaptionTable
from simnet.config.commands import PretrainConfig
from simnet.models.weights import with_weights
from simnet.saved.decoders import SavedDecoder
from simnet.saved.recorded import configure
from simnet.saved.runs import read_run
from simnet.similarity.network import SimilarityNetwork
from simnet.similarity.pairs import predict
from simnet.stages.pretrain import QUADRUPLES_FILE, split_pairs
from simnet.stages.training_data import load_training_data


def main(folder):
    config = configure(PretrainConfig, {"config": folder / "config.toml"})
    saved, data = SavedDecoder.read(folder), load_training_data(config, "float32")
    training, pairs = split_pairs(read_quadruples(folder / QUADRUPLES_FILE), config)
    decoder = saved.decoder("float32")
    network = SimilarityNetwork(decoder, config.head, training.cos, training.psi, nnx.Rngs(0))
    network = with_weights(network, saved.weights)
    table = CaptionTable.build(data.tokens, data.vocabulary, config.text)

    other = np.arange(len(data.features))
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
        error = np.square(predict(network, asked, table, features) - pairs.psi).mean()
        print(f"{name}: {10_000 * error:.1f}")
    print(f"cos alone: {10_000 * read_run(folder)['result']['errors']['cos']['all']:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
