"""Faults in kernels name their threads, and a race is found in whichever order its two accesses ran."""

from pathlib import Path

import pytest

from passes.checks.checking import SHARED, assert_clean, checked, kernel, mark, reports

D = "memref<64xi32>"
SHADER = (Path(__file__).parents[3] / "examples/spirv/shader.mlir").read_text()
FIRST, SECOND = (f"thread ({x}, 0, 0) of block (0, 0, 0)" for x in (0, 1))
UNORDERED = "and nothing orders the two"
SHUFFLE = "%width = arith.constant 32 : i32\n%got, %valid = gpu.shuffle xor %v, %one, %width : i32\n"
LAST = "thread (31, 0, 0) of block (0, 0, 0)"


def scope(yielded):
    return f"""%outer = memref.alloca() : memref<i32>
    %kept = memref.alloca_scope -> memref<i32> {{ // scope
      %inner = memref.alloca() : memref<i32> // made
      gpu.barrier
      memref.store %v, %inner[] : memref<i32>
      memref.alloca_scope.return {yielded} : memref<i32>
    }}
    memref.store %v, %kept[] : memref<i32> // here"""


def only(thread, op):
    return f"%is{thread} = arith.cmpi eq, %tx, %c{thread} : index\nscf.if %is{thread} {{\n{op}\n}}\n"


