"""Model cards, and models from a stand-in for the hub that listens on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from simnet.config.files import is_hub_id
from tests.toy import TINY, run_process

OLDER = Path(__file__).parents[1] / "formats/captioner-2"


def test_the_hubs_own_reader_takes_the_card_and_it_has_no_path(finetuned, pretrained, toy):
    result = json.loads((finetuned / "run.json").read_text())["result"]
    card = ModelCard.load(finetuned / "README.md")
    scores = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert card.data.pipeline_tag == "image-to-text"
    assert scores["CIDEr"] == pytest.approx(100 * result["CIDEr"], abs=0.05)
    assert "hidden_size = 32" in card.text
    assert "weight_decay = 0.0" in card.text  # the preset has another
    assert "epochs = 12" in card.text
    assert "clip_norm" not in card.text
    assert card.data.eval_results[0].dataset_type == "captions-csv"
    for folder in (finetuned, pretrained):
        for name in ("README.md", "model.json", "model.safetensors"):
            assert str(toy[1].parents[1]).encode() not in (folder / name).read_bytes()


def test_a_users_own_readme_is_spared(toy, simnet, tmp_path):
    (tmp_path / "README.md").write_text("My notes")
    assert (
        "has no card" in simnet("pretrain", *toy, "--objective", "embedding", "--out", tmp_path)[2]
    )
    assert (tmp_path / "README.md").read_text() == "My notes"


def test_a_path_is_never_taken_for_a_hub_id(tmp_path):
    (tmp_path / "mine").mkdir()
    paths = "mine/typo", "runs/typo", "checkpoints/finetune", "a/b/c", "/a/b", "../a", "~/a", "a"
    assert not any(is_hub_id(Path(path), tmp_path) for path in paths)
    assert all(is_hub_id(Path(name), tmp_path) for name in ("lab/model", "lab/model@refs/pr/1"))


@pytest.fixture
def hub(finetuned, tmp_path):
    """It has lab/toy, with another model at the tag v1. Yields the server and its environment."""
    folders = {"main": finetuned, "v1": OLDER}
    commits = {name: hashlib.sha1(name.encode()).hexdigest() for name in folders}
    revisions = {name: name for name in folders} | {v: k for k, v in commits.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repo, _, rest = self.path.partition("/resolve/")
            revision, _, name = rest.partition("/")
            if repo != "/lab/toy" or revision not in revisions:
                return self.send_error(404)
            content = (folders[revisions[revision]] / name).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", commits[revisions[revision]])
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, home = f"http://127.0.0.1:{server.server_port}", tmp_path / "home"
        places = {"HF_ENDPOINT": address, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}
        yield server, places | {"HF_HUB_OFFLINE": 0, "HF_TOKEN": "", "cwd": tmp_path}
        server.shutdown()


@pytest.mark.slow
def test_a_hub_id_serves_as_a_model_and_as_a_start(hub, finetuned, toy, simnet_json, tmp_path):
    server, environment = hub

    def perplexity(model):
        output, _ = run_process("evaluate", "--model", model, *toy, "--json", **environment)
        return json.loads(output)["perplexity"]

    def of_a_copy(folder):
        copy = shutil.copytree(folder, tmp_path / "copies" / folder.name)
        return pytest.approx(simnet_json("evaluate", "--model", copy, *toy)["perplexity"])

    assert perplexity("lab/toy@v1") == of_a_copy(OLDER)
    more = "finetune", "--init", "lab/toy", *toy, *TINY, "--epochs", 1, "--out", "mine"
    assert "Before adapting" in run_process(*more, **environment)[1]
    _, message = run_process("evaluate", "--model", "lab/typo", *toy, status=2, **environment)
    assert "lab/typo holds no model" in message
    server.shutdown()
    server.server_close()
    assert perplexity("lab/toy") == of_a_copy(finetuned)
