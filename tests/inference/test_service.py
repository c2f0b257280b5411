"""The documentation of prediction: its web service, on a loopback port, and its names."""

import http.client
import json
import re
import threading
from pathlib import Path
from wsgiref.simple_server import make_server

from agecli.inference.quality import QUALITY_FLAGS, REASONS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "service.md"


def post_upload(port, content):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST", "/", content)
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def test_the_documented_service_answers_good_and_bad_uploads(portrait_png):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (source,) = (block for block in blocks if "def app" in block)
    exec(source, namespace := {})
    with make_server("127.0.0.1", 0, namespace["app"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uploads = portrait_png, b"", b"photo.jpg", portrait_png[:500]
        (status, (row,)), *failures = [post_upload(server.server_port, u) for u in uploads]
        server.shutdown()
    assert status == 200 and 20 < row["age"] < 50 and row["p_over"] > 0.5
    assert [(status, rows[0]["reason_code"]) for status, rows in failures] == [
        (422, "not_an_image"),
        (422, "not_an_image"),
        (422, "damaged"),
    ]


def test_every_row_key_flag_and_quality_reason_is_documented(predictor, portrait):
    page = PAGE.with_name("predict.md").read_text()
    names = [*predictor.predict(portrait)[0].to_dict(), *QUALITY_FLAGS, *REASONS]
    assert [name for name in names if f"`{name}`" not in page] == []
