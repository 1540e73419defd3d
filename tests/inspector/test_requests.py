"""Bad requests, host names and headers."""

import re
from uuid import uuid4

import pytest

from sagafold import (
    InvalidArgument,
    Workflow,
)
from sagafold.inspector import create_app
from tests.support.browser import reader
from tests.support.showcase import (
    nothing,
    start,
)


def test_bad_requests_get_a_clear_page(local, client_of):
    run, client = start(local, Workflow("w").then(nothing)), client_of(local)
    for path, (code, message) in {
        f"/workflows/{uuid4()}": (404, "there is no workflow"),
        "/workflows/nonsense": (404, "no run has"),
        "/find?q=": (404, "no run has"),
        f"/workflows/{run}?at=0": (400, "events are 1 to 4"),
        f"/workflows/{run}?at=5": (400, "events are 1 to 4"),
        f"/workflows/{run}?ledger=-1": (400, "whole number"),
        f"/workflows/{run}/rewind?compensate=maybe": (200, "one of yes, no"),
        f"/workflows/{run}/rewind?patch=[": (200, "the patch is not valid JSON"),
        f"/workflows/{run}/rewind?position=x": (400, "whole number"),
        f"/workflows/{run}/explode": (404, ""),
        "/bulk/fork?name=w": (404, ""),
        "/bulk/cancel": (200, "no filter was given"),
        "/?since=0001-01-01T00:00%2B05:00": (400, "since takes a time"),
        "/?status=sleepy": (400, "status must be"),
        "/?cursor=x": (400, "cursor"),
        "/?since=yesterday": (400, "since takes a time"),
        "/?name=%00": (400, "name"),
    }.items():
        response = client.get(path)
        assert (response.status_code, message in response.text) == (code, True), path


def test_only_allowed_hosts_are_answered(local, client_of):
    def codes(client, *hosts):
        paths = ("/", "/static/1/page.css")
        return {client.get(p, headers={"host": h}).status_code for h in hosts for p in paths}

    default, named = client_of(local), client_of(local, allowed_hosts=["Ops.example"])
    assert codes(default, "localhost:8642", "127.0.0.1", "[::1]:80", "LOCALHOST") == {200}
    assert codes(default, "", "ops.example", "localhost.example", "localhost:1@a.example") == {400}
    assert (codes(named, "ops.example:443"), codes(named, "localhost")) == ({200}, {400})
    for host in ("*", "https://ops.example", "ops.example:443", None):
        with pytest.raises(InvalidArgument, match="exact host names"):
            create_app(local, authorize=reader, allowed_hosts=[host])


def test_every_response_forbids_foreign_and_inline_content(local, client_of):
    for path in ("/", "/static/1/inspector.js", "/workflows/x", "/nowhere"):
        headers = client_of(local).get(path).headers
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["cache-control"] == "no-store"


def test_a_browser_may_keep_the_files_that_a_page_names(local, client_of):
    client = client_of(local)
    paths = re.findall('"(/static/[^"]*)', client.get("/").text)
    answers = {(each.status_code, each.headers["cache-control"]) for each in map(client.get, paths)}
    assert answers == {(200, "private, max-age=31536000, immutable")}
    assert client.get("/static/1/missing.js").status_code == 404
