"""ablate, the `just` recipes that call it, and the report of its runs."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_tools.metrics.display import scale
from data_tools.metrics.run_table import add_row, read_rows
from simnet.__main__ import dispatch
from simnet.config.ablation import HEADERS, Grid
from simnet.config.settings import settings_of
from simnet.decoding.generator import CaptionGenerator
from simnet.encoders import weights
from simnet.encoders.catalog import ENCODERS
from simnet.reports.comparison import listed_arms, markdown, summarise
from simnet.reports.latex import latex
from simnet.saved import upgrade
from simnet.stages import finetune
from simnet.stages.ablation_plan import plan_runs
from tests.simnet.encoders.tiny_encoder import save_tiny, tiny_spec
from tests.toy import TINY, write_toy

ROOT = Path(__file__).parents[3]
GRID = (
    *TINY,
    "--preset",
    "paper",
    "--epochs",
    3,
    "--layers",
    "ST",
    "--seeds",
    2,
    "--shuffle-targets",
)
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


def test_varied_values_are_read_as_their_flags_read_them(refusal, tmp_path):
    vary = "psi-metrics=CIDEr,Bleu_1+METEOR", "conditioning=merge+pre-inject", "tie_weights=false"
    towers = [run.pretraining for run in plan_runs(Grid(pretraining="on", vary=vary), {}, tmp_path)]
    assert {each.target.psi_metrics for each in towers} == {("CIDEr",), ("Bleu_1", "METEOR")}
    assert {each.model.conditioning for each in towers} == {"pre-inject+merge"}
    assert "NAME=a,b" in refusal("ablate", "--vary", "colour=red")
    assert "no hidden layer called 'XX'" in refusal("ablate", "--layers", "ST", "XX")


def test_a_pretraining_plugins_settings_can_be_varied(toy, simnet, tmp_path):
    plugin = "--plugin", ROOT / "docs/examples/psi_contrastive.py"
    flags = "--pretrain-objective", "psi-contrastive", "--vary", "contrast-size=8,16", "--dry-run"
    status, _, messages = simnet("ablate", *toy, *GRID, *plugin, *flags, "--out", tmp_path)
    assert (status, "ST pretrained contrast_size=16: seeds 0, 1" in messages) == (0, True)
    grid = Grid(("ST",), 1, "on", vary=("contrast-size=8,16",))
    runs = plan_runs(grid, {"pretrain_objective": "psi-contrastive"}, tmp_path)
    assert [settings_of(run.pretraining)["contrast_size"] for run in runs] == [8, 16]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--pretraining", "off", "--clusters", 3), "--clusters does nothing with --pretraining"),
        (("--pretraining", "off", "--vary", "pairs=4,8"), "--pairs does nothing with"),
        (("--pretraining", "off", "--vary", "guidance=0,5"), "--guidance does nothing without"),
        (("--name", "ST=Ours"), "'ST', which is no row"),
        (("--name", "ST scratch"), "must be ROW=NAME"),
        (("--name", "ST scratch=st", "--name", "2ST scratch=st"), "the same name"),
        (("--baseline", "Ours"), "'ST scratch', 'ST pretrained'"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(toy, refusal, flags, message, tmp_path):
    assert message in refusal("ablate", *toy, *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_flag_that_matters_to_some_arms_is_taken(toy, simnet, tmp_path):
    flags = "--clusters", 3, "--guidance", 5, "--vary", "index=none,distilled", "--dry-run"
    assert simnet("ablate", *toy, *GRID, *flags, "--out", tmp_path)[0] == 0


@pytest.mark.parametrize(
    "name",
    ["ablation.json", "config.toml", "runs.csv", "table.tex", "plot.png", ".lock"],
)
def test_a_folder_of_the_users_loses_nothing(toy, refusal, name, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    assert f"holds {name}" in refusal("ablate", *toy, *GRID, "--out", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"mine": 1}')]


@pytest.mark.slow
def test_a_users_config_in_an_ablation_is_not_replaced(rows_only, data, refusal):
    (rows_only / "config.toml").write_text("epochs = 3")
    assert "holds config.toml" in refusal("ablate", *data, *GRID, "--out", rows_only)


@pytest.mark.slow
def test_kept_captions_give_the_rows_measures(ablation, data, simnet_json):
    (row,) = (
        r for r in read_rows(ablation / "runs.csv") if (r.arm.start, r.facts.seed) == ("scratch", 1)
    )
    kept = ablation / "runs/ST_scratch/seed-1/finetune/scored-captions.json"
    found = simnet_json("evaluate", "--results", kept, "--references", data[1], "--split", "test")
    assert row.scores.keys() >= {"CIDEr", "missed_share", "chair_s", "mean_length", "words_used"}
    expected = {name: scale(name) * found[name] for name in row.scores}
    assert row.scores == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_rows_can_be_named_and_have_the_measures(rows_only, data, simnet, simnet_json, tmp_path):
    flags = "--name", "st pretrained=+ Ours & co", "--columns", "C", "missed_share", "Length"
    command = "ablate", *data, *GRID, *flags, "--out", rows_only
    row = simnet_json(*command)["rows"][1]
    assert (row["name"], row["start"]) == ("+ Ours & co", "pretrained")
    assert 0 <= row["missed_share"] <= 1 < row["mean_length"]
    assert row["missed_share_low"] <= row["missed_share_difference"] <= row["missed_share_high"]
    output = simnet(*command)[1]
    assert (output.count("+ Ours & co"), "CHAIRs upper bound" in output) == (2, True)
    assert r"{+ Ours \& co} & " in (tex := (rows_only / "table.tex").read_text())
    assert "Model & C & Missed & Length" in tex
    assert simnet("report", rows_only, "--out", tmp_path / "page.html")[0] == 0
    assert "<th>+<wbr> Ours &amp; co</th>" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wording", "colours", "animals", "unit"),
    [
        (
            "ein {} {} läuft",
            ("roter", "grüner", "blauer"),
            ("hund", "kater", "vogel", "fuchs"),
            "word",
        ),
        ("一只{}色的{}", "红绿蓝", "狗猫鸟狐", "character"),
    ],
)
def test_other_languages_get_their_unit_and_no_meteor(
    wording, colours, animals, unit, simnet_json, refusal, tmp_path
):
    data, out = write_toy(tmp_path, 96, [wording] * 3, colours, animals), tmp_path / "out"
    command = "ablate", *data, *GRID[:-1], "--pretraining", "off", "--seeds", 1, "--out", out
    assert "METEOR is only for English" in refusal(*command, "--columns", "M", "C")
    (row,) = simnet_json(*command)["rows"]
    assert (row["METEOR"], "chair_s" in row, row["Bleu_1"] > 0.4) == (None, False, True)
    assert json.loads((out / "ablation.json").read_text())["scoring"]["tokens"] == unit
    assert "Model & B-4 & R & C" in (out / "table.tex").read_text()
    assert "METEOR" not in (out / "table.md").read_text()


def test_an_earlier_ablation_keeps_its_name_for_a_varied_setting(simnet, tmp_path):
    sample = ROOT / "tests/formats/ablation-2"
    out = shutil.copytree(sample, tmp_path / "out")
    for name, old, new in (
        ("runs.csv", "ST,scratch,,", "ST,scratch,memory=none,"),
        ("ablation.json", '"ST scratch"', '"ST scratch memory=none"'),
    ):
        (out / name).write_text((out / name).read_text().replace(old, new))
    flags = "--config", sample / "config.toml", "--vary", "index=none", "--out", out
    status, output, messages = simnet("ablate", *flags)
    assert (status, "memory=none: nothing to do" in messages, "68.3" in output) == (0, True, True)
    assert upgrade.settings({"vary": ["memory=a,b", "cell=gru"]})["vary"] == [
        "index=a,b",
        "cell=gru",
    ]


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
        picture = Image.new("RGB", (32, 32), colour)
        picture.paste("white", (0, 0, 32, 1 + number))  # or they would be copies of each other
        picture.save(tmp_path / folder / f"{number}.jpg")
        split = ("train", "restval" if name == "coco" else "train", "val", "test")[number // 6]
        more = {"filepath": folder, "cocoid": number} if name == "coco" else {}
        sentences = [{"raw": f"A {colour} wall."}] * 5
        images.append({"filename": f"{number}.jpg", "split": split, "sentences": sentences, **more})
    (tmp_path / f"dataset_{name}.json").write_text(json.dumps({"images": images}))

    asked, path = [], save_tiny(tmp_path / "tiny", width=512)
    monkeypatch.setitem(ENCODERS, "vgg16", tiny_spec("vgg16", "TinyVgg", 512))
    monkeypatch.setattr(weights, "download", lambda repo, *_: asked.append(repo[5:10]) or path)
    smaller = "--hidden-size", 8, "--epochs", 1, "--seeds", 1
    smaller += "--layers", "ST+CH", "--pretraining", "on"
    found = simnet_json(*recipe(f"paper-{name}"), tmp_path, *smaller, "--out", tmp_path / "out")
    assert [row["layers"] for row in found["rows"]] == ["ST+CH"]
    assert set(asked) == {"vgg16"}


@pytest.mark.slow
def test_a_report_of_runs_has_their_captions_curves_and_pretraining(ablation, simnet, tmp_path):
    stopped = shutil.copytree(ablation / "runs/ST_scratch/seed-0/finetune", tmp_path / "stopped")
    record = json.loads((stopped / "run.json").read_text())
    record["settings"]["epochs"] = 6
    (stopped / "run.json").write_text(json.dumps(record | {"result": None}))
    runs = stopped, ablation / "runs/ST_pretrained/seed-0/finetune"
    assert simnet("report", *runs, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    for text in ("on 24 val images", "done 3 of 6 epochs", "Validation CIDEr", "against true ψ"):
        assert text in page
    assert page.count('<p class="caption">') == 2 * 24
    assert "<script>document.title" not in page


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
@pytest.mark.parametrize("metrics", [["Bleu_4", "METEOR", "ROUGE_L", "CIDEr"], list(HEADERS)[:7]])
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
def test_a_report_of_an_ablation_leads_with_its_table_and_decodes_nothing(
    ablation, rows_only, simnet, monkeypatch, tmp_path
):
    monkeypatch.delattr(CaptionGenerator, "generate")
    for folder, captioners in ((rows_only, 0), (ablation, 3)):
        assert simnet("report", folder, "--gallery", 1, "--out", tmp_path / "page.html")[0] == 0
        page = (tmp_path / "page.html").read_text()
        assert re.search("<h2>(.*)</h2>", page)[1] == f"Ablation: {folder.name}"
        assert ("ST shuffled" in page, "on the test split," in page) == (True, True)
        assert page.count('<p class="caption">') == captioners
    assert "on 24 test images" in page


def test_an_ablation_of_version_3_keeps_its_rows_and_measures(simnet, tmp_path):
    sample = ROOT / "tests/formats/ablation-3"
    out = shutil.copytree(sample, tmp_path / "out", ignore=shutil.ignore_patterns("table.*"))
    assert simnet("ablate", "--config", sample / "config.toml", "--out", out)[0] == 0
    assert not (out / "runs").exists()
    assert (out / "table.md").read_text() == (sample / "table.md").read_text()


@pytest.mark.slow
def test_new_rows_join_those_that_have_no_measures(simnet_json, tmp_path):
    sample = ROOT / "tests/formats/ablation-2"
    out = shutil.copytree(sample, tmp_path / "out")
    flags = "--config", sample / "config.toml", "--layers", "ST", "ST+CH", "--seeds", 1
    old, new = simnet_json("ablate", *flags, "--columns", "C", "chair_s", "--out", out)["rows"]
    assert (old["mean_length"], new["mean_length"] > 0) == (None, True)
    assert "& --$" in (out / "table.tex").read_text()
    kept = [row for row in read_rows(out / "runs.csv") if row.arm.layers == "ST"]
    assert kept[0].scores == read_rows(sample / "runs.csv")[0].scores
    assert (len(kept), len(kept[1].by_group)) == (2, 7)
