"""How well the test images' five nearest by `similar` agree with them, beside those by cos.

python -m benchmarks.nearest checkpoints/pretrain
"""

import sys
from pathlib import Path

from data_tools.datasets import load_dataset
from data_tools.metrics import Frequencies
from data_tools.tokenizer import tokenize
from simnet import SimilarityModel
from simnet.config.commands import PretrainConfig
from simnet.objectives.embedding import judge_embeddings
from simnet.retrieval.neighbours import embed
from simnet.saved.features import features_for
from simnet.saved.models import read_model
from simnet.saved.recorded import configure


def main(folder):
    config = configure(PretrainConfig, {"config": folder / "config.toml"})
    dataset = load_dataset(config.source, need_images=not config.extraction.features)
    saved, test = read_model(folder), dataset.split("test")
    features = features_for(saved, test, config.extraction, "float32").values
    embeddings = {
        "similar": SimilarityModel.load(folder).embed_features(features),
        "cos": embed(features, saved.parts["index"].arrays["mean"], None),
    }
    tokens, training = (
        [list(map(tokenize, example.captions)) for example in examples]
        for examples in (test, dataset.split("train"))
    )
    nearest = judge_embeddings(embeddings, tokens, Frequencies.count(training))["nearest"]
    print(*(f"{name}: ψ {psi:.5f}" for name, psi in nearest.items()), sep="\n")
    print(f"Ratio: {nearest['similar'] / nearest['cos']:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
