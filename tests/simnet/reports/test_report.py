"""`report` on results files, and its page in a real browser."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from data_tools.datasets.results import write_results

ANIMALS = ("dog", "cat", "horse", "zebra", "giraffe")
NAMES = [f"COCO_val2014_{number:012}.jpg" for number in range(1, 41)]
HOSTILE = "</p><script>document.title='ran'</script>"
SYSTEMS = ("good", "3TF_scratch_preset=transformer", "short")


def animal(number):
    return ANIMALS[number % len(ANIMALS)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The second system puts a pizza in every fourth image, and the third names only the animal."""
    folder = tmp_path_factory.mktemp("systems")
    with (folder / "captions.jsonl").open("w") as file:
        for number, name in enumerate(NAMES):
            Image.new("RGB", (60, 40), "green").save(folder / name)
            captions = [f"a {animal(number)} on the grass", f"the {animal(number)} eats grass"]
            captions.append(f"a {animal(number)}{' far' * (number % 7)} away {HOSTILE}")
            print(json.dumps({"image": name, "split": "test", "captions": captions}), file=file)
    (folder / NAMES[3]).write_bytes(b"\xff\xd8 cut short")
    good = [f"A {animal(n)} on the grass." for n in range(40)]
    wrong = [
        text if n % 4 else f"A {animal(n)} with Pizzas, on the grass."
        for n, text in enumerate(good)
    ]
    wrong[17] = f"a bus {HOSTILE}"
    for system, captions in zip(SYSTEMS, (good, wrong, map(animal, range(40))), strict=True):
        write_results(folder / f"{system}.json", dict(zip(NAMES, captions, strict=True)))
    return folder


@pytest.fixture
def report(folder, simnet, tmp_path):
    def report(*flags, systems=SYSTEMS):
        files = "--results", *(folder / f"{name}.json" for name in systems)
        arguments = *files, "--references", folder / "captions.jsonl", *flags
        status, _, messages = simnet("report", *arguments, "--out", tmp_path / "report.html")
        assert status == 0, messages
        return tmp_path / "report.html"

    return report


def shown(page, selector):
    return page.locator(f"article:visible {selector}:visible").all_inner_texts()


def ciders(page, systems):
    return np.array(shown(page, ".cider"), float).reshape(-1, systems)


def test_the_page_has_evaluates_scores(report, folder, simnet_json):
    files = "--results", folder / f"{SYSTEMS[1]}.json", "--references", folder / "captions.jsonl"
    expected, page = simnet_json("evaluate", *files), report(systems=SYSTEMS[1:2]).read_text()
    for table, name in (("scores", "CIDEr"), ("measures", "unsupported_share")):
        first_cell = re.search(rf'(?s)<table id="{table}">.*?<td>([\d.]+)', page)[1]
        assert first_cell == f"{100 * expected[name]:.1f}"
    assert "on 40 test images" in page
    assert f"{NAMES[3]} is damaged" in page


def test_systems_are_compared_on_the_images_that_all_have(report, folder, refusal, tmp_path):
    write_results(folder / "some.json", dict.fromkeys(NAMES[:12], "a dog"))
    write_results(folder / "rest.json", dict.fromkeys(NAMES[12:], "a dog"))
    page = report(systems=("good", "some")).read_text()
    assert ("on 12 of 40 test images" in page, page.count("<article")) == (True, 12)
    command = "report", "--references", folder / "captions.jsonl", "--out", tmp_path / "a.html"
    some, rest = folder / "some.json", folder / "rest.json"
    assert "lacks 28 of the 40" in refusal(*command, "--results", some, "--split", "test")
    assert "rest has other images" in refusal(*command, "--results", some, rest)
    assert "--references" in refusal("report", "--results", some)


def test_only_a_report_is_replaced(report, folder, refusal, tmp_path, monkeypatch):
    page = report()
    page.write_text(page.read_text() + "\n")  # as one from another machine, it has no receipt
    assert "good" not in report(systems=["short"]).read_text()
    page.write_text("<title>My thesis</title>")
    files = "--results", folder / "good.json", "--references", folder / "captions.jsonl"
    assert "is there already" in refusal("report", *files, "--out", page)
    assert page.read_text() == "<title>My thesis</title>"


