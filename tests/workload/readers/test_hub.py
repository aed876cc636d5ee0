import http.server
import json
import sys
import threading

import pytest

import placer
from placer.errors import InputError

CONFIG = json.dumps(
    {
        "model_type": "llama",
        "num_hidden_layers": 3,
        "hidden_size": 64,
        "num_attention_heads": 4,
        "intermediate_size": 128,
        "vocab_size": 100,
    }
).encode()
REFUSALS = {
    "gated": (403, "GatedRepo"),
    "gone": (404, "RepoNotFound"),
    "bare": (404, "EntryNotFound"),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code = REFUSALS.get(self.path.split("/")[2], (200, ""))
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"b"'}
        for name, value in (headers | {"Content-Length": len(CONFIG)}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the real library at a Hub on loopback, and at an empty cache."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    constants = pytest.importorskip("huggingface_hub.constants")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield constants
        server.shutdown()


def test_a_download_is_then_found_in_the_cache_without_the_library(hub, monkeypatch):
    model = placer.load_model("org/tiny")
    assert (model.name, model.layers) == ("tiny", 3)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert placer.load_model("org/tiny") == model
    with pytest.raises(InputError, match="pip install huggingface_hub"):
        placer.load_model("org/other")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gated", "is gated"), ("gone", "no such model"), ("bare", "no config.json")],
)
def test_the_hub_s_refusals_are_told_apart(hub, name, cause):
    with pytest.raises(InputError, match=cause):
        placer.load_model(f"org/{name}")


def test_offline_and_a_mistyped_file(hub, monkeypatch):
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        placer.load_model("org/tiny")
    with pytest.raises(InputError, match="nor in the catalogue"):
        placer.load_model("models/tiny.toml")
