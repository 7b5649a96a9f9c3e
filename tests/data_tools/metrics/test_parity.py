"""Our scores against pycocoevalcap's own. Its Meteor and its tokenizer need Java."""

import json
import os
import random
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from data_tools.metrics import METRICS, Frequencies, PairScorer, score
from data_tools.metrics.meteor.stemmer import stem
from data_tools.metrics.meteor.word_lists import meteor_file
from data_tools.tokenizer import tokenize

pytestmark = pytest.mark.slow

# Java's Meteor reads and writes numbers and text in the way of the machine's locale.
JAVA_OPTIONS = "-Duser.language=en -Duser.country=US -Dfile.encoding=UTF-8"
ODD_CAPTIONS = """\
The image shows a **red** bus; it's 3.5m tall—maybe more… "Wow!" he said.
A sign reads “No. 1 Café” at 5:30 p.m., next to St. Mary’s.
<start> a man riding a UNK on <UNK> <end> [SEP] </s> <|endoftext|> ##ing [unused0]
a black - and - white photo of a man ' s dog.a cat
1. A dog 2) a cat • a bird → left © 2020 ™ 30°C 50% $5.00 £3 €4 5'10" 2x4 #1 w/ b&w
kids' toys, the 1990's, '80s, isn't won't y'all o'clock gonna rock 'n' roll
A dog 🐶 runs ❤️ fast‼ ☀ cut sho\ufffd
a man,a dog;a cat:a bird/plane - yes -- no --- ok
U.S.A. flag, e.g. this, i.e., that, etc. vs. Mr. X, a T.V. and t.v
1 1/2 inch pipe, 1,000 people, 3-year-old, 24/7, A/C, and/or ½
dog.. cat... bird.... ?! (a) [b] {c} a_b a*b a+b a=b a|b ~a ^a
a photo of plan B. A dog is there. vitamin C.
the letter B. <end> on 1st.jpg and 2nd.zip
AT&T &amp; see www.example.com/a.jpg or me@example.com :)
Một con chó đang chạy trên bãi cỏ.
개가 잔디 위를 달리고 있다.
Собака бежит по траве «быстро».
एक कुत्ता घास पर दौड़ रहा है
"""


@pytest.fixture(scope="module")
def java():
    if not shutil.which("java"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Java is missing")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", JAVA_OPTIONS)
        yield


@pytest.fixture(scope="module")
def meteor(java):
    return Meteor()


@pytest.fixture(scope="module")
def coco(shared):
    """The raw captions of 5,000 images."""
    folder = shared / "data/scoring"
    entries = json.loads((folder / "coco_human.results.json").read_text())
    entries += json.loads((folder / "coco_human.references.json").read_text())["annotations"]
    images = {}
    for entry in entries:
        images.setdefault(entry["image_id"], []).append(entry["caption"])
    return list(images.values())


def run_meteor_jar(program, *arguments, text=None):
    command = ["java", "-cp", meteor_file("meteor-1.5.jar"), program, *arguments]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True)


def official_tokens(captions):
    # Its lines are one text, and a caption's last full stop can depend on how the next begins.
    lines = [{"caption": line} for text in captions for line in (" ".join(text.split()), "A x")]
    return [line.split() for line in PTBTokenizer().tokenize({0: lines})[0][::2]]


def as_texts(images):
    return [[" ".join(tokens) for tokens in image] for image in images]


def assert_parity(images, names, official):
    """Score each image's first caption against its others, on the same tokens on both sides."""
    texts = as_texts([[tokenize(caption) for caption in image] for image in images])
    corpus, per_image = official.compute_score(
        {number: image[1:] for number, image in enumerate(texts)},
        {number: image[:1] for number, image in enumerate(texts)},
    )
    scores = score(
        {number: image[0] for number, image in enumerate(images)},
        {number: image[1:] for number, image in enumerate(images)},
        metrics=names,
    )
    rows = scores.per_image()
    ours = [[rows[number][name] for number in range(len(images))] for name in names]
    np.testing.assert_allclose(ours, np.atleast_2d(per_image), rtol=0, atol=1e-9)
    np.testing.assert_allclose(list(scores.corpus.values()), corpus, rtol=0, atol=1e-9)


