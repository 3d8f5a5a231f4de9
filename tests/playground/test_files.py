"""The playground's files: how they are served, and that a wheel has them."""

import json
import re
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from lowerdeck import runtime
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


def test_the_apis_page_runs_only_our_own_scripts(site):
    page = site.client.get("/docs")
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    assert all(site.client.head(f"/{name}").is_success for name in re.findall('(?:src|href)="(.*?)"', page.text))


@pytest.mark.skipif(bool(runtime.sandbox_problem()), reason="no sandbox")
def test_every_sample_body_works(site):
    paths = site.client.get("/openapi.json").json()["paths"]
    contents = {path: each.get("post", {}).get("requestBody", {}).get("content", {}) for path, each in paths.items()}
    samples = {
        path: each["application/json"]["example"] for path, each in contents.items() if "application/json" in each
    }
    program = site.client.post("/v1/programs", json=samples["/v1/programs"]).json()["id"]
    for path, sample in samples.items():
        reply = site.client.post(path.format(id=program), json=sample)
        assert (reply.is_success, reply.json().get("status", "ok")) == (True, "ok"), path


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
        assert (static / "docs.html").exists()
        licences = (static / "assets/licenses.txt").read_text()
        assert all(package in licences for package in ("@codemirror/view", "swagger-ui-dist"))
        gallery = json.loads((static / "assets/examples.json").read_bytes())
    examples = ROOT / "examples"
    assert {examples / entry["caption"] for entry in gallery} == set(examples.rglob("*.mlir"))
    for entry in gallery:
        assert entry["draft"]["ir"].startswith(f"// {entry['title']}")
