import json
import re
import socket
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

import psutil
import pytest

import histograde
from histograde import HistogradeError
from histograde.reviewing import server as server_module

fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def test_the_command_listens_on_loopback_and_a_saved_reading_survives_a_kill(run):
    command = [
        sys.executable,
        "-m",
        "histograde",
        "review",
        run,
        "--name",
        "Lee",
        "--readers",
        "Ana, Ben",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, ana, ben = (process.stdout.readline().strip() for _ in range(3))
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=\w{40}", address)
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            assert ben.startswith("Ben: http")
            with fetch(ana.removeprefix("Ana: ").replace("/?", "/blind/1?"), b"choice=none&note=kept") as answer:
                assert "next" in json.load(answer)
        finally:
            process.kill()
    with histograde.review(run, name="Lee", port=urlsplit(address).port) as server:
        assert (server.url, f"Ana: {server.links['Ana']}") == (address, ana)
        with fetch(address.replace("/?", "/export/readings.csv?")) as answer:
            assert ",blind,Ana,cannot grade,,kept," in answer.read().decode()


def test_a_port_in_use_is_refused_if_it_was_named_and_else_passed_over(run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        with pytest.raises(HistogradeError, match=f"Port {taken} is in use"):
            histograde.review(run, port=taken)
        monkeypatch.setattr(server_module, "USUAL_PORT", taken)
        with histograde.review(run) as server:
            assert urlsplit(server.url).port != taken


def test_a_folder_that_is_not_a_run_is_refused_and_left_alone(tmp_path):
    with pytest.raises(HistogradeError, match="holds no finished run"):
        histograde.review(tmp_path, port=0)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["http://lab/review", "lab/review", "https://lab/a?b=1", "https://lab/a b", ""])
def test_a_public_address_must_be_plain_https(run, url):
    with pytest.raises(HistogradeError, match="--public-url"):
        histograde.review(run, port=0, public_url=url)


def test_the_last_coordinator_is_remembered_and_a_new_name_is_warned_of(run, caplog):
    urls = []
    for name in ("Lee", "Kim", None, "lee", None):
        with histograde.review(run, name=name, port=0) as server:
            urls.append(urlsplit(server.url).query)
    lee, kim = urls[:2]
    assert (urls[2:], lee != kim) == ([kim, lee, lee], True)
    assert caplog.text.count("counts as another person") == 1
