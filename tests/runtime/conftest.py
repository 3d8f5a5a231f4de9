import pytest

from lowerdeck.runtime import Entry, Program, Sandbox
from lowerdeck_api.models import ExecuteOptions, Limits, Target


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(Limits(output_bytes=2**16)) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def run(sandbox):
    """Execute LLVM IR. Keywords go to whichever of Entry, Target and ExecuteOptions has them."""

    def run(llvm_ir, inputs=(), outputs=(), args=(), *, name="main", on=sandbox, externals=None, **settings):
        def take(*keys):
            return {key: settings.pop(key) for key in keys if key in settings}

        entry = Entry(name, None, inputs, outputs, **take("index_width", "bare_pointers"))
        target = Target(**take("opt_level", "cpu", "triple"))
        options = ExecuteOptions(args=list(args), **settings)
        return on.execute(Program(llvm_ir, entry, externals or {}), options, target, 30)

    return run
