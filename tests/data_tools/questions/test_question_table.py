import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_tools.questions.table import QuestionTable
from data_tools.text.batching import NO_ITEM
from data_tools.text.vocabulary import Vocabulary

VOCABULARY = Vocabulary.build([list("abc")], 1)


@given(st.lists(st.tuples(st.integers(0, 6), st.text("abc", max_size=5)), min_size=1, max_size=60))
def test_an_epoch_has_every_question_once_beside_its_own_image(asked):
    images, tokens = zip(*asked, strict=True)
    epoch = QuestionTable.build(tokens, images, VOCABULARY).batches(3, np.random.default_rng(0))
    found = [
        (number, (epoch["images"][place[:2]], "".join(VOCABULARY.decode(epoch["words"][place]))))
        for place, number in np.ndenumerate(epoch["questions"])
        if number != NO_ITEM
    ]
    assert sorted(found) == list(enumerate(asked))
    assert (epoch["words"][epoch["questions"] == NO_ITEM] == NO_ITEM).all()


def test_one_busy_image_does_not_pad_all_the_others():
    images = np.repeat(np.arange(10), [3] * 9 + [100])
    assert QuestionTable.build(["a"] * 127, images, VOCABULARY).questions.shape == (9 + 34, 3)
