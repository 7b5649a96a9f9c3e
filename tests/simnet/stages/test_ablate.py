"""ablate, the `just` recipes that call it, and the report of its runs in a real browser."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

from data_tools.metrics.run_table import add_row, read_rows
from simnet.__main__ import dispatch
from simnet.config.ablation import HEADERS, Grid
from simnet.encoders import weights
from simnet.encoders.catalog import ENCODERS
from simnet.reports.comparison import listed_arms, markdown, summarise
from simnet.reports.latex import latex
from simnet.stages import ablate as runner
from simnet.stages import finetune
from simnet.stages.ablation_plan import plan_runs
from tests.simnet.encoders.tiny_encoder import save_tiny, tiny_spec
from tests.toy import TINY, write_toy

ROOT = Path(__file__).parents[3]
GRID = (*TINY, "--epochs", 3, "--layers", "ST", "--seeds", 2, "--shuffle-targets")
HOSTILE = "a {} {} </li><script>document.title='ran'</script>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for number in range(96):
        Image.new("RGB", (60, 40), ("red", "green", "blue")[number % 3]).save(
            folder / f"{number:03}.jpg"
        )
    return write_toy(folder, wordings=("a {} {}", "the {} {} runs", HOSTILE))


@pytest.fixture(scope="module")
def ablation(data, tmp_path_factory):
    """Made by the two jobs of an array."""
    out = tmp_path_factory.mktemp("ablation")
    for job in (0, 1):
        dispatch(list(map(str, ("ablate", *data, *GRID, "--jobs", 2, "--job", job, "--out", out))))
        assert len(read_rows(out / "runs.csv")) == 3 + 3 * job
    return out


@pytest.fixture
def rows_only(ablation, tmp_path):
    """As after a clone: the table is there, and the runs' folders are not."""
    return shutil.copytree(ablation, tmp_path / "copy", ignore=shutil.ignore_patterns("runs"))


@pytest.mark.slow
def test_the_table_has_each_arms_own_scores(ablation, simnet_json):
    with (ablation / "table.csv").open() as file:
        table = {row["start"]: row for row in csv.DictReader(file)}
    assert list(table) == ["scratch", "pretrained", "shuffled"]
    models = sorted((ablation / "runs/ST_pretrained").glob("seed-*/finetune"))
    scores = [100 * simnet_json("evaluate", "--model", each)["CIDEr"] for each in models]
    row = {
        name: float(table["pretrained"][name]) for name in ("CIDEr", "CIDEr_sd", "CIDEr_difference")
    }
    expected = (
        np.mean(scores),
        np.std(scores, ddof=1),
        np.mean(scores) - float(table["scratch"]["CIDEr"]),
    )
    assert tuple(row.values()) == pytest.approx(expected, abs=0.02)
    assert table["scratch"]["verdict"] == "baseline"
    assert "ST shuffled" in (ablation / "table.md").read_text()
    assert "Model & B-4 & M & R & C" in (ablation / "table.tex").read_text()
    assert (ablation / "plot.pdf").read_bytes().startswith(b"%PDF")
    control = json.loads((ablation / "runs/ST_shuffled/seed-1/pretrain/run.json").read_text())
    assert (control["settings"]["shuffle_targets"], control["settings"]["seed"]) == (True, 1)


@pytest.mark.slow
def test_rows_in_the_table_are_not_run_again(rows_only, data, simnet_json):
    (rows_only / "plot.png").unlink()
    found = simnet_json("ablate", *data, *GRID, "--baseline", "st pretrained", "--out", rows_only)
    assert [row["verdict"] == "baseline" for row in found["rows"]] == [False, True, False]
    assert not (rows_only / "runs").exists()
    assert Image.open(rows_only / "plot.png").width > 500


@pytest.mark.slow
def test_another_recipe_is_refused(rows_only, data, refusal):
    message = refusal("ablate", *data, *GRID, "--dropout", 0.2, "--out", rows_only)
    assert "--dropout: 0.1 there, 0.2 now" in message


@pytest.mark.slow
def test_other_word_vectors_are_refused_whether_given_or_varied(rows_only, data, refusal, simnet):
    vectors = rows_only / "vectors.txt"
    vectors.write_text("fox" + " 0.5" * 32)
    message = refusal("ablate", *data, *GRID, "--word-vectors", vectors, "--out", rows_only)
    assert "the word vectors: fingerprint none there" in message

    one = "--pretraining", "off", "--seeds", 1, "--vary", f"word-vectors=None,{vectors}"
    command = "ablate", *data, *GRID[:-1], *one, "--out", rows_only
    assert simnet(*command)[0] == 0
    vectors.write_text("fox" + " 0.7" * 32)
    assert "the word vectors: fingerprint" in refusal(*command)


