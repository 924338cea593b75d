import os

import pytest

import batchloom.flows
from batchloom.flows.server.discovery import keep_on_this_machine


@pytest.mark.parametrize(
    ("before", "added"),
    [
        ({}, {"DO_NOT_TRACK": "1"}),
        ({"DO_NOT_TRACK": "0", "HTTP_PROXY": "proxy"}, {"no_proxy": "127.0.0.1"}),
        ({"DO_NOT_TRACK": "1", "https_proxy": "proxy", "NO_PROXY": "a,b"}, {"no_proxy": "a,b,127.0.0.1"}),
        ({"DO_NOT_TRACK": "1", "http_proxy": "proxy", "no_proxy": "*"}, {}),
    ],
)
def test_our_own_server_means_no_proxy_and_no_usage_data_unless_asked_for(monkeypatch, before, added):
    monkeypatch.setattr(os, "environ", dict(before))
    keep_on_this_machine()
    keep_on_this_machine()
    assert os.environ == before | added


def test_the_package_offers_prepare_alone():
    assert dir(batchloom.flows) == ["prepare"]
