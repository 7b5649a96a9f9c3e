import gzip
import json

from data_tools.text.endings import count_dangling, find_dangling_words
from data_tools.tokenizer import tokenize


def test_common_words_that_never_stand_last_are_dangling_and_rare_ones_are_not():
    captions = ["a dog runs with a ball", "a man plays with a dog"] * 20 + ["a yak with a ball"]
    dangling = find_dangling_words(map(str.split, captions))
    assert {"a", "with"} <= dangling
    assert not {"dog", "ball", "yak"} & dangling
    assert count_dangling([["a", "dog", "with"], ["a", "yak"], []], dangling) == 1


def test_german_articles_and_prepositions_are_learned_from_real_captions(shared):
    with gzip.open(shared / "data/text/flickr8k-german.jsonl.gz", "rt", encoding="utf-8") as file:
        captions = [tokenize(c) for line in list(file)[:1500] for c in json.loads(line)["captions"]]
    dangling = find_dangling_words(captions)
    assert {"ein", "einem", "der", "mit", "auf", "in", "vor", "und", "roten"} <= dangling
    assert not {"wasser", "hund", "spielen", "entlang"} & dangling
    assert count_dangling(captions, dangling) < 0.02 * len(captions)
