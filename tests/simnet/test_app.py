"""`simnet app` in a real browser."""

import csv
import http.client
import shutil
import signal
import socket
from pathlib import Path

import pytest
from PIL import Image

from simnet.__main__ import dispatch
from simnet.reports.html import thumbnail
from tests.simnet.encoders.tiny_encoder import save_tiny_vit
from tests.toy import COLOURS, TINY, finish, free_port, start_process

pytestmark = pytest.mark.slow
HOSTILE = "a {} <script> window.ran = 1 </script> picture"
PATIENCE = 90_000


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Images of one colour share their caption."""
    folder, rows = tmp_path_factory.mktemp("app"), ["image,caption"]
    for number in range(48):
        picture = Image.new("RGB", (40, 30), COLOURS[number % 3])
        picture.paste("white", (0, 0, 1 + number // 3, 8))
        picture.save(folder / f"{number:03}.png")
        rows.append(f"{number:03}.png,{HOSTILE.format(COLOURS[number % 3])}")
    (folder / "captions.csv").write_text("\n".join(rows))
    shape = "--encoder", save_tiny_vit(folder / "vit"), "--layers", "ST+AT", "--grid", 2
    recipe = *TINY, "--index", "cos", "--guidance", 0, "--consensus", 0, "--batch-size", 6
    recipe += "--min-count", 1, "--epochs", 12, "--out", folder / "run"
    dispatch(list(map(str, ("finetune", "--from-scratch", "--data", folder, *shape, *recipe))))
    return folder


@pytest.fixture(scope="module")
def port(data):
    port, dead_proxy = free_port(), f"http://127.0.0.1:{free_port()}"
    (data / "temporary").mkdir()
    own = {"HF_HUB_OFFLINE": 1, "http_proxy": dead_proxy, "TMPDIR": data / "temporary"}
    app = start_process("app", "--model", data / "run", "--port", port, **own)
    try:
        assert f"http://127.0.0.1:{port}" in app.stdout.readline()
        yield port
        app.send_signal(signal.SIGINT)
        finish(app)
    finally:
        app.kill()


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


class Page:
    def __init__(self, browser, port):
        self.tab, self.requests, self.errors = browser.new_page(), [], []
        self.address = address = f"http://127.0.0.1:{port}"
        self.tab.on("request", lambda request: self.requests.append(request.url))
        self.tab.on("pageerror", lambda error: self.errors.append(error))
        self.tab.route(lambda url: not url.startswith(address), lambda route: route.abort())
        self.tab.goto(address)

    def drop(self, *paths):
        """As the system does it, so that folders are folders."""
        session = self.tab.context.new_cdp_session(self.tab)
        files = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 9, "y": 9, "data": files})

    def wait_for(self, status):
        from playwright.sync_api import expect

        expect(self.tab.get_by_role("status")).to_have_text(status, timeout=PATIENCE)

    def press(self, name):
        self.tab.get_by_role("button", name=name).first.click()

    def download(self):
        with self.tab.expect_download() as download:
            self.press("Download")
        with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def uploads(self):
        return sum("/caption?" in url for url in self.requests)


@pytest.fixture
def page(browser, port):
    yield (page := Page(browser, port))
    assert page.errors == []
    assert all(url.startswith((page.address, "data:", "blob:")) for url in page.requests)
    page.tab.close()


def test_the_page_says_what_it_does(page, data):
    assert "photographs" in page.tab.inner_text("h1")
    assert f"with the model {data / 'run'}" in (text := page.tab.inner_text("body"))
    assert "The confidence is" in text


def test_files_get_captions_or_errors_and_no_text_runs(page, data, tmp_path):
    name = "=<img src=x onerror='window.ran=1'> é.png"
    shutil.copy(data / "047.png", tmp_path / name)
    (tmp_path / "<cut>.png").write_bytes((data / "000.png").read_bytes()[:60])
    with (tmp_path / "large.jpg").open("wb") as file:
        file.truncate(100_000_001)
    page.tab.set_input_files("#files", [tmp_path / n for n in ("<cut>.png", "large.jpg", name)])
    page.wait_for("Captioned 1 of 3. Failed: 2.")
    assert (caption := page.tab.inner_text(".photo h2")).startswith("A blue <script>")
    assert f"{name}, with a confidence of" in page.tab.inner_text(".photo")
    cut, large = page.tab.locator(".failure").all_inner_texts()
    assert cut.startswith("<cut>.png")
    assert "large.jpg is larger than 100 MB" in large
    assert page.tab.evaluate("window.ran") is None
    assert [(row["image"], row["caption"]) for row in page.download()] == [(f"'{name}", caption)]
    assert not any((data / "temporary").iterdir())


def test_similar_images_are_found_though_they_share_captions(page, data):
    page.drop(data / "047.png")
    page.wait_for("Captioned 1 of 1.")
    shown = page.tab.eval_on_selector_all(".similar img", "all => all.map(each => each.src)")
    blue = [thumbnail(data / f"{number:03}.png") for number in range(2, 48, 3)]
    assert len(set(shown)) == 4
    assert set(shown) <= set(blue[-8:])
    assert HOSTILE.format("blue") in page.tab.inner_text(".similar")


def test_each_drop_adds_to_the_list_and_nothing_is_captioned_twice(page, data, tmp_path):
    (inner := tmp_path / "holiday/day 1").mkdir(parents=True)
    for number in range(101):  # a browser lists a folder by the hundred
        (inner / f"{number}.txt").touch()
    for name in ("z.PNG", "._z.png"):
        shutil.copy(data / "001.png", inner / name)
    page.drop(data / "000.png", data / "002.png")
    page.wait_for("Captioned 2 of 2.")
    page.drop(inner.parent)
    page.wait_for("Captioned 3 of 3. Other files, which are left out: 101.")
    page.press("Remove")
    assert [row["image"] for row in page.download()] == ["002.png", "holiday/day 1/z.PNG"]
    assert page.uploads == 3


def test_it_counts_while_it_works_and_clear_cancels(page, data):
    page.tab.route("**/caption?name=001.png", lambda route: None)  # it is never answered
    page.drop(*[data / "000.png", data / "001.png", data / "002.png"] * 40)
    page.wait_for("Captioned 1 of 120…")
    page.press("Clear")
    page.drop(data / "005.png")
    page.wait_for("Captioned 1 of 1.")
    assert [row["image"] for row in page.download()] == ["005.png"]
    assert page.uploads == 3


def test_only_this_computers_own_page_is_served(port, data, refusal):
    def status(method, path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request(method, path, headers=headers)
        return connection.getresponse().status

    assert (status("GET", "/"), status("GET", "/", Host="other.test")) == (200, 400)
    assert status("POST", "/caption?name=a", **{"Content-Type": "text/plain"}) == 415
    with socket.socket() as other:  # it would be taken if the app listened on every address
        other.bind(("127.0.0.2", port))
    assert "another --port" in refusal("app", "--model", data / "run", "--port", port)
