import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_tools.text.batching import NO_ITEM, capacity_of, make_batches, spread
from data_tools.text.vocabulary import (
    END,
    NO_WORD,
    START,
    UNKNOWN,
    CaptionTable,
    TextConfig,
    Vocabulary,
)


@given(
    st.lists(st.integers(1, 17), min_size=1, max_size=200), st.integers(1, 40), st.integers(1, 5)
)
def test_every_item_reaches_one_device_once(lengths, batch_size, devices):
    dealt = spread(
        make_batches(np.array(lengths), batch_size, np.random.default_rng(0)), devices, NO_ITEM
    )
    assert dealt.shape[:2] == (-(-len(lengths) // batch_size), devices)
    assert sorted(dealt[dealt != NO_ITEM]) == list(range(len(lengths)))
    assert (dealt != NO_ITEM).sum(axis=(1, 2)).max() <= batch_size


@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_the_capacity_holds_every_batch(seed, rows):
    targets = np.random.default_rng(seed).integers(NO_WORD, 90, (3, rows, 5))
    room = capacity_of(targets)
    for batch in targets:
        assert room.tokens >= (batch != NO_WORD).sum()
        assert room.words >= len({START, *batch[batch != NO_WORD]})


def test_a_cut_caption_gets_no_end_and_rare_words_are_unknown_or_dropped():
    captions = [[["a", "dog"], ["a", "dog", "with", "a", "ball"]], [["a", "cat", "dog"]]]
    vocabulary = Vocabulary.build([caption for image in captions for caption in image], 2)
    a, dog = 3, 4
    table = CaptionTable.build(captions, vocabulary, TextConfig(max_length=3))
    assert table.images.tolist() == [0, 0, 1]
    assert table.targets.tolist() == [
        [a, dog, END, NO_WORD],
        [a, dog, UNKNOWN, NO_WORD],
        [a, UNKNOWN, dog, END],
    ]
    dropped = CaptionTable.build(captions, vocabulary, TextConfig(max_length=3, drop_unknown=True))
    assert dropped.targets[1:].tolist() == [[a, dog, a, END], [a, dog, END, NO_WORD]]