FAULTS = {
    "the reader runs first": (
        kernel(f"memref.store %v, %s[%tx] : {SHARED} // here\n%w = memref.load %s[%mirror] : {SHARED} // other"),
        "data_race",
        f"thread (32, 0, 0) of block (0, 0, 0) writes byte 128 of a workgroup buffer of 256 bytes,"
        f" which thread (31, 0, 0) of block (0, 0, 0) reads, {UNORDERED}",
        ["here", "other", "launch"],
    ),
    "the writer runs first": (
        kernel(only(0, f"memref.store %two, %d[%c1] : {D} // other") + f"%w = memref.load %d[%tx] : {D} // here"),
        "data_race",
        f"{SECOND} reads byte 4 of a device buffer of 256 bytes, which {FIRST} writes, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "a barrier does not order blocks": (
        kernel(
            f"%w = memref.load %d[%tx] : {D} // here\ngpu.barrier\nmemref.store %v, %d[%tx] : {D} // other", blocks=2
        ),
        "data_race",
        f"thread (0, 0, 0) of block (1, 0, 0) reads byte 0 of a device buffer of 256 bytes,"
        f" which {FIRST} writes, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "one block clears what all add to": (
        kernel(
            f"""%first = arith.cmpi eq, %bx, %c0 : index
            scf.if %first {{
              memref.store %two, %d[%c0] : {D} // other
            }}
            gpu.barrier
            %old = memref.atomic_rmw addi %v, %d[%c0] : (i32, {D}) -> i32 // here""",
            blocks=2,
            threads=1,
        ),
        "data_race",
        "thread (0, 0, 0) of block (1, 0, 0) atomically updates byte 0 of a device buffer of 256 bytes,"
        f" which {FIRST} writes, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "an atomic and a plain read": (
        kernel(
            f"%old = memref.atomic_rmw addi %v, %d[%c0] : (i32, {D}) -> i32 // other\n"
            + only(63, f"%w = memref.load %d[%c0] : {D} // here")
        ),
        "data_race",
        f"thread (63, 0, 0) of block (0, 0, 0) reads byte 0 of a device buffer of 256 bytes,"
        f" which {FIRST} atomically updates, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "a vector and one of its elements": (
        kernel(
            only(0, f"%all = vector.load %d[%c0] : {D}, vector<4xi32> // other")
            + only(1, f"memref.store %v, %d[%c3] : {D} // here")
        ),
        "data_race",
        f"{SECOND} writes byte 12 of a device buffer of 256 bytes, which {FIRST} reads, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "a shuffle does not order a read before a write": (
        kernel(
            f"%w = memref.load %d[%c0] : {D} // other\n{SHUFFLE}"
            + only(0, f"memref.store %got, %d[%c0] : {D} // here"),
            threads=32,
            setup=f"gpu.memset %d, %two : {D}, i32",
        ),
        "data_race",
        f"{FIRST} writes byte 0 of a device buffer of 256 bytes, which {LAST} reads, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "nor two reads of different sizes": (
        kernel(
            only(0, f"%w = vector.load %d[%c0] : {D}, vector<4xi32>")
            + only(1, f"%w = vector.load %d[%c0] : {D}, vector<4xi32> // other")
            + f"{SHUFFLE}scf.if %is0 {{\nmemref.store %two, %d[%c3] : {D} // here\n}}",
            threads=32,
        ),
        "data_race",
        f"{FIRST} writes byte 12 of a device buffer of 256 bytes, which {SECOND} reads, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "nor atomics before a read": (
        kernel(
            f"%old = memref.atomic_rmw addi %v, %d[%c0] : (i32, {D}) -> i32 // other\n{SHUFFLE}"
            + only(0, f"%w = memref.load %d[%c0] : {D} // here"),
            threads=32,
        ),
        "data_race",
        f"{FIRST} reads byte 0 of a device buffer of 256 bytes, which {LAST} atomically updates, {UNORDERED}",
        ["here", "other", "device"],
    ),
    "the retry loop of an atomic orders nothing": (
        kernel(
            f"""%old = memref.generic_atomic_rmw %d[%c1] : {D} {{
            ^bb0(%current: i32):
              memref.atomic_yield %v : i32
            }}
            memref.store %v, %d[%c0] : {D} // here"""
        ),
        "data_race",
        f"{SECOND} writes byte 0 of a device buffer of 256 bytes, which {FIRST} writes, {UNORDERED}",
        ["here", "here", "device"],
    ),
    "a buffer leaves its scope": (
        kernel(scope("%inner")),
        "use_after_free",
        f"{FIRST} writes a private buffer of 4 bytes after its scope has ended",
        ["here", "scope", "made"],
    ),
    "bounds": (
        kernel(f"%i = arith.muli %ty, %c64 : index\n%w = memref.load %d[%i] : {D} // here", threads=4, rows=2),
        "out_of_bounds",
        "index 64 is outside dimension 0 of size 64, in thread (0, 1, 0) of block (0, 0, 0)",
        ["here"],
    ),
    "nobody sets it": (
        kernel(f"%w = memref.load %d[%tx] : {D} // here", setup=""),
        "uninitialized_read",
        f"{FIRST} reads memory that was never set, at byte 0 of a device buffer of 256 bytes",
        ["here", "device"],
    ),
    "only the last block set it": (
        kernel(
            f"""%first = arith.cmpi eq, %bx, %c0 : index
            scf.if %first {{ memref.store %v, %s[%tx] : {SHARED} }}
            gpu.barrier
            %w = memref.load %s[%mirror] : {SHARED} // here""",
            blocks=2,
        ),
        "uninitialized_read",
        "thread (0, 0, 0) of block (1, 0, 0) reads memory that was never set,"
        " at byte 252 of a workgroup buffer of 256 bytes",
        ["here", "launch"],
    ),
    "division": (
        kernel("%less = arith.subi %v, %one : i32\n%q = arith.divsi %two, %less : i32 // here"),
        "division_by_zero",
        f"2 is divided by zero, in {SECOND}",
        ["here"],
    ),
    "divergence": (
        kernel(only(0, "gpu.barrier // here")),
        "barrier_divergence",
        "thread (0, 0, 0) of block (0, 0, 0) waits at this barrier,"
        " but thread (1, 0, 0) has finished without coming here",
        ["here"],
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_names_its_threads(case):
    ir, *due = FAULTS[case]
    assert list(reports(ir, opt_level=0)) == due


def test_memory_on_the_wrong_side_is_a_warning():
    ir = kernel(
        f"memref.store %v, %h[%tx] : {D} // kernel\nmemref.store %v, %known[%tx] : {D}",
        setup=f"""%h = memref.alloca() : {D} // made
        %known = memref.alloca() : {D}
        %u = memref.cast %known : {D} to memref<*xi32>
        gpu.host_register %u : memref<*xi32>""",
        after=f"memref.store %one, %d[%c0] : {D} // host",
    )
    response = checked(ir)
    assert response.status == "ok"
    assert [
        (each.code, each.message, mark(ir, each.line), mark(ir, each.notes[0].line)) for each in response.diagnostics
    ] == [
        (
            "host_memory_in_kernel",
            f"{FIRST} writes host memory that is not registered: a stack buffer of 256 bytes",
            "kernel",
            "made",
        ),
        ("device_memory_on_host", "the host writes a device buffer of 256 bytes", "host", "device"),
    ]


CORRECT = {
    "each lane reads, shuffles and writes its own element": kernel(
        f"""%w = memref.load %d[%tx] : {D}
        {SHUFFLE}memref.store %got, %d[%tx] : {D}"""
    ),
    "a barrier after the shuffle": kernel(
        f"%w = memref.load %d[%c0] : {D}\n{SHUFFLE}gpu.barrier\n" + only(0, f"memref.store %two, %d[%c0] : {D}")
    ),
    "a warp's barrier after the shuffle": kernel(
        f"%w = memref.load %d[%c0] : {D}\n{SHUFFLE}%all = arith.constant -1 : i32\nnvvm.bar.warp.sync %all : i32\n"
        + only(0, f"memref.store %two, %d[%c0] : {D}"),
        threads=32,
    ),
    "an outer buffer passes through a scope": kernel(scope("%outer")),
    "all write one value": kernel(f"memref.store %two, %d[%c0] : {D}", blocks=2),
    "a warp's barrier": kernel(
        f"""memref.store %v, %s[%tx] : {SHARED}
        %all = arith.constant -1 : i32
        nvvm.bar.warp.sync %all : i32
        %neighbour = arith.xori %tx, %c1 : index
        %w = memref.load %s[%neighbour] : {SHARED}"""
    ),
    "the last block gathers": kernel(
        f"""%own = arith.addi %bx, %c1 : index
        memref.store %two, %d[%own] : {D}
        %before = memref.atomic_rmw addi %one, %d[%c0] : (i32, {D}) -> i32
        %last = arith.cmpi eq, %before, %two : i32
        scf.if %last {{ %w = memref.load %d[%c1] : {D} }}""",
        blocks=2,
        threads=1,
    ),
}


@pytest.mark.parametrize("case", CORRECT)
def test_ordered_accesses_are_clean(case):
    assert_clean(CORRECT[case], opt_level=0)


def test_a_device_global_with_no_value_starts_unset():
    body = f"""%g = memref.get_global @g : {D}
    memref.store %v, %g[%tx] : {D}
    gpu.barrier
    %w = memref.load %g[%mirror] : {D} // here"""
    declaration = f'memref.global "private" @g : {D} = uninitialized // made'
    message = f"{FIRST} reads memory that was never set, at byte 252 of a global of 256 bytes"
    due = "uninitialized_read", message, ["here", "made"]
    assert reports(declaration + kernel(body, threads=32), opt_level=0) == due
    assert_clean(declaration + kernel(body), opt_level=0)


_BARRIER = "spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|WorkgroupMemory>"


def _in_shader(ir, values):
    response = checked(ir, values, [0, 0], entry="sum", workgroups=[2], opt_level=0)
    (fault,) = response.diagnostics
    return fault, [ir.split("\n")[each.line - 1] for each in (fault, *fault.notes)]


def test_a_shader_races():
    fault, (line, other, _) = _in_shader(SHADER.replace(_BARRIER, "", 1), [1] * 8)
    assert fault.code == "data_race"
    assert "spirv.AtomicIAdd" in line
    assert 'spirv.Store "Workgroup"' in other


def test_a_shader_overruns_a_runtime_array():
    fault, (line,) = _in_shader(SHADER, [1] * 7)
    assert fault.message == "thread (3, 0, 0) of block (1, 0, 0) reads 4 bytes at offset 28 of an argument of 28 bytes"
    assert (fault.code, 'spirv.Load "StorageBuffer"' in line) == ("out_of_bounds", True)


def test_a_shader_diverges():
    fault, (line, *_) = _in_shader(SHADER.replace("^write:", f"^write:\n{_BARRIER}"), [1] * 8)
    assert (fault.code, line) == ("barrier_divergence", _BARRIER)
