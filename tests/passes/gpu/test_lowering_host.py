"""The host's side: memory, streams, launches, and the passes that make launches."""

import re

import numpy as np
import pytest

from passes.gpu.lowering import NVVM, kernel
from support import fails, lower, respond, run, transform

_ONE = "blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)"
_ONE += " threads(%tx, %ty, %tz) in (%x = %c1, %y = %c1, %z = %c1)"


def calls(ir, pipeline="auto"):
    """The runtime's functions, in the order in which @main calls them."""
    main = lower(ir, pipeline).llvm_ir.partition("@main(")[2].partition("\n}")[0]
    return re.findall(r"call \w+ @mgpu(\w+)", main)


@pytest.mark.parametrize(("type", "value"), [("i8", -3), ("i16", 300), ("f32", 1.5), ("i64", 2**40), ("f64", 0.1)])
def test_memset_and_memcpy_follow_any_layout(type, value):
    view = f"memref<2x?x{type}, strided<[18, 1], offset: 10>>"
    column = f"memref<4x{type}, strided<[9]>>"
    ir = f"""func.func @main(%host: memref<4x9x{type}>, %n: index, %value: {type}) {{
      %device = gpu.alloc () : memref<4x9x{type}>
      gpu.memcpy %device, %host : memref<4x9x{type}>, memref<4x9x{type}>
      %part = memref.subview %device[1, 1] [2, %n] [2, 1] : memref<4x9x{type}> to {view}
      gpu.memset %part, %value : {view}, {type}
      %back = memref.subview %host[1, 1] [2, %n] [2, 1] : memref<4x9x{type}> to {view}
      gpu.memcpy %back, %part : {view}, {view}
      %first = memref.subview %host[0, 0] [4, 1] [1, 1] : memref<4x9x{type}> to {column}
      %run = memref.reinterpret_cast %device to offset: [0], sizes: [4], strides: [1]
        : memref<4x9x{type}> to memref<4x{type}>
      gpu.memcpy %first, %run : {column}, memref<4x{type}>
      gpu.dealloc %device : memref<4x9x{type}>
      return
    }}"""
    for length in (0, 7):
        expected = np.arange(36).reshape(4, 9).astype(object)
        start = expected.tolist()
        expected[1::2, 1 : 1 + length], expected[:, 0] = value, range(4)
        assert run(ir, start, length, value).args[0] == expected.tolist()


def test_a_size_that_overflows_allocates_nothing():
    ir = "func.func @main(%n: index) {\n %m = gpu.alloc (%n) : memref<?xf64>\n return }"
    error = respond(ir, execute={"args": [2**61 + 1]}).diagnostics[0]
    assert (error.code, error.line) == ("assertion_failed", 2)


def test_streams_are_joined_by_events_and_destroyed_once_after_their_last_use():
    ir = """func.func @main(%i: i32) {
      gpu.set_default_device %i
      %a, %t0 = gpu.alloc async () : memref<4xi32>
      %b, %t1 = gpu.alloc async () : memref<4xi32>
      %t2 = gpu.memcpy async [%t0, %t1] %a, %b : memref<4xi32>, memref<4xi32>
      gpu.wait [%t2]
      %t3 = gpu.memset async [%t2] %a, %i : memref<4xi32>, i32
      gpu.wait [%t3, %t2]
      return
    }"""
    expected = """SetDefaultDevice StreamCreate MemAlloc StreamCreate MemAlloc
        EventCreate EventRecord StreamWaitEvent EventDestroy Memcpy StreamDestroy
        StreamSynchronize Memset32 StreamSynchronize StreamDestroy"""
    assert calls(ir) == expected.split()
    run(ir, 0)


_INCREMENT = f"""{_ONE} {{
  %old = memref.load %m[] : memref<index>
  %new = arith.addi %old, %c1 : index
  memref.store %new, %m[] : memref<index>
  gpu.terminator
}}"""


def test_tokens_go_through_loops_and_calls():
    ir = f"""func.func @finish(%token: !gpu.async.token) {{
      gpu.wait [%token]
      return
    }}
    func.func @main(%m: memref<index>, %n: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %any = memref.cast %m : memref<index> to memref<*xindex>
      gpu.host_register %any : memref<*xindex>
      %start = gpu.wait async
      %end = scf.for %i = %c0 to %n step %c1 iter_args(%token = %start) -> !gpu.async.token {{
        %next = gpu.launch async [%token] {_INCREMENT}
        scf.yield %next : !gpu.async.token
      }}
      call @finish(%end) : (!gpu.async.token) -> ()
      gpu.host_unregister %any : memref<*xindex>
      return
    }}"""
    assert run(ir, 0, 5).args[0] == 5
    assert "StreamCreate" not in calls(ir)


def test_async_region_waits_only_ahead_of_the_hosts_own_effects():
    ir = f"""func.func @main() -> index {{
      %c1 = arith.constant 1 : index
      %m = gpu.alloc host_shared () : memref<index>
      memref.store %c1, %m[] : memref<index>
      gpu.launch {_INCREMENT}
      %unused = arith.addi %c1, %c1 : index
      gpu.launch {_INCREMENT}
      %count = memref.load %m[] : memref<index>
      gpu.dealloc %m : memref<index>
      return %count : index
    }}"""
    pipeline = f"gpu-async-region,{NVVM}"
    steps = [name for name in calls(ir, pipeline) if not re.search("Create|Destroy|Function", name)]
    wait = "StreamSynchronize"
    assert steps == ["MemAlloc", wait, "LaunchKernel", "LaunchKernel", wait, "MemFree", wait]
    assert run(ir, pipeline=pipeline).results == [3]


def test_launches_in_a_long_loop_do_not_fill_the_stack():
    text = lower(kernel("")).llvm_ir
    assert text.index("@llvm.stacksave") < text.index("@mgpuLaunchKernel") < text.index("@llvm.stackrestore")


_STAMP = """module attributes {gpu.container_module} {
  gpu.module @device {
    gpu.func @stamp(%value: index, %out: memref<3xi32>) kernel {
      %t = gpu.thread_id x
      %narrow = arith.index_cast %value : index to i32
      memref.store %narrow, %out[%t] : memref<3xi32>
      gpu.return
    }
  }
  func.func @main(%out: memref<3xi32>, %value: index) {
    %one = arith.constant 1 : i32
    %two = arith.constant 2 : i32
    %any = memref.cast %out : memref<3xi32> to memref<*xi32>
    gpu.host_register %any : memref<*xi32>
    gpu.launch_func @device::@stamp blocks in (%one, %one, %one) threads in (%two, %one, %one) : i32
      args(%value : index, %out : memref<3xi32>)
    return
  }
}"""
_BARE = "convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv}"


@pytest.mark.parametrize(
    "pipeline",
    [
        "gpu-lower-to-nvvm-pipeline{kernel-bare-ptr-calling-convention host-bare-ptr-calling-convention opt-level=3}",
        "convert-gpu-to-nvvm{index-bitwidth=32},gpu-module-to-binary,gpu-to-llvm,gpu-to-llvm",
        "convert-to-llvm,convert-gpu-to-nvvm,gpu-to-llvm,reconcile-unrealized-casts,gpu-module-to-binary",
    ],
)
def test_arguments_reach_the_kernel_by_every_convention_and_in_every_order(pipeline):
    assert run(_STAMP, [0, 0, 0], -7, pipeline=pipeline).args[0] == [-7, -7, 0]


def test_auto_follows_a_kernel_that_takes_bare_pointers_and_a_pipeline_that_does_not_is_refused():
    lowered = transform(_STAMP, _BARE)
    assert run(lowered, [0, 0, 0], 4).args[0] == [4, 4, 0]
    for pipeline in (f"{_BARE},gpu-to-llvm", f"{_BARE},gpu-module-to-binary,gpu-to-llvm"):
        error = fails(_STAMP, pipeline)
        assert (error.line, "use-bare-pointers-for-kernels" in error.hint) == (15, True)


def test_outlining_passes_what_is_used_and_sinking_passes_less():
    ir = f"""func.func @"a.b"(%m: memref<?xindex>, %unused: f32) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %size = memref.dim %m, %c0 : memref<?xindex>
      gpu.launch {_ONE} {{
        memref.store %size, %m[%tx] : memref<?xindex>
        gpu.terminator
      }}
      gpu.launch {_ONE} {{ gpu.terminator }}
      gpu.launch {_ONE} module(@box) function(@named) {{ gpu.terminator }}
      return
    }}"""
    outlined = transform(ir, "gpu-kernel-outlining")
    assert re.findall(r"launch_func (\S+)", outlined) == [
        *("@a_b_kernel::@a_b_kernel", "@a_b_kernel_0::@a_b_kernel", "@box::@named")
    ]
    assert "(%arg0: index, %arg1: memref<?xindex>) kernel attributes {known_block_size" in re.sub(
        r"%arg\d+(: index, )%arg\d+", r"%arg0\1%arg1", outlined
    )
    sunk = transform(ir, "gpu-launch-sink-index-computations,gpu-kernel-outlining")
    assert re.search(r"args\(%\w+ : memref<\?xindex>\)", sunk)


