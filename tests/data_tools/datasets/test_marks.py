import pytest

from data_tools.datasets.marks import without_marks
from data_tools.text.groups import read_groups

CAPTIONS = ["A fox naps.", "Two kids play at the end", "None", "The start of a race", "A cat"]


def captions(dataset):
    return [text for example in dataset.examples for text in example.captions]


def table(texts):
    return "image\tcaption\n" + "".join(f"{n}.jpg\t{text}\n" for n, text in enumerate(texts))


@pytest.mark.parametrize(
    "form",
    [
        *("<start> {} <end>", "<START>{}<END>", "startseq {} endseq", "<s> {} </s>", "sos {} eos"),
        *("[CLS] {} [SEP] [PAD] [PAD]", "<|startoftext|>{}<|endoftext|>", "{} <eos>", "<bos> {}"),
        *("START {} END", "start {} end", "ssss {} eeee", "#START# {} #END#", "_go_ {} _stop_"),
        *("<anfang>{}<ende>", "mulai {} selesai", "^ {} $", "Inicio {} Fin", "<start> {} <end> ."),
    ],
)
@pytest.mark.parametrize("case", [str, str.lower])
def test_marks_are_dropped_however_they_are_spelt(read, form, case):
    texts = list(map(case, CAPTIONS))
    dataset = read(table(map(form.format, texts)))
    assert captions(dataset) == texts
    [problem] = dataset.problems
    assert "marks around the captions are dropped" in problem


@pytest.mark.parametrize(
    "texts",
    [
        ["A red car", "A blue car", "A small green car"],
        ["a photo of my friend", "a portrait of my friend"],
        ["The lungs are clear .", "The heart is normal ."],
        ["<sks> a dog", "<sks> a cat"],
        ["A <b> tag and [1] note", "Two dog[s] < one cat", "A rear_end_ view"],
        ["<unk> a dog <unk>", "<unk> a cat <unk>"],
        ["Stop sign at a dead end", "A fox", "A cat"],
        ["Ein Hund im Gras", "Ein Mann im Gras", "Eine Katze im Haus"],
    ],
)
def test_words_that_are_meant_stay(read, texts):
    dataset = read(table(texts))
    assert (captions(dataset), dataset.problems) == (texts, ())


def test_what_may_be_marks_is_kept_and_pointed_out(read):
    for texts in [[*CAPTIONS, "[CLS] A dog [SEP]"], [f"foto no {n} hier" for n in range(60)]]:
        dataset = read(table(texts))
        assert sorted(captions(dataset)) == sorted(texts)
        assert "may be start and end marks" in dataset.problems[0]


def test_a_caption_of_marks_alone_is_empty(read):
    dataset = read(table(["<start> A fox <end>", "<start> <end>"]))
    assert captions(dataset) == ["A fox"]
    assert "empty captions" in dataset.problems[1]


def test_a_mark_is_not_cut_out_of_a_word():
    marked = ["sos a fox eos", "sos a cat eos", "sossy videos"]
    assert without_marks(marked)[0] == ["a fox", "a cat", "sossy videos"]


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        *(("{}" + mark, mark) for mark in ["<|im_end|>", "<|eot_id|>", "<|end|>", "</s>"]),
        *(("{} " + mark, mark) for mark in ["<end_of_turn>", "<end_of_utterance>", "<turn|>"]),
        ("{}<｜end▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
        ("{}<|im_end|> <|endoftext|>", "<|im_end|>"),
        ("<|im_start|>user Describe it.<|im_end|> <|im_start|>assistant {}<|im_end|>", "assistant"),
        ("<think>It is red.</think> {}", "</think>"),
        ("\x1b[1;32m{}\x1b[0m", "\x1b[1;32m"),
        ("\x1b[?25l\x1b[2K{}", "\x1b[?25l"),
        ("\\u001b[31m{}\\u001b[0m", "[31m"),
    ],
)
@pytest.mark.parametrize("marked", [1, len(CAPTIONS)])
def test_marks_of_chat_models_and_terminals_go_whole_however_few_have_them(
    read, form, shown, marked
):
    dataset = read(table([*map(form.format, CAPTIONS[:marked]), *CAPTIONS[marked:]]))
    assert captions(dataset) == CAPTIONS
    assert shown in "".join(dataset.problems)


def test_literal_keeps_marks_and_rejected_captions_and_says_so(read):
    text = "image,caption,is_rejected\na.jpg,<s> A fox </s>,False\na.jpg,<s> Spam </s>,True\n"
    assert captions(read(text)) == ["A fox"]
    dataset = read(text, literal=True)
    assert captions(dataset) == ["<s> A fox </s>", "<s> Spam </s>"]
    [problem] = dataset.problems
    assert problem.endswith("rejected are kept, start and end marks are kept")


def test_captions_without_photographs_lose_their_marks_too(write):
    folder = write({"text.txt": "<start> A fox <end>\n<start> <end>\n<start> A dog <end>"})
    groups = read_groups(folder / "text.txt")
    assert [group.captions for group in groups] == [("A fox",), ("A dog",)]
