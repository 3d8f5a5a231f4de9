"""The omp dialect: what convert-scf-to-openmp makes, and what people write by hand."""

import subprocess

import pytest

from support import EXPLICIT, assert_round_trips, fails, lower, needs, transform

TO_LLVM = f"convert-scf-to-cf,convert-openmp-to-llvm,{EXPLICIT}"

LOOPS = """func.func @main(%m: memref<3x5xi32>, %n: index) -> (f32, i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %one = arith.constant 1.0 : f32
  %seven = arith.constant 7 : i32
  scf.parallel (%i, %j) = (%c1, %c0) to (%c3, %c5) step (%c1, %c2) {
    %own = memref.alloca() : memref<i32>
    %sum = scf.parallel (%k) = (%c0) to (%j) step (%c1) init(%seven) -> i32 {
      %x = arith.index_cast %i : index to i32
      scf.reduce(%x : i32) { ^bb0(%a: i32, %b: i32):
        %c = arith.addi %a, %b : i32
        scf.reduce.return %c : i32 }
    }
    memref.store %sum, %own[] : memref<i32>
    %y = memref.load %own[] : memref<i32>
    memref.store %y, %m[%i, %j] : memref<3x5xi32>
  }
  %r:3 = scf.parallel (%i) = (%c1) to (%n) step (%c1) init(%one, %seven, %seven) -> (f32, i32, i32) {
    %k = arith.index_cast %i : index to i32
    %x = arith.sitofp %k : i32 to f32
    %y = arith.divf %one, %x : f32
    scf.reduce(%y, %k, %k : f32, i32, i32) { ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      scf.reduce.return %c : f32
    }, { ^bb0(%a: i32, %b: i32):
      %less = arith.cmpi slt, %a, %b : i32
      %c = arith.select %less, %b, %a : i32
      scf.reduce.return %c : i32
    }, { ^bb0(%a: i32, %b: i32):
      %c = arith.minui %a, %b : i32
      scf.reduce.return %c : i32
    }
  }
  return %r#0, %r#1, %r#2 : f32, i32, i32
}"""


def test_converted_loops_give_one_result_on_any_count_of_threads():
    converted = transform(LOOPS, "convert-scf-to-openmp")
    assert "scf.parallel" not in converted
    runs = [
        lower(converted, pipeline, execute={"args": [[[0] * 5] * 3, 10_000], **options}).execution
        for pipeline, options in (
            ("auto", {"threads": 1}),
            (f"canonicalize,cse,{TO_LLVM}", {"repeat": 20}),
            (f"convert-openmp-to-llvm,{EXPLICIT}", {"threads": 2}),
            (TO_LLVM, {"checks": True}),
        )
    ]
    assert runs[0].results == [pytest.approx(1 + sum(1 / k for k in range(1, 10_000)), rel=1e-6), 9999, 1]
    for ran in runs:
        assert (ran.results, ran.args[0]) == (runs[0].results, [[0] * 5, [7, 0, 9, 0, 11], [7, 0, 11, 0, 15]])


def test_a_reduction_with_no_known_identity_stays():
    response = lower(LOOPS.replace("minui", "subi"), "convert-scf-to-openmp", emit=["mlir", "remarks"])
    assert response.mlir.count("scf.parallel") == 1
    assert [remark.line for remark in response.remarks] == [21]


ADD_ONE = """{ ^bb0(%old: i32):
  %new = arith.addi %old, %c1 : i32
  omp.yield(%new : i32) }"""


def bump(pointer, amount="%c1"):
    """An addition that is not atomic."""
    return f"""%x = llvm.load {pointer} : !llvm.ptr -> i32
      %y = arith.addi %x, {amount} : i32
      llvm.store %y, {pointer} : i32, !llvm.ptr"""


NAMES = ("team", "locked", "atomic", "single", "master", "masked", "shared", "sections", "reduced", "seen", "chunked")
SLOTS = "\n".join(
    f"%{name} = llvm.alloca %c1 x i32 : (i32) -> !llvm.ptr\nllvm.store %c0, %{name} : i32, !llvm.ptr" for name in NAMES
)
PRINTS = "\n".join(
    f"%{name}_is = llvm.load %{name} : !llvm.ptr -> i32\nvector.print %{name}_is : i32" for name in NAMES
)
BY_HAND = f"""
llvm.func @omp_get_num_threads() -> i32
llvm.func @omp_get_thread_num() -> i32
omp.critical.declare @lock hint(contended, speculative)
omp.declare_reduction @add : i32 init {{ ^bb0(%mold: i32):
  %zero = arith.constant 0 : i32
  omp.yield(%zero : i32)
}} combiner {{ ^bb0(%a: i32, %b: i32):
  %c = arith.addi %a, %b : i32
  omp.yield(%c : i32)
}}
// An orphaned loop. It adds 10 + 7 + 4 + 1, three times.
func.func private @share(%sum: !llvm.ptr) {{
  %c1 = arith.constant 1 : i32
  %c10 = arith.constant 10 : i32
  %down = arith.constant -3 : i32
  %c3 = arith.constant 3 : i32
  omp.wsloop reduction(@add %sum -> %own : !llvm.ptr) {{
    omp.loop_nest (%i, %j) : i32 = (%c10, %c1) to (%c1, %c3) inclusive step (%down, %c1) {{
      {bump("%own", "%i")}
      omp.yield
    }}
  }}
  return
}}
func.func @main() {{
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %many = arith.constant 2000 : i32
  %true = arith.constant true
  {SLOTS}
  %real = memref.alloca() : memref<f64>
  %copy = memref.alloca() : memref<f64>
  %pair = memref.alloca() : memref<vector<2xi32>>
  %half = arith.constant 0.5 : f64
  %ones = arith.constant dense<1> : vector<2xi32>
  omp.atomic.write %real = %half memory_order(release) : memref<f64>, f64
  omp.atomic.write %pair = %ones : memref<vector<2xi32>>, vector<2xi32>
  omp.parallel num_threads(%c3 : i32) if(%true) proc_bind(close) reduction(@add %reduced -> %own : !llvm.ptr) {{
    %mine = llvm.alloca %c1 x i32 : (i32) -> !llvm.ptr
    %size = llvm.call @omp_get_num_threads() : () -> i32
    %thread = llvm.call @omp_get_thread_num() : () -> i32
    llvm.store %c2, %own : i32, !llvm.ptr
    scf.for %i = %c0 to %many step %c1 : i32 {{
      omp.critical(@lock) {{ {bump("%locked")}
        omp.terminator }}
      omp.atomic.update hint(uncontended) %atomic : !llvm.ptr {ADD_ONE}
    }}
    omp.barrier
    omp.atomic.read %mine = %atomic memory_order(seq_cst) : !llvm.ptr, !llvm.ptr, i32
    %all = llvm.load %mine : !llvm.ptr -> i32
    omp.critical {{ {bump("%seen", "%all")}
      omp.terminator }}
    omp.flush(%seen : !llvm.ptr)
    omp.single {{ {bump("%single")}
      llvm.store %size, %team : i32, !llvm.ptr
      omp.atomic.capture {{
        omp.atomic.update %real : memref<f64> {{ ^bb0(%old: f64):
          %new = arith.mulf %old, %half : f64
          omp.yield(%new : f64) }}
        omp.atomic.read %copy = %real : memref<f64>, memref<f64>, f64
      }}
      omp.terminator }}
    omp.atomic.update %pair : memref<vector<2xi32>> {{ ^bb0(%old: vector<2xi32>):
      %new = arith.addi %old, %old : vector<2xi32>
      omp.yield(%new : vector<2xi32>) }}
    omp.master {{ {bump("%master")}
      omp.terminator }}
    omp.masked filter(%c2 : i32) {{ {bump("%masked", "%thread")}
      omp.terminator }}
    func.call @share(%shared) : (!llvm.ptr) -> ()
    omp.sections nowait reduction(@add %sections -> %outer : !llvm.ptr) {{
      omp.section {{ ^bb0(%p: !llvm.ptr): {bump("%p")}
        omp.terminator }}
      omp.section {{ ^bb0(%p: !llvm.ptr): {bump("%p", "%c2")}
        omp.terminator }}
      omp.terminator
    }}
    omp.wsloop nowait schedule(static = %c3 : i32, monotonic) reduction(@add %chunked -> %p : !llvm.ptr) {{
      omp.loop_nest (%i) : i32 = (%c0) to (%many) step (%c1) {{ {bump("%p", "%thread")}
        omp.yield }}
    }}
    omp.terminator
  }}
  {PRINTS}
  %quarter = memref.load %copy[] : memref<f64>
  %doubled = memref.load %pair[] : memref<vector<2xi32>>
  vector.print %quarter : f64
  vector.print %doubled : vector<2xi32>
  return
}}"""


