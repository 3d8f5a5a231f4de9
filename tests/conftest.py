import pytest

pytest_plugins = ["server.fixtures"]
# They start many processes or run many random programs. CI runs them last.
SLOW = ("differential/", "fleet/", "cli/", "playground/", "workers/test_pool.py", "server/test_program")


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(SLOW):
        item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that skips for anything but a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_forbidden = report.skipped and item.config.getoption("--forbid-skips") and not hasattr(report, "wasxfail")
    if is_forbidden and "no GPU" not in (reason := str(report.longrepr[-1])):
        report.outcome, report.longrepr = "failed", f"this test may not skip here. {reason}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_data_directory(tmp_path_factory):
    """No server that a test starts sees the developer's own jobs and snippets."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LOWERDECK_DATA_DIR", raising=False)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield
