"""The servers that batchloom starts answer their own pages and programs, and no other page."""

import functools
import http.client
import http.server
import json
import threading
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from batchloom.flows.server import PrefectServer
from tests.support.services import with_prefect_server

pytestmark = [with_prefect_server, pytest.mark.system]

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Protocol": "prefect",
}


@pytest.fixture(scope="module", params=["ui", "temporary"])
def port(request):
    if request.param == "ui":
        yield urlsplit(request.getfixturevalue("prefect_server").ui).port
        return
    server = PrefectServer(temporary=True)
    try:
        server.wait_until_ready()
        yield server.port
    finally:
        server.stop()


def statuses(port, **headers):
    """Of a read, a write and a websocket."""
    found = []
    for method, path, body, more in (
        ("GET", "/api/health", None, {}),
        ("POST", "/api/flows/", json.dumps({"name": uuid.uuid4().hex}), {"Content-Type": "application/json"}),
        ("GET", "/api/events/out", None, WEBSOCKET),
    ):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(method, path, body, headers | more)
            found.append(connection.getresponse().status)
    return found


def test_programs_and_its_own_pages_are_answered_also_through_a_tunnel(port):
    for headers in (
        {},
        {"Origin": f"http://127.0.0.1:{port}"},
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
    ):
        assert statuses(port, **headers) == [200, 201, 101]


def test_another_origin_and_another_host_are_refused(port):
    for headers in (
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Host": f"page.example:{port}"},
        {"Host": f"localhost.page.example:{port}", "Origin": f"http://localhost.page.example:{port}"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ):
        assert statuses(port, **headers) == [403] * 3, headers


def test_another_page_in_a_browser_can_link_to_the_ui_and_change_nothing(page, prefect_server, tmp_path):
    (tmp_path / "index.html").write_text(f'<a href="{prefect_server.ui}">the UI</a>')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
    post = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob([body])})"
    with page.expect_response(f"{prefect_server.url}/flows/") as answer:
        page.evaluate(post, [f"{prefect_server.url}/flows/", '{"name": "from a page"}'])
    assert answer.value.status == 403
    assert prefect_server.call("/flows/filter", {"flows": {"name": {"any_": ["from a page"]}}}) == []
    page.get_by_role("link").click()
    page.get_by_role("link", name="Runs", exact=True).first.wait_for()