def printed_by(size):
    chunked = sum(i // 3 % size for i in range(2000))
    numbers = (size, 2000 * size, 2000 * size, 1, 1, 2 * (size > 2), 66, 3, 2 * size, 2000 * size**2, chunked, 0.25)
    return "".join(f"{number}\n" for number in numbers) + f"( {2**size}, {2**size} )\n"


@pytest.mark.parametrize(
    ("pipeline", "options", "size"),
    [("auto", {"repeat": 5}, 3), (TO_LLVM, {"threads": 1}, 1), ("auto", {"checks": True}, 1)],
)
def test_a_team_shares_work_and_synchronises(pipeline, options, size):
    assert lower(BY_HAND, pipeline, execute=options).execution.stdout == printed_by(size)


def test_it_is_upstreams_syntax():
    assert_round_trips(BY_HAND)
    assert_round_trips(transform(LOOPS, "convert-scf-to-openmp{num-threads=2}"))
    assert_round_trips(transform(BY_HAND, TO_LLVM))


@needs("gcc", "llc-22")
def test_the_llvm_ir_links_with_libgomp_and_an_object_with_libc(tmp_path):
    response = lower(BY_HAND, emit=["llvm_ir", "object"], filename="model.mlir", target={"cpu": "generic"})
    (tmp_path / "own.o").write_bytes(response.object_bytes)
    (tmp_path / "model.ll").write_text(response.llvm_ir.replace("@main", "@model_main"))
    (tmp_path / "main.c").write_text("void model_main(void); int main(void) { model_main(); }")
    (tmp_path / "print.c").write_text("""
        #include <stdio.h>
        void printI64(long n) { printf("%ld", n); } void printF64(double x) { printf("%g", x); }
        void printOpen(void) { printf("( "); } void printClose(void) { printf(" )"); }
        void printComma(void) { printf(", "); } void printNewline(void) { puts(""); }""")
    subprocess.run(["llc-22", "--relocation-model=pic", "--filetype=obj", "model.ll"], cwd=tmp_path, check=True)
    for inputs, size in ((["own.o"], 1), (["model.o", "print.c", "-fopenmp"], 3)):
        subprocess.run(["gcc", "main.c", *inputs], cwd=tmp_path, check=True)
        assert subprocess.check_output([tmp_path / "a.out"], text=True, env={}) == printed_by(size)


def test_the_hint_names_the_conversion():
    hint = fails(LOOPS, f"convert-scf-to-openmp,{EXPLICIT}").hint
    assert "convert-openmp-to-llvm" in hint


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("omp.task { omp.terminator }", "unsupported"),
        ("omp.parallel private(@p %p -> %q : !llvm.ptr) { omp.terminator }", "unsupported"),
        ("omp.parallel reduction(@missing %p -> %q : !llvm.ptr) { omp.terminator }", "undefined_symbol"),
        ("omp.wsloop { omp.barrier }", "invalid_op"),
        ("omp.parallel { }", "invalid_op"),
        ("omp.loop_nest (%i) : i32 = (%n) to (%n) step (%n) { omp.yield }", "invalid_op"),
        ("omp.atomic.write %p = %n memory_order(acquire) : !llvm.ptr, i32", "invalid_op"),
        ("omp.atomic.capture { omp.atomic.write %p = %n : !llvm.ptr, i32 }", "invalid_op"),
    ],
)
def test_what_is_invalid_or_not_supported_is_refused(body, code):
    error = fails(f"func.func @f(%p: !llvm.ptr, %n: i32) {{\n{body}\nreturn\n}}")
    assert (error.code, error.line) == (code, 2)
