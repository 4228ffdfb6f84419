import http.client
import json
import re
import socket
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from monai_ext.cli import main
from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.provenance import Provenance
from monai_ext.cohort.result import read_result


@pytest.fixture
def ask(address):
    def send(path, content=None, **headers):
        connection = http.client.HTTPConnection(address.removeprefix("http://"))
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        method, body = ("GET", None) if content is None else ("POST", json.dumps(content))
        connection.request(method, path, body, {"content-type": "application/json", **headers})
        with connection.getresponse() as response:
            return response.status, response.read()

    return send


def revision_of(ask, name):
    return re.search(rb'data-revision="(\w+)"', ask(f"/scan?scan={name}")[1])[1].decode()


def test_only_its_own_page_and_its_own_scans_are_served(ask, address, out):
    accept = {"revision": revision_of(ask, "a"), "verdict": "accept"}
    for headers, status in (
        ({"host": "example.org"}, 400),
        ({"origin": "http://example.org"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}, 403),
    ):
        assert ask("/save?scan=a", accept, **headers)[0] == status
        assert ask("/picture?scan=a&bscan=0", **headers)[0] == status
    assert ask("/", sec_fetch_site="cross-site", sec_fetch_dest="document")[0] == 200
    assert ask("/", sec_fetch_site="cross-site", sec_fetch_dest="iframe")[0] == 403
    for name in ("../out/a", out / "a", "a/.", ""):
        assert ask(f"/scan?scan={name}")[0] == 404
    for faulty in (
        {"edits": [{"kind": "fovea", "bscan": -1, "ascan": 0}]},
        {"edits": [{"kind": "line", "bscan": 0, "boundary": 0, "points": [[0, float("nan")]]}]},
        {"seen_bscans": [15]},
    ):
        assert ask("/save?scan=a", accept | faulty)[0] == 400
    assert len(Provenance.read(out / "a").history) == 1

    in_vitreous = {"kind": "paint", "bscan": 0, "label": 1, "radius": [1, 1], "points": [[60, 0]]}
    answer = ask("/save?scan=a", accept | {"edits": [in_vitreous]}, origin=address)
    assert answer == (200, b'{"review":"accepted"}')
    assert not Provenance.read(out / "a").latest.checked_bscans
    picture = Image.open(BytesIO(ask("/picture?scan=a&bscan=3")[1]))
    assert np.array_equal(picture, read_result(out / "a").scan.image[..., 3])
    assert b"week 4" in ask("/comparison?scan=a")[1]
    assert b"Central subfield thickness" in ask("/report?scan=c")[1]


def test_a_save_by_another_program_is_noticed(ask, out):
    accept = {"revision": revision_of(ask, "a"), "verdict": "accept"}
    save_correction(read_result(out / "a"), review="rejected", author="Another")
    status, answer = ask("/save?scan=a", accept)
    assert (status, b"last by Another" in answer) == (409, True)
    assert Provenance.read(out / "a").latest.review == "rejected"
    assert revision_of(ask, "a") != accept["revision"]


def test_the_command_says_why_it_cannot_start(out, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in (
            ([out.parent], "holds no results"),
            ([out / "a"], "one scan's result"),
            ([out, "--port", taken.getsockname()[1]], "is taken"),
        ):
            assert main(["review", *map(str, arguments)]) == 1
            assert cause in capsys.readouterr().err
