import pytest

from data_tools.errors import InputError

FOX = {"image_id": 9, "caption": "A fox"}


def records(dataset):
    return [(example.name, example.id, example.captions) for example in dataset.examples]


@pytest.mark.parametrize(
    "document", [{"annotations": [FOX]}, {"images": [{"id": 9}], "annotations": [FOX]}, [FOX]]
)
def test_references_need_no_file_names(read, document):
    assert records(read(document, "references.json")) == [("9", 9, ("A fox",))]


@pytest.mark.parametrize("image_id", [9.0, "9"])
def test_coco_ids_match_however_they_were_exported(read, image_id):
    document = {
        "images": [{"id": 9, "file_name": "a.jpg"}],
        "annotations": [FOX | {"image_id": image_id}],
    }
    assert records(read(document, "c.json")) == [("a.jpg", 9, ("A fox",))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.json", {"a.jpg": ["A fox", "Red"]}),
        ("c.txt", '[\n {"image": "a.jpg",\n  "captions": ["A fox", "Red"]}]'),
        ("c.jsonl", '{"img": "a.jpg", "text": "A fox"}\n\ufeff{"img": "a.jpg", "text": "Red"}'),
        ("c.txt", "a.jpg#zhc#0 A fox\na.jpg#zhc#1 Red\n"),
    ],
)
def test_layouts_that_mean_the_same(read, name, content):
    assert records(read(content, name)) == [("a.jpg", "a.jpg", ("A fox", "Red"))]


RECORDS = [{"image": "a.jpg", "text": "A fox"}, {"image": "b.jpg", "text": "A dog"}]
TEXTS = {"a.jpg": "A fox", "b.jpg": "A dog"}


def chats(turns):
    return [{"id": 1, "images": [name], "messages": turns(text)} for name, text in TEXTS.items()]


@pytest.mark.parametrize(
    "document",
    [
        {"info": {"description": "Some of our photos", "by": "Ann Lee"}, "data": RECORDS},
        {"version": 1, "dataset": {"labels": ["fox", "dog"], "items": RECORDS}},
        {"annotations": RECORDS, "labels": {"0": "fox", "1": "dog"}},
        {"images": RECORDS},
        {"foxes": RECORDS[:1], "dogs": RECORDS[1:]},
        {"train": RECORDS},
        {"image": list(TEXTS), "caption": list(TEXTS.values()), "tags": ["animals"]},
        {"image": {"0": "a.jpg", "1": "b.jpg"}, "caption": {"1": "A dog", "0": "A fox"}},
        {"columns": ["image", "text"], "index": [0, 1], "data": list(map(list, TEXTS.items()))},
        dict(enumerate(RECORDS)),
        TEXTS,
        {"captions": TEXTS},
        {name: {"caption": text, "tags": "x"} for name, text in TEXTS.items()},
        {
            name: [{"caption": text}, {"caption": "Spam", "is_rejected": 1}]
            for name, text in TEXTS.items()
        },
        list(map(list, TEXTS.items())),
        [{"image": {"path": name}, "sentences": {"raw": text}} for name, text in TEXTS.items()],
        [{"image": f"{name}#0", "text": f"['{text}']"} for name, text in TEXTS.items()],
        [*(each | {"rejected": False} for each in RECORDS), RECORDS[0] | {"rejected": True}],
        [
            {
                "messages": [
                    {"role": "user", "content": [{"type": "image", "image": name}]},
                    {"role": "assistant", "content": text},
                ]
            }
            for name, text in TEXTS.items()
        ],
        chats(lambda text: [{"user": "Describe it.", "assistant": text}]),
        chats(
            lambda text: [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Say."}]},
                {"role": "assistant", "content": [{"type": "text", "text": text}]},
            ]
        ),
        {
            "images": [{"id": name, "file_name": name} for name in TEXTS],
            "captions": [{"image_id": name, "text": text} for name, text in TEXTS.items()],
        },
    ],
)
def test_shapes_of_json_that_mean_the_same(read, document):
    dataset = read(document, "c.json")
    assert records(dataset) == [(name, name, (text,)) for name, text in TEXTS.items()]
    assert all("rejected" in problem for problem in dataset.problems)


@pytest.mark.parametrize(
    "document",
    [
        {"val": RECORDS[:1], "train": RECORDS[1:]},
        {"data": {"dev_set": {"a.jpg": ["A fox"]}, "train2017": {"b.jpg": ["A dog"]}}},
        {
            "validation": {"image": ["a.jpg"], "text": ["A"]},
            "train": {"image": ["b.jpg"], "text": ["B"]},
        },
        {"a.jpg": {"text": "A", "split": "val"}, "b.jpg": {"text": "B", "split": "train"}},
        [RECORDS[0] | {"use": "val"}, RECORDS[1] | {"use": "train"}],
        {"annotations": [FOX | {"split": "val"}, FOX | {"image_id": 91, "split": "train"}]},
    ],
)
def test_splits_in_json(read, document):
    assert [example.split for example in read(document, "c.json").examples] == ["val", "train"]


def test_images_may_be_called_after_splits(read):
    for value in ["A long train", ["A long train"], {"caption": "A long train"}]:
        dataset = read({"train": value, "bus": value}, "c.json")
        assert [example.name for example in dataset.examples] == ["bus", "train"]


def test_the_images_of_one_record_share_its_captions(read):
    dataset = read([{"image_path": ["a.jpg", "b.jpg"], "text": "Clear"}], "c.json")
    assert [example.captions for example in dataset.examples] == [("Clear",)] * 2