def test_a_page_of_german_has_no_meteor_and_no_chair(simnet, tmp_path):
    texts = {"1.jpg": "Ein Hund läuft über die Wiese", "2.jpg": "Zwei Kinder spielen im Garten"}
    (tmp_path / "de.csv").write_text("image,caption\n" + "\n".join(map(",".join, texts.items())))
    write_results(tmp_path / "de.json", texts | {"1.jpg": "Eine Katze läuft"})
    files = "--results", tmp_path / "de.json", "--references", tmp_path / "de.csv"
    status, _, messages = simnet("report", *files, "--out", tmp_path / "de.html")
    page = (tmp_path / "de.html").read_text()
    assert (status, "no picture for 2 of 2" in messages) == (0, True)
    assert "<mark>Katze</mark>" in page
    assert not re.search(r"\b(METEOR|CHAIR)", re.sub('base64,[^"]*', "", page))


@pytest.mark.slow
def test_a_click_on_a_word_shows_its_images_with_the_word_marked(report, open_page):
    page = open_page(report())
    assert page.title() == "SimNet report"
    assert f"a bus {HOSTILE}" in shown(page, ".caption")
    page.get_by_role("button", name="pizzas 10").click()
    assert shown(page, "figcaption") == NAMES[::4]
    assert shown(page, "mark") == ["Pizzas"] * 10
    assert page.locator("article:visible").first.bounding_box()["y"] < 200
    page.get_by_role("button", name="grass 40").click()
    assert "short missed “grass”: 40" in page.inner_text("#filter")
    page.get_by_role("button", name="bus 1").first.click()
    assert shown(page, "figcaption") == [NAMES[17]]
    page.get_by_role("button", name="Show all").click()
    assert shown(page, "figcaption") == NAMES


@pytest.mark.slow
def test_two_systems_stand_side_by_side_and_sort_by_their_own_gap(report, open_page):
    page = open_page(report())
    for name in SYSTEMS[:2]:
        page.get_by_label(name).check()
    left, right = (each.bounding_box() for each in page.locator(".caption:visible").all()[:2])
    assert right["x"] >= left["x"] + left["width"]
    for button, key in (("Most different", np.ptp), ("Best", np.mean)):
        page.get_by_role("button", name=button).click()
        order = key(ciders(page, 2), axis=1)
        assert (len(order), np.ptp(order) > 1) == (40, True)
        assert np.diff(order).max() < 0.11  # the page rounds


@pytest.mark.slow
def test_a_small_gallery_has_the_true_worst_and_sorting_goes_to_the_top(report, open_page):
    whole = open_page(report())
    scores = ciders(whole, 3).mean(axis=1)
    page = open_page(report("--gallery", 10))
    assert "10 of 40 images" in page.inner_text("body")
    page.locator("article").last.scroll_into_view_if_needed()
    page.get_by_role("button", name="Worst").click()
    assert ciders(page, 3)[0].mean() == scores.min()
    assert 0 < page.locator("article").first.bounding_box()["y"] < 100
    page.get_by_role("button", name="Best").click()
    assert ciders(page, 3)[0].mean() == scores.max()


LINES_OF_A_WORD = """word => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), lines = [];
  for (let node; node = walker.nextNode(); ) {
    const start = node.data.indexOf(word), range = document.createRange();
    if (start < 0) continue;
    range.setStart(node, start);
    range.setEnd(node, start + word.length);
    lines.push(range.getClientRects().length);
  }
  return lines;
}"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [320, 390, 800])
def test_the_page_fits_a_narrow_window_and_breaks_no_word(report, open_page, width):
    page = open_page(report(), width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for cider in (page.locator("#scores td").first, page.locator(".cider").nth(1)):
        box = cider.bounding_box()
        assert box["x"] + box["width"] <= width
    lines = page.evaluate(LINES_OF_A_WORD, "transformer")
    assert (len(lines) > 40, set(lines)) == (True, {1})