@pytest.mark.slow
def test_models_of_words_and_of_characters_are_scored_in_one_unit(toy, simnet_json, tmp_path):
    grid = "--pretraining", "off", "--seeds", 1, "--vary", "tokens=word,character"
    command = (
        "ablate",
        *toy,
        *GRID[:-1],
        "--epochs",
        8,
        "--max-length",
        40,
        *grid,
        "--out",
        tmp_path,
    )
    rows = simnet_json(*command)["rows"]
    (model,) = tmp_path.glob("runs/*character/seed-0/finetune")
    in_words, own = (
        simnet_json("evaluate", "--model", model, *flags)["CIDEr"]
        for flags in (("--tokens", "word"), ())
    )
    assert rows[1]["CIDEr"] == pytest.approx(in_words, abs=1e-4)
    assert in_words != pytest.approx(own, abs=0.01)
    assert (
        simnet_json("ablate", "--config", tmp_path / "config.toml", "--out", tmp_path)["rows"]
        == rows
    )


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others(rows_only, data, simnet, monkeypatch):
    def run(config, on_epoch, real=finetune.run):
        return real(config) if config.training.seed != 2 else 1 / 0

    monkeypatch.setattr(finetune, "run", run)
    flags = "--seeds", 4, "--pretraining", "off", "--no-shuffle-targets", "--out", rows_only
    status, output, messages = simnet("ablate", *data, *GRID[:-1], *flags)
    assert status == 2
    assert "These runs failed, as said above: ST scratch, seed 2." in messages
    assert re.search(r"ST scratch +3 ", output)


def test_arms_share_the_stages_in_which_they_do_not_differ(tmp_path):
    grid = Grid(("ST",), seeds=1, vary=("clusters=2,3", "epochs=1,4"))
    runs = plan_runs(grid, {"pretrain_epochs": 7}, tmp_path)
    assert sum(run.arm.start == "scratch" for run in runs) == 2
    towers = {run.pretraining for run in runs if run.pretraining}
    assert sorted((each.quadruples.clusters, each.training.epochs) for each in towers) == [
        (2, 7),
        (3, 7),
    ]
    assert len({run.from_scratch().out for run in runs}) == len(runs) == 6


def test_varied_values_are_read_as_their_flags_read_them(
    data, simnet, refusal, monkeypatch, tmp_path
):
    seen = []
    monkeypatch.setattr(runner, "run_ablation", lambda runs, *_: seen.extend(runs) or [])
    vary = (
        "--vary",
        "psi-metrics=CIDEr,Bleu_1+METEOR",
        "--vary=conditioning=merge+pre-inject",
        "--vary=tie_weights=false",
    )
    assert simnet("ablate", *data, *vary, "--pretraining", "on", "--out", tmp_path)[0] == 0
    assert {run.pretraining.target.psi_metrics for run in seen} == {
        ("CIDEr",),
        ("Bleu_1", "METEOR"),
    }
    assert {run.pretraining.model.conditioning for run in seen} == {"pre-inject+merge"}
    assert "NAME=a,b" in refusal("ablate", "--vary", "colour=red")
    assert "no hidden layer called 'XX'" in refusal("ablate", "--layers", "ST", "XX")


def test_text_stays_text_in_markdown():
    assert markdown([["a|b"], ["<x>*"]]).splitlines()[::2] == [r"| a\|b |", r"| \<x>\* |"]


def test_a_run_that_is_added_again_replaces_its_row(tmp_path):
    row = read_rows(ROOT / "benchmarks/attention.csv")[0]
    again = replace(row, facts=replace(row.facts, best_epoch=99))
    for each in (row, again):
        add_row(tmp_path / "runs.csv", each)
    with (tmp_path / "runs.csv").open(encoding="utf-8-sig") as file:
        assert [cells["best_epoch"] for cells in csv.DictReader(file)] == ["99"]


@pytest.mark.slow
def test_the_studys_committed_rows_give_its_committed_table(shared, simnet, tmp_path):
    out = shutil.copytree(
        ROOT / "benchmarks/study",
        tmp_path / "study",
        ignore=shutil.ignore_patterns("runs", "table.*"),
    )
    features = shared / "data/features/flickr8k-resnet50.npz"
    assert len(read_rows(out / "runs.csv")) == 33  # or the next line would train for hours
    assert (
        simnet(*recipe("study"), shared / "data/flickr8k", "--features", features, "--out", out)[0]
        == 0
    )
    assert (out / "table.md").read_text() == (ROOT / "benchmarks/study/table.md").read_text()


