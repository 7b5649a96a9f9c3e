import json
from pathlib import Path

import pytest
from hypothesis import example as also
from hypothesis import given
from hypothesis import strategies as st

from data_tools.datasets import DataSource, Example, load_dataset
from data_tools.datasets.image_ids import images_with_ids
from data_tools.datasets.results import match_results, read_results, write_results
from data_tools.errors import InputError
from data_tools.metrics import score

RESULTS = Path(__file__).parents[1] / "inputs/results"
SAMPLE = b'[{"image_id": 42, "caption": "a dog"}, {"image_id": "b.jpg", "caption": "caf\xc3\xa9"}]'
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(exclude_categories=()))
)
JSON_VALUES = st.recursive(
    SCALARS,
    lambda values: (
        st.lists(values, max_size=3)
        | st.fixed_dictionaries({}, optional={"image_id": values, "caption": values})
    ),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("results") / "results.json"


def example(name, image_id):
    return Example(name, image_id, None, "test", ("a dog",))


@given(st.dictionaries(st.integers() | st.text(), st.text(), min_size=1))
def test_what_is_written_is_read_back_in_order(path, captions):
    path = path.with_name("written.json")
    write_results(path, captions)
    assert list(read_results(path).items()) == list(captions.items())


@given(
    st.binary()
    | JSON_VALUES.map(lambda value: json.dumps(value).encode())
    | st.builds(
        lambda start, cut, patch: SAMPLE[:start] + patch + SAMPLE[start + cut :],
        st.integers(0, len(SAMPLE)),
        st.integers(0, 8),
        st.binary(max_size=3),
    )
)
@also(SAMPLE)
def test_any_bytes_give_captions_or_an_input_error(path, content):
    path.write_bytes(content)
    try:
        captions = read_results(path)
    except InputError:
        assert content != SAMPLE
    else:
        assert captions
        assert all(type(image) in (int, str) for image in captions)
        assert all(text == text.encode().decode() for text in captions.values())


def test_only_results_that_simnet_wrote_are_replaced(tmp_path):
    (theirs := tmp_path / "theirs.json").write_bytes(SAMPLE)
    write_results(ours := tmp_path / "ours.json", {1: "a cat"})
    write_results(ours, {1: "a dog"})
    assert read_results(ours) == {1: "a dog"}
    ours.write_bytes(SAMPLE)  # as if the user had edited it
    for file in (theirs, ours):
        with pytest.raises(InputError, match=r"--save-results.*is there already"):
            write_results(file, {1: "a cat"})
        assert file.read_bytes() == SAMPLE


def test_marks_float_ids_and_other_keys_are_accepted(path):
    path.write_bytes(b'\xef\xbb\xbf[\r\n{"caption": "a dog", "score": -1.5, "image_id": 42.0}]')
    assert read_results(path) == {42: "a dog"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[]", "holds no list of results"),
        (b'{"42": "a dog", "42": "a cat"}', "'42' is repeated"),
        (SAMPLE[:30], "line 1, column 30: not valid JSON"),
        (SAMPLE.replace(b"\xc3\xa9", b"\xe9"), r"not utf-8 text\. Save it as UTF-8\.$"),
        (b'[{"id": 1, "caption": "a"}]', 'entry 1: it needs "image_id" and "caption"'),
        (b'[{"image_id": true, "caption": "a"}]', "an integer or a file name, not true"),
        (b'[{"image_id": 1, "caption": ["a"]}]', "one string, not a list"),
        (b'[{"image_id": 1, "caption": null}]', "one string, not null"),
        (SAMPLE.replace(b'"b.jpg"', b"42"), "entry 2: image 42 is repeated from entry 1"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_place(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"results.json.*{message}"):
        read_results(path)


@pytest.mark.parametrize("written", [42, "42", "0042.jpg", "0042", "val/0042.jpg", r"a\0042.jpg"])
def test_an_image_may_be_named_by_id_file_or_path(written):
    examples = [example("0007.jpg", 7), example("0042.jpg", 42)]
    assert match_results(Path("results.json"), {written: "a cat"}, examples) == {42: "a cat"}


def test_an_id_wins_over_another_images_stem():
    examples = [example("2.jpg", 1), example("1.jpg", 2)]
    assert match_results(Path("results.json"), {1: "a cat"}, examples) == {1: "a cat"}


def test_a_stem_that_two_images_share_names_neither():
    examples = [example("a.jpg", "a.jpg"), example("a.png", "a.png")]
    with pytest.raises(InputError, match='image "a" is not among the references'):
        match_results(Path("results.json"), {"a": "a cat"}, examples)


COCO_NAME = "COCO_val2014_000000000042.jpg"


@pytest.mark.parametrize("written", [42, "42", COCO_NAME, f"val/{COCO_NAME}", "000000000042.jpg"])
@pytest.mark.parametrize("reference", [(COCO_NAME,) * 2, ("000000000042.jpg",) * 2, ("42", 42)])
def test_a_coco_number_and_a_coco_file_name_are_one_image(written, reference):
    examples = [example("7.jpg", 7), example(*reference)]
    assert match_results(Path("r.json"), {written: "a cat"}, examples) == {reference[1]: "a cat"}


def match(path, entries, *examples):
    path.write_text(json.dumps(entries))
    return match_results(path, read_results(path), examples)


@pytest.mark.parametrize("key", ["file_name", "image", "image_path"])
@pytest.mark.parametrize(("image_id", "meant"), [(1, "1 is a.jpg"), (0, "0 is not among")])
def test_a_file_name_that_contradicts_its_id_is_refused(path, key, image_id, meant):
    entries = [{"image_id": image_id, key: "photos/b.jpg", "caption": "a cat"}]
    with pytest.raises(InputError, match=f'entry 1.*"photos/b.jpg".*{meant}'):
        match(path, entries, example("a.jpg", 1), example("b.jpg", 2))


@pytest.mark.parametrize(
    ("name", "reference", "warning"),
    [("x/a.jpg", "a.jpg", ""), ("a.jpg", "1", ""), ("z.jpg", "a.jpg", "z.jpg (scored as a.jpg)\n")],
)
def test_a_file_name_that_contradicts_nothing_is_accepted(path, capsys, name, reference, warning):
    entries = [{"image_id": 1, "file_name": name, "caption": "a cat"}]
    assert match(path, entries, example(reference, 1)) == {1: "a cat"}
    assert capsys.readouterr().err.rpartition(": ")[2] == warning


def test_an_id_that_two_references_share_is_refused(path):
    with pytest.raises(InputError, match="several images among the references have the id 1"):
        match(path, [{"image_id": 1, "caption": "a"}], example("a.jpg", 1), example("b.jpg", 1))


@pytest.mark.parametrize(
    ("written", "scored"),
    [
        (["<start> a cat <end>", "<start> a dog with a"], ["a cat", "a dog with a"]),
        (["a cat <eos> <pad>", "a dog <eos>"], ["a cat", "a dog"]),
        (["a dog runs on grass", "a cat sits on grass"],) * 2,
    ],
)
def test_marks_in_results_are_dropped(written, scored):
    examples = [example("a.jpg", 0), example("b.jpg", 1)]
    assert list(match_results(Path("r"), dict(enumerate(written)), examples).values()) == scored


@pytest.fixture
def photos(tmp_path):
    def photos(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return photos


def test_ids_are_cocos_numbers_or_distinct_names(photos):
    names = ["000000000007.jpg", "202401011230.jpg", COCO_NAME, "x/a/1.jpg", "x/b/1.jpg"]
    ids = list(images_with_ids([photos(*names)]).values())
    assert ids == [7, "202401011230.jpg", 42, "a/1.jpg", "b/1.jpg"]


def test_a_number_that_two_files_share_is_neithers_id(photos):
    folder = photos("000000000042.jpg", COCO_NAME)
    assert list(images_with_ids([folder]).values()) == ["000000000042.jpg", COCO_NAME]


def test_a_coco_file_gives_its_images_and_their_ids(photos):
    folder = photos("annotations/info.json", "test2014/a.jpg", "test2014/unlisted.jpg")
    info = folder / "annotations/info.json"
    info.write_text(json.dumps({"images": [{"id": 5, "file_name": "a.jpg"}]}))
    assert images_with_ids([info]) == {folder / "test2014/a.jpg": 5}
    assert images_with_ids([info], folder / "test2014") == {folder / "test2014/a.jpg": 5}
    with pytest.raises(InputError, match=r"1 of its 1 images are not in.*a\.jpg.*--images"):
        images_with_ids([info], folder / "annotations")


def matched(results, references, **flags):
    examples = load_dataset(DataSource(references, **flags), need_images=False).examples
    captions = match_results(results, read_results(results), examples)
    return captions, {each.id: each.captions for each in examples if each.id in captions}


@pytest.mark.parametrize(
    ("folder", "references", "warning"),
    [
        ("chat-end-marks", "references.csv", "dropped: <|im_end|>\n"),
        ("id-beside-name", "references.json", ""),
        ("id-beside-name/nocaps", "nocaps_val.json", ""),
        ("results-keyed-by-image", "references.json", ""),
    ],
)
def test_each_sample_has_the_score_of_the_clean_results(capsys, folder, references, warning):
    captions, texts = matched(RESULTS / folder / "results.json", RESULTS / folder / references)
    cider = score(captions, texts, metrics=["CIDEr"]).corpus["CIDEr"]
    assert cider == pytest.approx(2.425, abs=5e-4)
    assert capsys.readouterr().err.rpartition("captions are ")[2] == warning


@pytest.mark.parametrize("key", ["id", "imgid"])
def test_a_number_that_may_be_an_id_or_a_files_name_is_not_guessed(tmp_path, key):
    records = [{key: 1, "image": "2.jpg", "text": "Fox"}, {key: 2, "image": "1.jpg", "text": "Cat"}]
    (references := tmp_path / "c.json").write_text(json.dumps(records))
    (results := tmp_path / "r.json").write_text('{"1": "a fox", "2": "a cat"}')
    with pytest.raises(InputError, match=f"may be 1.jpg or.*2.jpg.*--image-column {key}"):
        matched(results, references)
    assert matched(results, references, image_column=key)[1][1] == ("Fox",)
    results.write_text('{"1.jpg": "a cat"}')
    assert matched(results, references)[1] == {"1.jpg": ("Cat",)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.json", '{"=a.jpg": "a fox, red", "b.jpg": ""}'),
        ("r.json", '{"=a.jpg": ["a fox, red"], "b.jpg": [{"caption": ""}]}'),
        ("r.json", '{"annotations": [{"image_id": "=a", "caption": "a fox, red"}, %(b)s]}'),
        ("r.jsonl", '{"file_name": "x/=a.jpg", "text": "a fox, red"}\n\n%(b)s\n'),
        ("r.json", '{"image": "=a.jpg", "caption": "a fox, red", "n_best": []}\n%(b)s'),
        ("r.txt", "x/=a.jpg\ta fox, red [unfinished]\r\nx/b.jpg\t\r\n"),
        ("r.txt", "=a.jpg\ta fox, red [unfinished]\t54%\r\nb.jpg\t\t100%\r\n"),
        ("r.txt", "=a.jpg\ta fox, red\t-1.00\t9%\n=a.jpg\ta cat\t-2.00\t8%\nb.jpg\t\t-1.00\t0%"),
        ("r.txt", "=a.jpg\ta fox, red\t-1.00\n=a.jpg\ta cat\t-2.00\nb.jpg\t\t-1.00\n"),
        (
            "r.csv",
            "image,caption,log_probability\n'=a.jpg,\"a fox, red\",-1\n'=a.jpg,x,-2\nb.jpg,,0",
        ),
        ("r.csv", "\ufeffOur run\r\nImage; Caption\r\n  \r\n=a.jpg;a fox, red\r\nb.jpg;\r\n;\r\n"),
    ],
)
def test_formats_that_mean_the_same(tmp_path, name, text):
    other = '{"image_id": "b.jpg", "caption": ""}'
    (path := tmp_path / name).write_text(text.replace("%(b)s", other), encoding="utf-8")
    examples = [example("=a.jpg", 1), example("b.jpg", 2)]
    assert match_results(path, read_results(path), examples) == {1: "a fox, red", 2: ""}


@pytest.mark.parametrize("others", [["a.jpg", "b.png", "notes.txt"], []])
def test_a_folder_of_text_files_is_results(photos, others):
    folder = photos(*others)
    (folder / "a.txt").write_text("a fox\na cat\n")
    (folder / "b.txt").write_text("a dog\n")
    examples = [example("a.jpg", 1), example("b.png", 2)]
    assert match_results(folder, read_results(folder), examples) == {1: "a fox", 2: "a dog"}
