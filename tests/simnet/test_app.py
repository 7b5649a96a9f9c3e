"""`simnet app` in a real browser."""

import signal
import socket

import pytest
from PIL import Image

from tests.simnet.encoders.tiny_encoder import save_tiny_vit
from tests.toy import COLOURS, TINY, finish, free_port, start_process

HOSTILE = "a {} <script> window.ran = 1 </script> picture {}"


@pytest.mark.slow
def test_dropped_files_get_captions_or_errors_and_no_text_runs(simnet_json, program, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    browser_path, data, rows = program("chromium"), ("--data", tmp_path), ["image,caption"]
    for number in range(48):
        Image.new("RGB", (40, 30), COLOURS[number % 3]).save(tmp_path / f"{number:03}.jpg")
        rows.append(f"{number:03}.jpg,{HOSTILE.format(COLOURS[number % 3], number)}")
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    shape = "--encoder", save_tiny_vit(tmp_path / "vit"), "--layers", "ST+AT", "--grid", 2
    recipe = *TINY, "--index", "cos", "--guidance", 0, "--consensus", 0, "--batch-size", 6
    recipe += "--min-count", 1, "--epochs", 12, "--out", tmp_path / "run"
    simnet_json("finetune", "--from-scratch", *data, *shape, *recipe)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "000.jpg").read_bytes()[:200])

    port, requests = free_port(), []
    own = {
        "HF_HUB_OFFLINE": 1,
        "GRADIO_TEMP_DIR": tmp_path / "uploads",
        "GRADIO_SERVER_NAME": "127.0.0.2",
    }
    app = start_process("app", "--model", tmp_path / "run", "--port", port, **own)
    try:
        address = f"http://127.0.0.1:{port}"
        assert address in app.stdout.readline()
        with socket.socket() as other:  # it would be taken if the app listened on every address
            other.bind(("127.0.0.2", port))
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=browser_path).new_page()
            page.on("request", lambda request: requests.append(request.url))
            page.route(lambda url: not url.startswith(address), lambda route: route.abort())
            page.goto(address)
            files = [tmp_path / name for name in ("cut.jpg", "047.jpg")]
            page.locator("input[type=file]").set_input_files(files)
            expect(page.locator(".photo h2")).to_contain_text("<script>", timeout=90_000)
            assert "blue" in page.inner_text(".photo h2")
            assert "with a confidence of" in page.inner_text(".photo")
            assert "cut.jpg" in (failure := page.inner_text(".failure"))
            assert str(tmp_path) not in failure
            assert "<script> window.ran = 1 </script>" in page.inner_text(".similar")
            assert page.locator(".similar img").count() == 4
            assert page.evaluate("window.ran") is None
        assert [url for url in requests if not url.startswith((address, "data:", "blob:"))] == []
        app.send_signal(signal.SIGINT)
        finish(app)
    finally:
        app.kill()