def recipe(name):
    """A recipe's arguments for simnet, up to --data."""
    just = [Path(sys.executable).with_name("just"), "--dry-run", name, "DATA"]
    line = subprocess.run(just, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    return [ROOT / word if word.endswith(".toml") else word for word in shlex.split(line)[1:-1]]


@pytest.mark.parametrize(
    ("name", "folders"), [("coco", ("train2014", "val2014")), ("flickr30k", ("flickr30k-images",))]
)
@pytest.mark.slow
def test_the_papers_experiments_run_on_miniature_folders(
    name, folders, simnet_json, monkeypatch, tmp_path
):
    images = []
    for number in range(24):
        folder, colour = folders[number % len(folders)], ("red", "green", "blue")[number % 3]
        (tmp_path / folder).mkdir(exist_ok=True)
        Image.new("RGB", (32, 32 + number), colour).save(tmp_path / folder / f"{number}.jpg")
        split = ("train", "restval" if name == "coco" else "train", "val", "test")[number // 6]
        more = {"filepath": folder, "cocoid": number} if name == "coco" else {}
        sentences = [{"raw": f"A {colour} wall."}] * 5
        images.append({"filename": f"{number}.jpg", "split": split, "sentences": sentences, **more})
    (tmp_path / f"dataset_{name}.json").write_text(json.dumps({"images": images}))

    asked, path = [], save_tiny(tmp_path / "tiny", width=512)
    monkeypatch.setitem(ENCODERS, "vgg16", tiny_spec("vgg16", "TinyVgg", 512))
    monkeypatch.setattr(weights, "download", lambda repo, *_: asked.append(repo[5:10]) or path)
    smaller = (
        "--hidden-size",
        8,
        "--epochs",
        1,
        "--seeds",
        1,
        "--layers",
        "ST+CH",
        "--pretraining",
        "on",
    )
    found = simnet_json(*recipe(f"paper-{name}"), tmp_path, *smaller, "--out", tmp_path / "out")
    assert [row["layers"] for row in found["rows"]] == ["ST+CH"]
    assert set(asked) == {"vgg16"}


@pytest.mark.slow
def test_the_report_sorts_in_a_browser_and_runs_no_caption(ablation, simnet, program, tmp_path):
    runs = [ablation / f"runs/ST_{start}/seed-0/finetune" for start in ("scratch", "pretrained")]
    page = tmp_path / "report.html"
    assert simnet("report", *runs, "--out", page)[0] == 0
    probe = """<script>onload = () => {
      const cider = a => [...a.querySelectorAll(".caption")]
        .map(cell => +cell.parentNode.lastElementChild.textContent);
      const seen = {title: document.title, text: document.body.innerText,
        outside: performance.getEntriesByType("resource").length,
        widths: [...document.images].map(image => image.naturalWidth)};
      for (const button of document.querySelectorAll("button")) {
        button.click();
        seen[button.textContent] = [...document.querySelectorAll("article")].map(cider);
      }
      document.documentElement.textContent = encodeURIComponent(JSON.stringify(seen));
    }</script>"""
    page.write_text(page.read_text() + probe)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
    ]
    command = [
        program("chromium"),
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(unquote(re.search(r"%7B.*%7D", dom)[0]))

    assert (seen["title"], seen["outside"]) == ("SimNet report", 0)
    assert "<script>document.title='ran'</script>" in seen["text"]
    assert "Predicted against true ψ" in seen["text"]
    assert len(seen["widths"]) > 24 + 3
    assert min(seen["widths"]) > 0
    orders = (
        -np.mean(seen["Best"], 1),
        np.mean(seen["Worst"], 1),
        -np.ptp(seen["Most different"], 1),
    )
    for order in orders:
        assert len(order) == 24
        assert np.diff(order).min() > -0.11  # the page rounds
        assert np.ptp(order) > 1


def study_as_latex(metrics):
    rows = read_rows((study := ROOT / "benchmarks/study") / "runs.csv")
    return latex(summarise(rows, *listed_arms(study, rows)), metrics)


def test_latex_has_the_best_in_bold_and_marks_the_differences_whose_interval_lacks_zero():
    with (ROOT / "benchmarks/study/table.csv").open() as file:
        table = list(csv.DictReader(file))
    lines = study_as_latex(["CIDEr"]).partition("midrule\n")[2].splitlines()
    best = max(float(row["CIDEr"]) for row in table)
    for row, line in zip(table, lines, strict=False):
        assert line.startswith(f"{row['layers']} {row['start']} & ")
        assert ("textbf" in line) == (float(row["CIDEr"]) == best)
        assert (r"^\dagger" in line) == (row["verdict"] in ("better", "worse"))


@pytest.mark.slow
@pytest.mark.parametrize("metrics", [["Bleu_4", "METEOR", "ROUGE_L", "CIDEr"], list(HEADERS)])
def test_the_latex_table_fits_one_column_of_two(metrics, program, tmp_path):
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
        r"\begin{table}\centering"
        f"\n{study_as_latex(metrics)}"
        r"\end{table}\end{document}"
    )
    command = [program("pdflatex"), "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log


@pytest.mark.slow
def test_a_report_of_an_ablation_leads_with_its_table(ablation, rows_only, simnet, tmp_path):
    for folder, captioners in ((ablation, 3), (rows_only, 0)):
        assert simnet("report", folder, "--gallery", 1, "--out", tmp_path / "page.html")[0] == 0
        page = (tmp_path / "page.html").read_text()
        assert re.search("<h2>(.*)</h2>", page)[1] == f"Ablation: {folder.name}"
        assert "ST shuffled" in page
        assert page.count('<td class="caption">') == captioners
