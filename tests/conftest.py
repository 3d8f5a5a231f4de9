import pytest


@pytest.fixture(scope="session", autouse=True)
def private_data_directory(tmp_path_factory):
    """No server that a test starts sees the developer's own jobs and snippets."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LOWERDECK_DATA_DIR", raising=False)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield
