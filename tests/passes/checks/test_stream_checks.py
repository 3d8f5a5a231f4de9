"""Races between asynchronous ops, and with the host; and similar programs that tokens order correctly."""

import pytest

from passes.checks.checking import assert_clean, checked, host, reports
from support import transform

D, HALF, BYTES = "memref<64xi32>", "memref<32xi32, strided<[2], offset: ?>>", "memref<64xi8>"
FIRST = "thread (0, 0, 0) of block (0, 0, 0)"
DEVICE, SHARED = "a device buffer of 256 bytes", "a host_shared buffer of 256 bytes"
PRINTER = "func.func private @printMemrefI32(memref<*xi32>)"
READ, WRITE = f"%x = memref.load %d[%tx] : {D}", f"memref.store %two, %d[%tx] : {D}"
ADD = f"%x = memref.atomic_rmw addi %one, %d[%tx] : (i32, {D}) -> i32"


def program(body, end=f"gpu.dealloc %d : {D}", before=PRINTER):
    """`%d` is device memory, `%h` is host_shared, and `%s` is a token."""
    setup = f"""%d = gpu.alloc () : {D} // device
    %h = gpu.alloc host_shared () : {D} // shared
    gpu.memset %d, %one : {D}, i32
    gpu.memset %h, %one : {D}, i32
    %s = gpu.wait async"""
    return host(f"{setup}\n{body}\n{end}\ngpu.dealloc %h : {D}", before=before)


def launch(token, after, body, mark="launch", threads="%c64"):
    return f"""{f"{token} = gpu.launch async" if token else "gpu.launch"} [{after}] // {mark}
    blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
    threads(%tx, %ty, %tz) in (%nx = {threads}, %ny = %c1, %nz = %c1) {{
      {body}
      gpu.terminator
    }}
    """


def fill(token, after, buffer="%d", type=D):
    return f"{token} = gpu.memset async [{after}] {buffer}, %two : {type}, i32"


def copy(token, after, target, source):
    return f"{token} = gpu.memcpy async [{after}] {target}, {source} : {D}, {D}"


def halves(buffer):
    return "\n".join(
        f"%{name} = memref.subview {buffer}[%c{n}] [32] [2] : {D} to {HALF}" for n, name in enumerate(("even", "odd"))
    )


def show(buffer, type):
    return f"%u = memref.cast {buffer} : {type} to memref<*xi32>\ncall @printMemrefI32(%u) : (memref<*xi32>) -> ()"


def loop(dependency):
    return f"""%last = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %s) -> !gpu.async.token {{
      {fill("%next", dependency)} // here
      scf.yield %next : !gpu.async.token
    }}
    gpu.wait [%last]"""


RACES = {
    "two kernels": (
        launch("%a", "", f"{WRITE} // other") + launch("%b", "", f"{READ} // here", "second") + "gpu.wait [%a, %b]",
        f"{FIRST} reads byte 0 of {DEVICE}, which an asynchronous op writes",
        ["here", "other", "launch", "second", "device"],
    ),
    "a kernel with no token": (
        f"{fill('%a', '%s')} // other\n" + launch(None, "%s", f"{ADD} // here"),
        f"{FIRST} atomically updates byte 0 of {DEVICE}, which an asynchronous op writes",
        ["here", "other", "device"],
    ),
    "two ops after one token": (
        f"{copy('%a', '%s', '%h', '%d')} // other\n{fill('%b', '%s')} // here\ngpu.wait [%a, %b]",
        f"this writes byte 0 of {DEVICE}, which an asynchronous op reads",
        ["here", "other", "device"],
    ),
    "one of two readers is awaited": (
        launch("%a", "%s", f"{READ} // other") + launch("%b", "%s", READ, "second") + f"{fill('%c', '%b')} // here",
        f"this writes byte 0 of {DEVICE}, which an asynchronous op reads",
        ["here", "other", "launch", "device"],
    ),
    "the host waits for an earlier token": (
        f"{copy('%a', '%s', '%h', '%d')} // other\ngpu.wait [%s]\n%x = memref.load %h[%c1] : {D} // here",
        f"this reads byte 4 of {SHARED}, which an asynchronous op writes",
        ["here", "other", "shared"],
    ),
    "the host updates a source": (
        f"""{copy("%a", "%s", "%d", "%h")} // other
        %x = memref.load %h[%c1] : {D}
        memref.store %two, %h[%c1] : {D} // here""",
        f"this writes byte 4 of {SHARED}, which an asynchronous op reads",
        ["here", "other", "shared"],
    ),
    "a linalg op": (
        f"{copy('%a', '%s', '%d', '%h')} // other\nlinalg.fill ins(%two : i32) outs(%h : {D}) // here",
        f"this writes byte 0 of {SHARED}, which an asynchronous op reads",
        ["here", "other", "shared"],
    ),
    "a built-in": (
        f"{halves('%h')}\n{fill('%a', '%s', '%odd', HALF)} // other\n{show('%h', D)} // here",
        f"this reads byte 4 of {SHARED}, which an asynchronous op writes",
        ["here", "other", "shared"],
    ),
    "a free": (
        launch("%a", "%s", f"{READ} // other") + f"%b = gpu.dealloc async [%s] %d : {D} // here",
        f"this frees {DEVICE}, which an asynchronous op reads",
        ["here", "other", "launch", "device"],
    ),
    "the end of a scope": (
        f"""memref.alloca_scope {{ // here
          %b = memref.alloca() : {D} // made
          {copy("%a", "%s", "%b", "%d")} // other
        }}""",
        "this ends the lifetime of a stack buffer of 256 bytes, which an asynchronous op writes",
        ["here", "other", "made"],
    ),
    "a loop that does not chain its tokens": (
        loop("%s"),
        f"this writes byte 0 of {DEVICE}, which an asynchronous op writes",
        ["here", "here", "device"],
    ),
}


@pytest.mark.parametrize("case", RACES)
def test_a_race_names_both_ops(case):
    body, message, marks = RACES[case]
    due = "data_race", f"{message}, and no token or wait orders the two", marks
    assert reports(program(body), opt_level=0) == due


ORDERED = {
    "a fork and a join": launch("%a", "%s", READ)
    + f"{copy('%b', '%s', '%h', '%d')}\n%j = gpu.wait async [%a, %b]\n{fill('%c', '%j')}\ngpu.wait [%c]",
    "through the host": f"{fill('%a', '')}\n{fill('%b', '', '%h')}\ngpu.wait [%a]\n{fill('%c', '')}\ngpu.wait [%b, %c]",
    "atomics": launch("%a", "", ADD) + launch("%b", "", ADD) + "gpu.wait [%a, %b]",
    "interleaved halves": f"""{halves("%h")}
        {fill("%a", "%s", "%odd", HALF)}
        memref.store %two, %h[%c2] : {D}
        {show("%even", HALF)}
        {fill("%b", "%s", "%even", HALF)}
        gpu.wait [%a, %b]""",
    "a loop that chains its tokens": loop("%t"),
    "a dependency of an op with no token": f"{fill('%a', '')}\n{fill('%b', '', '%h')}\n"
    + launch(None, "%a", READ)
    + "gpu.wait [%b]",
    "fills that pass their value through the stack": f"""%byte = arith.constant 7 : i8
        scf.for %i = %c0 to %c2 step %c1 {{
          %b, %t = gpu.alloc async () : {BYTES}
          %f = gpu.memset async [%t] %b, %byte : {BYTES}, i8
          %g = gpu.dealloc async [%f] %b : {BYTES}
        }}""",
}


@pytest.mark.parametrize("case", ORDERED)
def test_ordered_or_disjoint_work_is_clean(case):
    assert_clean(program(ORDERED[case]), opt_level=0)


def test_a_token_passes_through_functions_and_the_results_are_right():
    before = f"""func.func @start(%d: {D}, %s: !gpu.async.token) -> !gpu.async.token {{
      %two = arith.constant 2 : i32
      {fill("%t", "%s")}
      return %t : !gpu.async.token
    }}"""
    body = f"""%a = call @start(%d, %s) : ({D}, !gpu.async.token) -> !gpu.async.token
    {copy("%b", "%a", "%h", "%d")}
    gpu.wait [%b]
    %x = memref.load %h[%c63] : {D}
    vector.print %x : i32"""
    ir = program(body, before=before)
    assert assert_clean(ir, opt_level=2).stdout == "2\n"
    assert reports(ir.replace("async [%a]", "async [%s]"), opt_level=2)[0] == "data_race"
    inserted = transform(ir, "insert-checks")
    assert "check.begin" in inserted
    assert transform(inserted, "") == inserted


def test_a_chain_that_is_awaited_at_once_needs_no_stream_checks():
    response = checked(program(f"{fill('%a', '%s')}\ngpu.wait [%a]"), emit=["llvm_ir"], opt_level=0)
    assert response.status == "ok"
    assert "__check_begin" not in response.llvm_ir
