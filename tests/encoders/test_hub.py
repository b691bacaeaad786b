"""Downloads that fail, against a mock of the hub on loopback."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from histograde import HistogradeError
from histograde.encoders.resolve import resolve_encoder

GATED = {"X-Error-Code": "GatedRepo"}


class MockHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name, hub = self.path.rpartition("/")[2], self.server
        status, headers = hub.refusal or ((200, {}) if name in hub.files else (404, {"X-Error-Code": "EntryNotFound"}))
        content = hub.files[name] if status == 200 else b""
        self.send_response(status)
        for key, value in {"X-Repo-Commit": "1" * 40, "ETag": f'"{len(content):040x}"', **headers}.items():
            self.send_header(key, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET" and not (hub.cuts_off and name == "model.safetensors"):
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(hub_cache, tiny_encoder, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.refusal, server.cuts_off = None, False
        server.files = {name: (tiny_encoder / name).read_bytes() for name in ("config.json", "model.safetensors")}
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "token", "refusal", "advice"),
    [
        ("uni", None, (401, GATED), "is gated. Accept its terms"),
        ("h-optimus-0", None, (401, {}), "is gated. Accept its terms"),
        ("conch", "expired", (401, GATED), "refused your token"),
        (
            "a/b",
            "expired",
            (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
            "refused your token",
        ),
        ("a/b", None, (401, {"X-Error-Code": "RepoNotFound"}), "Check its name"),
        ("uni", "good", (403, GATED), "no access yet"),
        ("uni", "narrow", (403, {}), "Allow your token to read gated"),
        ("resnet18", None, (429, {}), "Wait a few minutes"),
        ("resnet18", None, (503, {}), "answered 503"),
    ],
)
def test_each_refusal_gets_its_own_advice(hub, monkeypatch, name, token, refusal, advice):
    hub.refusal = refusal
    monkeypatch.setattr(huggingface_hub, "get_token", lambda: token)
    with pytest.raises(HistogradeError, match=advice):
        resolve_encoder(name)


def test_a_download_that_is_cut_off_says_so_and_can_be_run_again(hub):
    hub.cuts_off = True
    with pytest.raises(HistogradeError, match="was cut off"):
        resolve_encoder("a/b")
    hub.cuts_off = False
    assert (resolve_encoder("a/b").folder / "model.safetensors").read_bytes() == hub.files["model.safetensors"]
    hub.refusal = 503, {}
    assert resolve_encoder("a/b").pin.hub_id == "a/b"


def test_offline_mode_points_to_a_copy(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(HistogradeError, match="copy its folder"):
        resolve_encoder("uni")
