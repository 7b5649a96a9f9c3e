import numpy as np

from data_tools.metrics import keys
from data_tools.metrics.corpus import Corpus
from data_tools.metrics.meteor import paraphrases


def test_a_phrase_has_one_key_from_text_and_from_tokens_and_shares_it_with_none(random_captions):
    captions = [caption for image in random_captions(5, images=200) for caption in image]
    words = [word for caption in captions for word in caption]
    found = {}
    for length, (starts, phrase_keys) in enumerate(Corpus.index(captions).phrases(7), start=1):
        phrases = [" ".join(words[start : start + length]) for start in starts]
        np.testing.assert_array_equal(keys.word_keys(phrases), phrase_keys)
        found.update(zip(phrases, phrase_keys.tolist(), strict=True))
    assert len(set(found.values())) == len(found) > 5000


def test_keys_are_those_that_cached_paraphrase_tables_hold():
    """If they must change, raise the version of the cached table too."""
    assert keys.word_keys(["a dog"]).tolist() == [0xE6FEB96A21E082C7]
    phrases = ["", "a", "déjà vu", " two  spaces ", "one two three four five six seven"]
    lengths = np.array([len(phrase.encode()) for phrase in phrases])
    text, ends = np.frombuffer("".join(phrases).encode(), np.uint8), lengths.cumsum()
    in_table = paraphrases.phrase_keys(text, ends - lengths, ends)
    np.testing.assert_array_equal(keys.word_keys(phrases), in_table)
