"""The playground's files: how they are served, and that a wheel has them."""

import json
import re
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from playground.driver import ROOT

pytestmark = pytest.mark.xdist_group("playground")


def test_the_policy_allows_only_our_own_files_and_a_fresh_nonce(site):
    first, second = site.client.get("/"), site.client.get("/")
    policy = first.headers["content-security-policy"]
    nonce = re.search("'nonce-([^']+)'", policy)[1]
    assert f'nonce="{nonce}"' in first.text
    assert nonce not in second.text
    sources = {source for directive in policy.split("; ") for source in directive.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'", f"'nonce-{nonce}'"}


def test_assets_are_revalidated_and_not_sent_twice(site):
    script = site.client.get("/assets/playground.js")
    assert "javascript" in script.headers["content-type"]
    assert script.headers["cache-control"] == "no-cache"
    again = site.client.get("/assets/playground.js", headers={"If-None-Match": script.headers["etag"]})
    assert again.status_code == 304


@pytest.mark.parametrize("name", ["missing.js", "%2E%2E", "..%2Findex.html", "%00", "x" * 5000], ids=lambda n: n[:16])
def test_nothing_else_is_an_asset(site, name):
    reply = site.client.get(f"/assets/{name}")
    assert (reply.status_code, reply.headers["content-type"]) == (404, "application/problem+json")


def test_a_wheel_has_the_page_every_example_and_the_licences(tmp_path):
    [path] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        static = zipfile.Path(wheel, "lowerdeck/server/static/")
        linked = re.findall('"(assets/[^"]+)"', (static / "index.html").read_text())
        assert "assets/playground.js" in linked
        assert all((static / name).exists() for name in linked)
        assert "@codemirror/view" in (static / "assets/licenses.txt").read_text()
        gallery = json.loads((static / "assets/examples.json").read_bytes())
    examples = ROOT / "examples"
    assert {examples / entry["path"] for entry in gallery} == set(examples.rglob("*.mlir"))
    for entry in gallery:
        assert entry["ir"].startswith(f"// {entry['title']}")