WITHOUT_JAVA = pytest.mark.parametrize(
    ("names", "official"),
    [(METRICS[:4], Bleu()), (["ROUGE_L"], Rouge()), (["CIDEr"], Cider())],
    ids=["bleu", "rouge", "cider"],
)


@WITHOUT_JAVA
def test_random_captions(random_captions, names, official):
    for seed in range(30):
        images = as_texts(random_captions(seed, images=2 + seed, fewest=2))
        if seed % 3 == 0:
            images[0][0] = ""
        assert_parity(images, names, official)


@WITHOUT_JAVA
def test_real_captions(coco, names, official):
    assert_parity(coco[:300], names, official)


def test_meteor_on_random_captions(random_captions, meteor):
    for seed in range(3):
        images = as_texts(random_captions(seed, images=40, fewest=2))
        images[0][0] = ""
        assert_parity(images, ["METEOR"], meteor)


def test_meteor_on_real_captions(coco, meteor):
    assert_parity(coco[:500], ["METEOR"], meteor)


def test_meteor_on_paragraphs(coco, meteor):
    """They fill the search's beam, and have more words than one 64-bit mask holds."""
    paragraphs = [" ".join(image) for image in coco[:40]]
    images = [[a + " " + b, b + " " + c] for a, b, c in np.reshape(paragraphs[:39], (-1, 3))]
    assert_parity(images, ["METEOR"], meteor)


def test_meteor_on_odd_captions(meteor):
    captions = ODD_CAPTIONS.splitlines()
    generator = random.Random(0)
    images = [[text, " ".join(generator.sample(text.split(), 4))] for text in captions]
    assert_parity(images + [image[::-1] for image in images], ["METEOR"], meteor)


def test_psi_is_the_mean_of_official_scores_in_both_directions(random_captions, java, tmp_path):
    images = [image[:3] for image in random_captions(5, images=12, fewest=3)]
    texts = as_texts(images)
    # Each image is a reference equally often, so pycocoevalcap counts our frequencies, times 3.
    pairs = np.arange(len(images)).reshape(-1, 2)
    rows = [(text, texts[b]) for i, j in pairs for a, b in ((i, j), (j, i)) for text in texts[a]]
    candidates = {number: [text] for number, (text, _) in enumerate(rows)}
    references = {number: others for number, (_, others) in enumerate(rows)}
    bleu, rouge, cider = (
        metric.compute_score(references, candidates)[1] for metric in (Bleu(), Rouge(), Cider())
    )
    files = tmp_path / "candidates", tmp_path / "references"
    files[0].write_text("".join(f"{text}\n" for text, _ in rows), "utf-8")
    files[1].write_text("".join(f"{text}\n" for _, others in rows for text in others), "utf-8")
    options = ["-l", "en", "-norm", "-r", "3", "-m", "exact stem synonym", "-w", "1.0 0.6 0.8"]
    printed = run_meteor_jar("Meteor", *files, *options).stdout.splitlines()
    meteor = [float(line.split()[-1]) for line in printed if line.startswith("Segment")]

    expected = np.array([*bleu, meteor, rouge, cider / 10]).T.reshape(len(pairs), 6, 7).mean(axis=1)
    psi = PairScorer(images, Frequencies.count(images)).score(pairs)
    np.testing.assert_allclose(psi, expected, rtol=0, atol=1e-6)


def test_stems_of_dictionary_words(java):
    with zipfile.ZipFile(meteor_file("meteor-1.5.jar")) as jar:
        entries = jar.read("synonym/english.synsets").decode().splitlines()[::2]
    roots = sorted(filter(str.isalpha, entries))[::10]
    words = [root + ending for root in roots for ending in ("", "s", "ed", "ing", "ly")]
    official = run_meteor_jar("Stemmer", "en", text="\n".join(words)).stdout.split()
    assert list(map(stem, words)) == official


def test_tokens_of_real_captions(coco, java):
    captions = [caption for image in coco for caption in image]
    assert list(map(tokenize, captions)) == official_tokens(captions)


def test_tokens_of_odd_captions(java):
    captions = ODD_CAPTIONS.splitlines()
    generator, pieces = random.Random(0), ODD_CAPTIONS.split()
    captions += [" ".join(generator.choices(pieces, k=6)) for _ in range(2000)]
    assert list(map(tokenize, captions)) == official_tokens(captions)
