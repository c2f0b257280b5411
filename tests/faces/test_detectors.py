import hashlib
import http.server
import os
import threading
import time

import pytest
from helpers import invoke_cli
from huggingface_hub import constants

from agecli.errors import AgecliError
from agecli.faces import detectors
from agecli.faces.detectors import FILE_NAME, REPOSITORY, REVISION, resolve_detector

WEIGHTS = b"mock weights"


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    """A model hub on loopback that serves `content`, or status 403 if that is empty."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            time.sleep(server.delay_seconds)
            self.send_response(200 if server.content else 403)
            self.send_header("ETag", '"1"')
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("Content-Length", len(server.content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content)

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.content, server.delay_seconds = [], WEIGHTS, 0
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.delenv("AGECLI_MODELS")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(detectors, "SHA256", hashlib.sha256(WEIGHTS).hexdigest())
    monkeypatch.setattr(detectors, "DEFAULT_TIMEOUT_SECONDS", 30)
    yield server
    server.shutdown()


def test_pinned_weights_are_downloaded_once(mock_hub):
    assert resolve_detector(None, pytest.fail).weights == WEIGHTS
    assert f"/{REPOSITORY}/resolve/{REVISION}/{FILE_NAME}" in mock_hub.requests
    mock_hub.requests.clear()
    assert resolve_detector(None, pytest.fail).weights == WEIGHTS and not mock_hub.requests


def test_download_succeeds_without_writable_cache(mock_hub, tmp_path):
    (tmp_path / "agecli").touch()  # a file blocks the directory, even for the superuser
    assert resolve_detector(None, pytest.fail).weights == WEIGHTS


@pytest.mark.parametrize(("content", "cause"), [(b"", "denied"), (b"other bytes", "SHA-256")])
def test_failed_download_is_retried_after_interval(mock_hub, tmp_path, content, cause):
    mock_hub.content, messages = content, []
    assert resolve_detector(None, messages.append).name == "cascade" and cause in messages[0]
    with pytest.raises(AgecliError, match=cause):
        resolve_detector("yunet", pytest.fail)

    mock_hub.content, mock_hub.requests = WEIGHTS, []
    assert resolve_detector(None, messages.append).name == "cascade" and not mock_hub.requests
    failure_time = time.time() - detectors.RETRY_INTERVAL_SECONDS - 1
    os.utime(tmp_path / "agecli/download-failed.txt", (failure_time, failure_time))
    assert resolve_detector(None, pytest.fail).weights == WEIGHTS


def test_offline_mode_uses_hub_cache(mock_hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(AgecliError, match="HF_HUB_OFFLINE"):
        resolve_detector("yunet", pytest.fail)
    assert not mock_hub.requests

    import huggingface_hub

    with monkeypatch.context() as patch:  # the hub's own client fills its cache
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 30)
        patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 30)
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        endpoint = os.environ["HF_ENDPOINT"]
        huggingface_hub.hf_hub_download(REPOSITORY, FILE_NAME, endpoint=endpoint, token=False)
    mock_hub.requests.clear()
    assert resolve_detector(None, pytest.fail).weights == WEIGHTS and not mock_hub.requests


def test_unresponsive_hub_times_out(mock_hub, monkeypatch):
    mock_hub.delay_seconds, messages = 20, []
    monkeypatch.setattr(detectors, "DEFAULT_TIMEOUT_SECONDS", 1)
    assert resolve_detector(None, messages.append).name == "cascade"
    assert "no response" in messages[0]


def test_work_directory_keeps_its_detector(pipeline_copy, yunet):
    assert invoke_cli("align --json").json["processed"] == 0
    assert invoke_cli("align --detector yunet --json").json["processed"] == 120