def test_later_answers_in_a_conversation_are_pointed_out(read):
    turns = [{"from": who, "value": who} for who in ["human", "gpt"] * 2]
    dataset = read([{"image": "a.jpg", "conversations": turns}], "c.json")
    assert dataset.examples[0].captions == ("gpt", "gpt")
    assert "later questions" in dataset.problems[0]


def test_a_token_file_may_leave_off_the_suffixes(read):
    assert records(read("17#0\tA fox\n", "c.txt")) == [("17", "17", ("A fox",))]


def test_a_flag_chooses_among_the_captions_of_cocos_layout(read):
    document = {"images": [{"id": 9, "filename": "a.jpg"}], "annotations": [FOX | {"vi": "Cáo"}]}
    assert records(read(document, "c.json", caption_column="vi")) == [("a.jpg", 9, ("Cáo",))]


def test_coco_says_what_it_leaves_out(read):
    document = {
        "images": [{"id": 9, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}],
        "annotations": [FOX, FOX | {"image_id": 2}],
    }
    dataset = read(document, "c.json")
    assert records(dataset) == [("a.jpg", 9, ("A fox",))]
    assert [problem.split(": ")[-1] for problem in dataset.problems] == ["2", "b.jpg"]


def test_karpathys_splits_ids_and_sentences(read):
    images = [
        {"filename": "a.jpg", "cocoid": 5, "split": "restval", "sentences": [{"raw": "A fox."}]},
        {"filename": "b.jpg", "cocoid": "6", "split": "val", "sentences": [{"tokens": ["a", "b"]}]},
        {"filename": "c.jpg", "imgid": 2, "split": "test", "sentences": [{"raw": "Red"}]},
    ]
    dataset = read({"images": images}, "dataset.json")
    assert records(dataset) == [
        ("a.jpg", 5, ("A fox.",)),
        ("b.jpg", 6, ("a b",)),
        ("c.jpg", "c.jpg", ("Red",)),
    ]
    assert [example.split for example in dataset.examples] == ["train", "val", "test"]


@pytest.mark.parametrize("name", ["c.jsonl", "c.json", "c.txt"])
def test_json_lines_with_lists_splits_and_keys_in_any_order(read, name):
    text = (
        '{"image": "a.jpg", "captions": ["Red\u2028fox", "A fox"], "split": "Training"}\n'
        '{"split": "dev", "captions": "A dog", "image": "b.jpg"}'
    )
    assert [(each.split, each.captions) for each in read(text, name).examples] == [
        ("train", ("A fox", "Red fox")),
        ("val", ("A dog",)),
    ]


def test_a_token_file_keeps_hashes_and_quotation_marks_in_captions(read):
    dataset = read('my fox.jpg#0\t" Player #1 runs\nmy fox.jpg#1 At gate #2 now\n', "c.token")
    assert records(dataset) == [
        ("my fox.jpg", "my fox.jpg", ('" Player #1 runs', "At gate #2 now"))
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.json", {"annotations": [{"image_id": 1, "bbox": []}]}, "--caption-column:\n"),
        ("c.json", {"annotations": [FOX, {"caption": "Red"}]}, "no 'image_id'.*Red"),
        ("c.json", {"annotations": [FOX | {"caption": "\ud800"}]}, "not text"),
        ("c.json", {"annotations": {}}, "must be lists"),
        ("c.json", {"info": 1}, "known layout"),
        ("c.json", {"en": RECORDS, "de": RECORDS}, "several keys.*a.jpg again under 'de'"),
        ("c.json", {"image": ["a.jpg"], "text": ["A", "B"]}, "1 in 'image', 2 in 'text'"),
        ("c.json", {"Bild": ["a.jpg"], "Titel": ["A fox"]}, "--image-column:\n  Bild: 'a.jpg'"),
        ("c.json", {"a.jpg": {"en": "A fox"}}, "--caption-column caption.en$"),
        ("c.json", {"data": [{"image": "a.jpg", "en": "A"}]}, "under 'data'.*--caption-column:"),
        ("c.json", {"train": ["a.jpg"], "test": ["b.jpg"]}, "known layout"),
        ("c.json", [{"image": "a.jpg", "text": [["a", "fox"]]}], "not text"),
        (
            "c.json",
            {"images": [{"id": 9}, {"id": 9, "file_name": "b.jpg"}], "annotations": [FOX]},
            r"one id.*images\[1\]",
        ),
        ("c.jsonl", '{"image": "a.jpg", "text": "A"}\n\n{"image": ', "line 3, column 11"),
        ("c.jsonl", '{"image": "a.jpg", "text": "A"}\n{"image": "b.jpg"}', "lacks.*line 2"),
        ("c.jsonl", '{"image": "a.jpg", "en": "A"}', "--caption-column en$"),
        ("c.token", "a.jpg#0\tA fox\nasleep\n", "doesn't start like.*line 2"),
    ],
)
def test_faults_are_refused_with_their_place(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize("value", ["A fox", ["A fox"], {"caption": "A fox"}])
@pytest.mark.parametrize("key", [None, "captions", "train"])
def test_names_without_suffixes_may_be_keys(read, value, key):
    document = dict.fromkeys(["fox", "dog"], value)
    dataset = read({key: document} if key else document, "c.json")
    assert records(dataset) == [(name, name, ("A fox",)) for name in ["dog", "fox"]]
