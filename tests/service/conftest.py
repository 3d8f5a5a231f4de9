import pytest

from lowerdeck import runtime
from service.harness import LOWERDECK, serving


@pytest.fixture(scope="session")
def server():
    """`lowerdeck serve` with the real engine and the default limits."""
    with serving([*LOWERDECK, "serve"]) as server:
        yield server


@pytest.fixture(scope="session")
def sandbox_available():
    if problem := runtime.sandbox_problem():
        pytest.skip(f"no sandbox: {problem}")
