"""The programs that benchmarks/offload.py races."""

import pytest
from benchmarks.offload import TABLE, exported, resources

from passes.offload.offloading import said
from support import lower, needs


@needs("ptxas")
@pytest.mark.parametrize("name", TABLE)
def test_no_op_stays_on_the_host_and_no_kernel_spills(name):
    fields = {"emit": ["device_code", "remarks"], "target": {"offload": "gpu"}, "verify_each": False}
    response = lower(exported(*TABLE[name]), **fields)
    assert not said(response, "not_offloaded")
    (module,) = response.device_code
    assert [each.spilled_bytes for each in resources(module.text)] == [0] * module.text.count(".entry")
