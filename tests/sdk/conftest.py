import pytest

from lowerdeck_api import Client
from server.harness import LOWERDECK, serving

KEY = "0123456789abcdef"


@pytest.fixture(scope="session")
def keyed_server():
    with serving([*LOWERDECK, "serve"], api_keys=f"tests:{KEY}", body_bytes=2**22) as server:
        yield server


@pytest.fixture
def configured(keyed_server, monkeypatch):
    """The environment names a real server and its key."""
    monkeypatch.setenv("LOWERDECK_URL", keyed_server.url)
    monkeypatch.setenv("LOWERDECK_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def deck(configured):
    with Client() as client:
        if "cpu" not in client.info().devices:
            pytest.skip("no sandbox")
        yield client
