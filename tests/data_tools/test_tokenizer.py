"""metrics/test_parity.py compares the tokens with those of the PTB tokenizer itself."""

import csv
import time
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.errors import InputError
from data_tools.text.vocabulary import TextConfig
from data_tools.tokenizer import detokenize, tokenize

PIECES = (
    "a A the dog Dog man's dogs' isn't can't cannot gonna I'm they're t-shirt (red) [a] {b} <unk> "
    "\"hi\" U.S. St. p.m. B. etc., 3.5 1,000 5:30 1/2 50% $5 #1 AT&T & o'clock '90s café chó 개가 "
    ", . ! ... -- and/or"
)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (
            "A man's (red) t-shirt, cannot <unk>.",
            "a man 's -lrb- red -rrb- t-shirt can not <unk>",
        ),
        ("a dog\r\nruns\tfast\u2028now\xa0here", "a dog runs fast now here"),
        ("None", "none"),
        ("Một con chó đang chạy trên bãi cỏ.", "một con chó đang chạy trên bãi cỏ"),
        ("개가 잔디 위를 달리고 있다.", "개가 잔디 위를 달리고 있다"),
        ("一只 狗 在 草地 上 跑，很 快。", "一只 狗 在 草地 上 跑 很 快"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words(text, tokens, form):
    assert tokenize(unicodedata.normalize(form, text)) == tokens.split()


@pytest.mark.parametrize(
    ("text", "tokens", "written"),
    [
        ("一只狗， 在跑。", "一 只 狗 在 跑", "一只狗在跑"),
        ("개가 달린다.", "개 가 ▁ 달 린 다", "개가 달린다"),
        ("Chó đỏ!", "c h ó ▁ đ ỏ", "chó đỏ"),
        ("一只<unk>", "一 只 <unk>", "一只<unk>"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_characters(text, tokens, written, form):
    assert tokenize(unicodedata.normalize(form, text), "character") == tokens.split()
    assert detokenize(tokens.split(), "character") == written


@pytest.mark.parametrize(
    "text", ["a man's (red) t-shirt", "it isn't 50% of $5", "we cannot see the AT&T sign", ""]
)
def test_captions_are_written_as_people_write_them(text):
    assert detokenize(tokenize(text)) == text


@given(
    st.lists(st.sampled_from(PIECES.split())).map(" ".join), st.sampled_from(["word", "character"])
)
def test_written_tokens_read_back_the_same(text, unit):
    tokens = tokenize(text, unit)
    assert tokenize(detokenize(tokens, unit), unit) == tokens


def test_real_captions_read_back_the_same(shared):
    lines = (shared / "data/flickr8k/Flickr8k.token.txt").read_text().splitlines()
    captions = [tokenize(line.partition("\t")[2]) for line in lines]
    assert [tokens for tokens in captions if tokenize(detokenize(tokens)) != tokens] == []


@given(st.text(st.characters(exclude_categories=())), st.sampled_from(["word", "character"]))
def test_any_text_gives_lower_case_tokens_without_spaces(text, unit):
    for token in tokenize(text, unit) + TextConfig(unit).tokenize(text):
        assert token.encode().decode().lower().split() == [token]


@pytest.mark.parametrize("piece", ["a", "a.", "a-", "1,", "<a ", "a'", "www.", "a@"])
def test_repeats_do_not_make_the_rules_backtrack(piece):
    start = time.process_time()
    tokenize(piece * 5000 + "\\")
    TextConfig().tokenize(piece * 1000 + "\\")
    assert time.process_time() - start < 5


def test_the_sample_of_other_scripts_for_training_and_for_scoring():
    text = (Path(__file__).parents[1] / "inputs/other-scripts.csv").read_text(encoding="utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    expected = [row["tokens"].split() for row in rows]
    assert len(expected) == 5
    assert [tokenize(row["caption"]) for row in rows] == expected
    assert [TextConfig().tokenize(row["caption"]) for row in rows] == expected


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("ሰላም፡ዓለም።", "ሰላም ዓለም"),
        ("یہ کتا ہے۔", "یہ کتا ہے"),
        ("Ինչպե՞ս ես։", "ինչպես ես"),
        ("ג׳ירפה רצה׃", "ג׳ירפה רצה"),
        ("അവന്\u200d വന്നു", "അവന്\u200d വന്നു"),
        ("٣٫٥ ٪ \u200c", "٣٫٥ ٪"),
        ("¡Hola! ‚ja‘ 〔犬〕・猫", "hola ja 犬 猫"),
        ("𞤀𞥄𞤣𞥞", "𞤢𞥄𞤣"),
    ],
)
def test_every_scripts_punctuation_goes_and_its_words_stay_whole(text, tokens):
    assert tokenize(text) == TextConfig().tokenize(text) == tokens.split()


@pytest.mark.parametrize("unit", ["word", "character"])
@pytest.mark.parametrize(
    "text",
    [
        "aujourd'hui c'est 3.5 €",
        "(aujourd'hui) il s'assoit jusqu'au rez-de-chaussée",
        "м'яч за 3,5 ₴",
        "un col·legi",
        "می\u200cخوابد",
        "the man's hat isn't £5",
    ],
)
def test_a_model_can_write_its_training_text_back(text, unit):
    config = TextConfig(unit)
    expected = text if unit == "word" else text.replace("(", "").replace(")", "")
    assert config.detokenize(config.tokenize(text)) == expected
    assert config.tokenize(text.replace("'", "’")) == config.tokenize(text)


def test_scores_respell_what_cocos_evaluation_respells():
    assert tokenize("aujourd'hui • 3.5 €") == ["aujourd", "hui", "•", "3.5", "$"]


@pytest.mark.parametrize(
    ("unit", "text", "tokens"),
    [
        ("word", "¿Aujourd'hui 3 €? है। می\u200cخوابد", "¿ aujourd hui 3 $ है । می خوابد"),
        ("character", "l'a 3.5%", "l a ▁ 3 5"),
    ],
)
def test_the_first_version_gives_the_tokens_that_its_models_were_trained_with(unit, text, tokens):
    assert TextConfig(unit, tokenizer_version=1).tokenize(text) == tokens.split()


def test_an_unknown_unit_is_named():
    with pytest.raises(InputError, match="'syllable'"):
        tokenize("a dog", "syllable")
