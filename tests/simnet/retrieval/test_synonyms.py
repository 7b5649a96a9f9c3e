"""Words that say the same thing."""

import numpy as np

from data_tools.text.vocabulary import UNKNOWN, Vocabulary
from simnet.retrieval.phrases import Captions
from simnet.retrieval.synonyms import find_synonyms


def test_alternatives_and_stems_are_synonyms_but_companions_and_function_words_are_not():
    generator = np.random.default_rng(0)
    scenes = [[("bike", "bicycle"), ("road",)], [("skis", "skiing"), ("snow",)]]
    scenes += [[(f"thing{n}",), (f"place{n}",)] for n in range(8)]
    images = [
        [["a", generator.choice(what), "on", "a", generator.choice(where)] for _ in range(4)]
        for what, where in scenes * 20
    ]
    vocabulary = Vocabulary.build([caption for image in images for caption in image], 1)
    found = find_synonyms(Captions.of(images, vocabulary), vocabulary)
    synonyms = {
        word: {vocabulary.words[n] for n in row if n != UNKNOWN}
        for word, row in zip(vocabulary.words, found, strict=True)
    }
    assert synonyms["bike"] == synonyms["bicycle"] == {"bike", "bicycle"}
    assert (synonyms["skis"], synonyms["road"]) == ({"skis", "skiing"}, {"road"})
    assert synonyms["a"] == synonyms["on"] == set()
