import gzip
import json

import pytest

from data_tools.text.language import is_english, usual_unit

ENGLISH = [
    ["A brown dog is running on the grass.", "Two children don't play ball."],
    ["two kids"],
    ["red circle", "blue star"],
    ["The cardiomediastinal silhouette is normal. No pneumothorax or pleural effusion."],
    ["A crêpe on a plate in a café.", "Kenji Watanabe speaks at a news conference in Osaka."],
    ["1girl, solo, long_hair, looking at viewer, smile"],
]
SPACED = {
    "German": ["Ein Mann mit Hut steht am Strand.", "Ein Kind in rot spielt mit einem Ball."],
    "Dutch": ["Een man in een rode jas staat op het strand.", "Een hond rent door het gras."],
    "French": ["Un homme porte un chapeau dans la rue.", "Un chat noir est assis sur une table."],
    "Spanish": ["Un perro corre por la playa.", "Una mujer con un sombrero rojo mira el mar."],
    "Portuguese": ["A menina corre na praia.", "Um homem anda de bicicleta pela rua."],
    "Danish": ["En mand står ved et bord.", "To hunde løber på en strand."],
    "Indonesian": ["Seekor anjing berlari di atas rumput.", "Dua anak bermain bola."],
    "Vietnamese": ["Một con chó đang chạy trên bãi cỏ."],
    "Russian": ["Собака бежит по траве."],
    "Hindi": ["एक कुत्ता घास पर दौड़ रहा है।"],
    "Korean": ["개가 잔디 위를 달린다."],
}
UNSPACED = {
    "Chinese": ["一只狗在草地上跑。"],
    "segmented Chinese": ["一只 狗 在 草地 上 跑"],
    "Chinese with a name": ["桌子上有一台MacBook电脑"],
    "Japanese": ["犬が芝生の上を走っている。"],
    "Thai": ["สุนัขกำลังวิ่งบนสนามหญ้า"],
    "Khmer": ["ឆ្កែកំពុងរត់លើស្មៅ"],
}


@pytest.mark.parametrize("texts", ENGLISH)
def test_english_of_any_style_is_english_words(texts):
    assert (is_english(texts), usual_unit(texts)) == (True, "word")


@pytest.mark.parametrize("language", SPACED)
def test_other_languages_with_spaces_are_words(language):
    assert (is_english(SPACED[language]), usual_unit(SPACED[language])) == (False, "word")


@pytest.mark.parametrize("language", UNSPACED)
def test_scripts_without_spaces_are_characters(language):
    assert (is_english(UNSPACED[language]), usual_unit(UNSPACED[language])) == (False, "character")


def test_a_few_captions_in_another_language_change_nothing():
    texts = UNSPACED["Chinese"] * 50 + ENGLISH[0] * 1000
    assert (is_english(iter(texts)), usual_unit(iter(texts))) == (True, "word")


@pytest.mark.parametrize(("name", "expected"), [("flickr8k-german", False), ("flickr30k", True)])
def test_any_five_real_images_show_their_language(shared, name, expected):
    with gzip.open(shared / f"data/text/{name}.jsonl.gz", "rt", encoding="utf-8") as file:
        images = [json.loads(next(file))["captions"] for _ in range(1000)]
    for start in range(0, len(images), 5):
        assert is_english(text for image in images[start : start + 5] for text in image) == expected
