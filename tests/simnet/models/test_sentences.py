import pytest

from data_tools.text.sentences import with_right_articles
from data_tools.text.vocabulary import SPECIAL_WORDS, TextConfig, Vocabulary
from simnet.models.tokenizers import WordTokenizer

ENGLISH, SPANISH = (
    WordTokenizer(TextConfig(), Vocabulary((*SPECIAL_WORDS, *words.split())))
    for words in ("a an the with", "a un el con")
)
WITH_AN = "elephant umbrella orange hour unusual unidentified urban onion"
WITH_A = "dog horse uniform unicycle urinal utensil used european one-way ufo ukulele"


@pytest.mark.parametrize("written", ["a", "an"])
def test_the_article_follows_the_sound(written):
    for article, words in (("an", WITH_AN), ("a", WITH_A)):
        for word in words.split():
            assert with_right_articles(f"on {written} {word}") == f"on {article} {word}"


@pytest.mark.parametrize(
    "text", ["a pizza in a pan outside", "the letter a on an suv", "an rv and a u turn", "an xbox"]
)
def test_what_was_right_stays(text):
    assert with_right_articles(text) == text


@pytest.mark.parametrize(
    ("tokenizer", "caption", "finished", "prefix", "sentence"),
    [
        (ENGLISH, "a elephant with a egg", True, "", "An elephant with an egg."),
        (ENGLISH, "a dog with a", False, "", "A dog with a"),
        (ENGLISH, "a iPhone shot of a owl", True, "a iPhone shot ", "a iPhone shot of an owl."),
        (SPANISH, "él mira a otro perro", True, "", "Él mira a otro perro."),
        (SPANISH, "собака бежит", True, "", "Собака бежит."),
        (SPANISH, "一只狗在看tv", True, "", "一只狗在看tv"),
    ],
)
def test_captions_become_sentences(tokenizer, caption, finished, prefix, sentence):
    assert tokenizer.as_sentence(caption, finished, prefix) == sentence
