"""Made-up rooms, whose features are the sum of their things. A sink is usual beside a toilet."""

import numpy as np

from data_tools.text.vocabulary import TextConfig
from simnet.models.tokenizers import ImageCaptions
from simnet.parts.roles import Images, TrainingSet

THINGS = ["toilet", "sink", "dog", "bed", "cat", "couch", "pizza", "oven", "horse", "bench"]
LOOKS = np.random.default_rng(0).normal(size=(len(THINGS), 48)).astype("f4")


def look_of(*things):
    return sum(LOOKS[THINGS.index(thing)] for thing in things)


def seen(*rooms):
    features = np.stack([look_of(*room.split()) for room in rooms])
    return Images(features, features, [None] * len(rooms), None)


def rooms(count, seed=0):
    """Their features and captions. Three in four have their first thing's usual company."""
    generator, features, texts = np.random.default_rng(seed), [], []
    for first in 2 * generator.integers(len(THINGS) // 2, size=count):
        things = THINGS[first : first + 1 + (generator.random() < 0.75)]
        features.append(look_of(*things) + 0.3 * generator.normal(size=LOOKS.shape[1]))
        texts.append([f"a {' and a '.join(generator.permutation(things))}" for _ in range(3)])
    return np.array(features, "f4"), texts


def training_set(features, texts, text_lines=0):
    captions = ImageCaptions(texts, [list(map(str.split, image)) for image in texts])
    return TrainingSet(features, features, captions, TextConfig(min_count=1), text_lines)
