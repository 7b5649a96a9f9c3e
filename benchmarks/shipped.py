"""A captioner's faults and confidence on everyday photographs.

python -m benchmarks.shipped --sources FOLDER [--split val]

The folder of sources has coco_sample and ucm.
"""

from pathlib import Path

import numpy as np
import tyro
from nltk.stem import PorterStemmer
from sklearn.metrics import roc_auc_score

from data_tools.datasets import DataSource, load_dataset
from data_tools.tokenizer import tokenize
from simnet import Captioner, score
from simnet.config.features import FeatureConfig
from simnet.encoders.features import load_features

PEOPLE = """person people man men woman women boy girl child children kid baby toddler guy lady
player skier snowboarder surfer skateboarder skater rider batter catcher pitcher umpire adult crowd
someone somebody family chef worker officer he she teenager male female passenger pedestrian"""
# Any other word that comes twice counts, so this is stricter than nouns and verbs alone.
FUNCTION_WORDS = "a an the of in on at to with and is are it its his her their two for by some"

stem = PorterStemmer().stem


def names_a_person(caption: str) -> bool:
    return not set(map(stem, PEOPLE.split())).isdisjoint(map(stem, tokenize(caption)))


def repeats(caption: str) -> bool:
    stems = [stem(word) for word in tokenize(caption) if word not in FUNCTION_WORDS.split()]
    return len(set(stems)) < len(stems)


def captioned(captioner, source: Path, split: str):
    examples = load_dataset(DataSource(source)).split(split)
    features = load_features(examples, FeatureConfig(), default_encoder="siglip")
    return examples, [best for (best,) in captioner.caption_features(features.values)]


def main(sources: Path, model: str = "shipped", split: str = "test") -> None:
    captioner = Captioner.load(model)
    examples, captions = captioned(captioner, sources / "coco_sample", split)
    texts = dict(enumerate(each.text for each in captions))
    references = dict(enumerate(each.captions for each in examples))
    scores = score(texts, references, metrics=["CIDEr", "chair_s"])
    print({name: round(100 * value, 1) for name, value in scores.corpus.items()})
    empty = [n for n, each in enumerate(examples) if not any(map(names_a_person, each.captions))]
    print(f"A person in {sum(names_a_person(texts[n]) for n in empty)} of {len(empty)} without one")
    print(f"A stem twice in {sum(map(repeats, texts.values()))} of {len(texts)}")

    confidence, by_image = [each.confidence for each in captions], scores.per_image()
    is_true = np.array([not by_image[n]["chair_s"] for n in texts])
    print(f"AUROC for invented objects: {roc_auc_score(is_true, confidence):.3f}")
    for least in (0.5, 0.8):
        kept = is_true[np.array(confidence) >= least]
        print(f"A confidence of {least} keeps {len(kept)}, and {1 - kept.mean():.1%} invent one")
    aerial = captioned(captioner, sources / "ucm", split)[1]
    labels = [1] * len(captions) + [0] * len(aerial)
    both = confidence + [each.confidence for each in aerial]
    print(f"AUROC for aerial images: {roc_auc_score(labels, both):.3f}")
    for name, found in (("everyday", captions), ("aerial", aerial)):
        print(f"Warnings for {name} images: {np.mean([not c.is_familiar for c in found]):.1%}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
