"""The hub's real client, against a stand-in for the hub that listens on loopback."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, hf_hub_download
from safetensors.numpy import save

from data_tools.errors import InputError
from data_tools.features.files import FeatureFile
from simnet.config.features import FeatureConfig
from simnet.encoders.catalog import ENCODERS
from simnet.encoders.features import load_features
from simnet.encoders.hub import download_model
from simnet.encoders.weights import read_checkpoint
from simnet.stages.extract import uncaptioned
from tests.simnet.encoders.tiny_encoder import save_tiny_vit, tiny_tensors

FIRST, SECOND = "1" * 40, "2" * 40
MODEL_FILES = "config.json", "model.safetensors"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = hub.refs.get(revision, None if hub.only_refs else revision)
        if hub.refusal and name.endswith(hub.refused_files):
            return self.answer(*hub.refusal)
        if commit not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if (content := hub.commits[commit].get(name)) is None:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        self.answer(200, headers, len(content))
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def do_CONNECT(self):
        """As a proxy, it refuses everything."""
        self.answer(403, {})

    def answer(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def point_at(endpoint, monkeypatch):
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    huggingface_hub.close_session()


@pytest.fixture
def hub(tiny_weights, tmp_path, monkeypatch):
    """Every id has two commits of a ViT, and its main branch is at the first."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits = {}
        for layers, commit in enumerate((FIRST, SECOND), 1):
            folder = save_tiny_vit(tmp_path / commit, layers)
            server.commits[commit] = {path.name: path.read_bytes() for path in folder.iterdir()}
        server.refs, server.only_refs = {"main": FIRST, "v2": SECOND}, False
        server.requests, server.refusal, server.refused_files = [], None, ""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
        point_at(f"http://127.0.0.1:{server.server_port}", monkeypatch)
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def test_a_recorded_encoder_is_found_after_another_program_moves_main(hub):
    trained = read_checkpoint("lab/vit")
    assert trained.spec.name == f"lab/vit@{FIRST}"
    hub.refs["main"] = SECOND
    for name in hub.commits[SECOND]:
        hf_hub_download("lab/vit", name)
    hub.requests.clear()
    assert read_checkpoint("lab/vit").fingerprint != trained.fingerprint
    assert read_checkpoint(trained.spec.name).fingerprint == trained.fingerprint
    as_first_recorded = read_checkpoint("lab/vit", recorded=trained.fingerprint)
    assert as_first_recorded.spec == trained.spec
    assert not hub.requests

    shutil.rmtree(constants.HF_HUB_CACHE)
    assert read_checkpoint(trained.spec.name).fingerprint == trained.fingerprint


def test_a_feature_file_records_the_commit_of_a_typed_revision(hub, photos, simnet, tmp_path):
    out = tmp_path / "features.npz"
    assert simnet("extract", "--images", photos, "--encoder", "lab/vit@v2", "--out", out)[0] == 0
    assert FeatureFile(out).encoder == f"lab/vit@{SECOND}"

    def supplied(name):
        config = FeatureConfig(name, features=out)
        return load_features(uncaptioned(photos), config, default_encoder="").encoder

    assert supplied("lab/vit") == supplied("lab/vit@v2") == f"lab/vit@{SECOND}"
    with pytest.raises(InputError, match="but --encoder is"):
        supplied(f"lab/vit@{FIRST}")


def test_an_earlier_download_serves_after_an_interrupted_update(hub, capsys):
    before = read_checkpoint("lab/vit").spec
    hub.refs["main"] = SECOND
    hub.refusal, hub.refused_files = (503, {}), ".safetensors"
    assert download_model(Path("lab/vit"), MODEL_FILES).name == FIRST
    hub.refused_files = ""
    assert download_model(Path("lab/vit"), MODEL_FILES).name == FIRST
    assert read_checkpoint("lab/vit").spec == before
    assert f"earlier download lab/vit@{FIRST}" in capsys.readouterr().err.replace("\n", "")
    hub.refusal = None
    assert download_model(Path("lab/vit"), MODEL_FILES).name == SECOND


def test_a_tag_never_stands_in_for_the_main_branch(hub):
    download_model(Path("lab/vit@v2"), MODEL_FILES)
    hf_hub_download("lab/vit", "config.json")
    hub.refusal = 503, {}
    with pytest.raises(InputError, match="status 503"):
        download_model(Path("lab/vit"), MODEL_FILES)


def test_an_earlier_download_serves_behind_a_refusing_proxy(hub, monkeypatch):
    before = download_model(Path("lab/vit"), MODEL_FILES)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{hub.server_port}")
    point_at(f"https://127.0.0.1:{hub.server_port}", monkeypatch)
    assert download_model(Path("lab/vit"), MODEL_FILES) == before
    with pytest.raises(InputError, match="proxy refused"):
        download_model(Path("lab/other"), MODEL_FILES)


@pytest.mark.parametrize(
    ("name", "answer", "cause"),
    [
        ("lab/vit", (401, {"X-Error-Code": "GatedRepo"}), "is gated. Accept its terms"),
        ("lab/vit", (403, {"X-Error-Code": "GatedRepo"}), "is gated. Accept its terms"),
        ("lab/vit", (429, {}), "too many requests"),
        ("lab/vit", (401, {"X-Error-Code": "RepoNotFound"}), "Check the id"),
        ("lab/vit.", None, "can't end in a full stop"),
        ("lab/vit@v3", None, "no revision v3"),
    ],
)
def test_a_refusal_gives_its_true_cause(hub, name, answer, cause):
    hub.refusal = answer
    with pytest.raises(InputError, match=cause):
        read_checkpoint(name)
    with pytest.raises(InputError, match=cause):
        download_model(Path(name), MODEL_FILES)


def test_a_damaged_download_is_fetched_again(hub):
    first = read_checkpoint("lab/vit")
    first.path.write_bytes(b"cut short")
    assert read_checkpoint("lab/vit").fingerprint == first.fingerprint


def test_a_mirror_of_main_alone_serves_only_the_tested_weights(hub, monkeypatch):
    monkeypatch.setitem(ENCODERS, "resnet50", replace(ENCODERS["resnet50"], revision=SECOND))
    hub.only_refs = True
    hub.commits[FIRST]["model.safetensors"] = save(tiny_tensors(seed=1))
    with pytest.raises(InputError, match=f"revision {SECOND}"):
        read_checkpoint("resnet50")
    hub.commits[FIRST]["model.safetensors"] = save(tiny_tensors())
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert read_checkpoint("resnet50").fingerprint == ENCODERS["resnet50"].fingerprint