def test_a_variable_is_never_silently_copied_into_a_kernel():
    prelude = 'memref.global "private" @count : memref<i32> = dense<0>'
    ir = kernel("%g = memref.get_global @count : memref<i32>", prelude=prelude)
    lower(ir)
    error = fails(ir.replace("return", "%g = memref.get_global @count : memref<i32>\nreturn"))
    assert "its own copy of @count" in error.message


def test_a_launch_in_a_kernel_is_refused():
    inner = re.sub(r"%(?!c1)", "%inner_", _ONE)
    assert "device code" in fails(kernel(f"gpu.launch {inner} {{ gpu.terminator }}")).message


def _loops(body):
    return f"""func.func @main(%m: memref<?x?xindex>) {{
      {" ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 1500))}
      %any = memref.cast %m : memref<?x?xindex> to memref<*xindex>
      gpu.host_register %any : memref<*xindex>
      %n = memref.dim %m, %c0 : memref<?x?xindex>
      %k = memref.dim %m, %c1 : memref<?x?xindex>
      {body}
      return
    }}"""


def _bump(row, column):
    return f"""%old = memref.load %m[{row}, {column}] : memref<?x?xindex>
    %new = arith.addi %old, %c1 : index
    memref.store %new, %m[{row}, {column}] : memref<?x?xindex>"""


_ROWS = "scf.parallel (%i) = (%c0) to (%n) step (%c1)"
_NESTS = {
    "steps": f"scf.parallel (%i, %j) = (%c1, %c0) to (%n, %c4) step (%c2, %c3) {{ {_bump('%i', '%j')} }}",
    "too many threads": f"{_ROWS} {{ scf.parallel (%j) = (%c0) to (%k) step (%c1) {{ {_bump('%i', '%j')} }} }}",
    "as many, known": f"{_ROWS} {{ scf.parallel (%j) = (%c0) to (%c1500) step (%c1) {{ {_bump('%i', '%j')} }} }}",
    "empty": f"scf.parallel (%i) = (%n) to (%c1) step (%c1) {{ {_bump('%i', '%i')} }}",
    "triangle": f"{_ROWS} {{ scf.parallel (%j) = (%i) to (%k) step (%c1) {{ {_bump('%i', '%j')} }} }}",
    "tiles": f"""scf.parallel (%i, %start) = (%c0, %c0) to (%n, %k) step (%c1, %c4) {{
        %size = affine.min affine_map<(s)[k] -> (4, k - s)>(%start)[%k]
        scf.parallel (%offset) = (%c0) to (%size) step (%c1) {{
          %j = arith.addi %start, %offset : index
          {_bump("%i", "%j")}
        }}
      }}""",
    "an effect between": f"""{_ROWS} {{
        scf.parallel (%j) = (%c0) to (%c4) step (%c1) {{ {_bump("%i", "%j")} }}
        {_bump("%i", "%c0")}
      }}""",
    "four dimensions": f"""scf.parallel (%i, %a, %b, %j) = (%c0, %c0, %c0, %c0) to (%n, %c1, %c1, %c3)
        step (%c1, %c1, %c1, %c1) {{ {_bump("%i", "%j")} }}""",
}


@pytest.mark.parametrize("nest", _NESTS)
def test_parallel_loops_do_on_the_device_what_they_do_on_the_host(nest):
    ir, start = _loops(_NESTS[nest]), [[0] * 1501] * 4
    policy = "innermost-first" if nest in ("steps", "tiles") else "outermost-first"
    mapped = lower(transform(ir, f"gpu-map-parallel-loops{{mapping-policy={policy}}}"), execute={"args": [start]})
    assert "@mgpuLaunchKernel" in mapped.llvm_ir
    assert mapped.execution.args == run(ir, start).args


def test_a_mapped_loop_with_a_reduction_stays_on_the_host_with_a_warning():
    loop = f"""%sum = {_ROWS} init (%c0) -> index {{
      scf.reduce(%i : index) {{ ^bb0(%a: index, %b: index): scf.reduce.return %a : index }}
    }}"""
    response = lower(_loops(loop), "gpu-map-parallel-loops,convert-parallel-loops-to-gpu", emit=["mlir"])
    assert [warning.code for warning in response.diagnostics] == ["stays_on_host"]
    assert "gpu.launch" not in response.mlir
