"""Plots and attention maps, as a browser and a printer show them."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from data_tools.datasets import Example
from data_tools.metrics.inputs import GroundTruth, Submission
from data_tools.metrics.run_table import read_rows
from simnet.encoders.catalog import ENCODERS
from simnet.reports.analysis import Analysis
from simnet.reports.attention import AttentionMaps, write_attention
from simnet.reports.comparison import plot, summarise
from simnet.reports.page import AblationSection, CaptionsSection, System, write_page
from simnet.reports.plots import LearningCurves

ROWS = read_rows(Path(__file__).parents[3] / "benchmarks/study/runs.csv")
ARMS = list(dict.fromkeys(row.arm for row in ROWS))
LONG_NAME = "ST+CH pretrained conditioning=pre-inject+merge preset=transformer hidden_size=1024"


@pytest.mark.parametrize("arms", [2, len(ARMS)])
@pytest.mark.parametrize("name", ["ST", LONG_NAME])
def test_no_label_of_an_ablations_plot_is_clipped(arms, name):
    figure = plot(summarise(ROWS, ARMS[:arms], ARMS[0], {ARMS[0]: name}))
    FigureCanvasAgg(figure).draw()
    labels = [axes.xaxis.label for axes in figure.axes] + figure.axes[0].get_yticklabels()
    for label in labels:
        assert all(figure.bbox.contains(*corner) for corner in label.get_window_extent().corners())


@pytest.mark.slow
def test_plots_keep_their_size_on_a_phone_and_the_legend_lies_below(open_page, tmp_path):
    examples = [Example(f"{n}.jpg", n, None, "val", (f"a dog number {n}",)) for n in range(3)]
    truth = GroundTruth({each.id: each.captions for each in examples}, "word")
    epochs = [{"epoch": n, "loss": 1 / n, "val_loss": 2 / n, "CIDEr": n / 9} for n in (1, 2, 3)]
    analysis = Analysis(Submission(dict.fromkeys(range(3), "a dog"), truth))
    system = System("", analysis, LearningCurves(epochs=epochs))
    systems = [replace(system, name=str(arm)) for arm in ARMS]
    ablation = AblationSection("depth", "test", summarise(ROWS, ARMS, ARMS[0]))
    section = CaptionsSection(systems, examples, 3, "val", "word", False, 3)
    write_page(tmp_path / "page.html", [ablation], [], section)

    page = open_page(tmp_path / "page.html", 390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "on the test split" in page.locator("h2 + p").first.inner_text()
    assert "on 3 val images" in page.locator("h2 + p").nth(1).inner_text()
    # They are drawn at twice the size at which their 10-point text is 13 pixels high.
    shrunk = page.locator(".plot").evaluate_all("all => all.map(p => p.width / p.naturalWidth)")
    assert shrunk == pytest.approx([0.5] * 4, abs=0.01)
    last, legend = page.locator(".plot").last.bounding_box(), page.locator(".legend")
    assert legend.bounding_box()["y"] >= last["y"] + last["height"]
    swatches = legend.locator("svg").evaluate_all("all => all.map(each => each.innerHTML)")
    assert len(set(swatches)) == len(ARMS)


@pytest.fixture
def maps_page(tmp_path):
    """A white sky with some attention, over black ground that has the peak at its lower left."""
    picture = Image.new("RGB", (224, 224), "black")
    picture.paste("white", (0, 0, 224, 112))
    picture.save(tmp_path / "sky.png")
    weights = np.zeros((4, 4), np.float32)
    weights[:2], weights[3, 0] = 0.06, 0.15
    maps = AttentionMaps.draw(tmp_path / "sky.png", ENCODERS["siglip"], [("dog", weights.ravel())])
    failures = ["<b>cut.jpg</b> is damaged"]
    write_attention(tmp_path / "maps.html", [("sky.png", "dog", maps)], failures)
    return tmp_path / "maps.html"


def brightness(locator):
    """In each of 4 x 4 regions."""
    return np.array(Image.open(io.BytesIO(locator.screenshot())).convert("L"))[14::28, 14::28]


@pytest.mark.slow
def test_the_peak_of_a_map_outshines_the_sky_beside_the_plain_picture(maps_page, open_page):
    page = open_page(maps_page)
    plain, heat_map = map(brightness, page.locator(".maps img").all())
    assert plain[0].min() > 245 > 10 > plain[3].max()
    assert np.unravel_index(heat_map.argmax(), (4, 4)) == (3, 0)
    assert heat_map[0, 3] > heat_map[3, 3] + 50  # the picture shows through
    assert page.inner_text(".failure") == "Left out: <b>cut.jpg</b> is damaged"


@pytest.mark.slow
def test_printed_maps_keep_their_picture(maps_page, open_page):
    page = open_page(maps_page)
    printed = page.pdf(print_background=False)
    page.add_style_tag(content=".maps img { background: none }")
    assert printed.count(b"/Subtype /Image") > page.pdf().count(b"/Subtype /Image")
