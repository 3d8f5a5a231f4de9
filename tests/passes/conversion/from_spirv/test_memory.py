"""Layouts, variables, atomics and control flow, outside a kernel."""

import pytest

from support import fails, lower, run, transform

PIPELINE = "convert-scf-to-cf,convert-spirv-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
WORDS = 24
V3 = "vector<3xi32>"


def through_a_view(view, body, *, results=""):
    """Runs `body` with %p, a `view` of the words 0, 1, 2 and so on. Gives the results, and the words after it."""
    ir = f"""
    !view = {view}
    !pointer = !spirv.ptr<!view, StorageBuffer>
    func.func @main(%words: memref<{WORDS}xi32>) -> ({results}) {{
      %index = memref.extract_aligned_pointer_as_index %words : memref<{WORDS}xi32> -> index
      %address = arith.index_cast %index : index to i64
      %p = spirv.ConvertUToPtr %address : i64 to !pointer
      {" ".join(f"%k{k} = spirv.Constant {k} : i32" for k in range(3))}
      {body}
    }}"""
    done = run(ir, list(range(WORDS)), pipeline=PIPELINE)
    return done.results, done.args[0]


@pytest.mark.parametrize(
    ("view", "path", "word"),
    [
        (f"!spirv.struct<({V3} [0], i32 [12])>", [1], 3),
        (f"!spirv.struct<(i32 [0], {V3} [4])>", [1, 2], 3),
        ("!spirv.struct<(i32 [20], i32 [8])>", [0], 5),
        (f"!spirv.array<3 x {V3}, stride=12>", [2, 1], 7),
        (f"!spirv.array<3 x {V3}>", [2, 1], 9),
        ("!spirv.array<3 x !spirv.array<2 x i32, stride=8>, stride=20>", [2, 1], 12),
        ("!spirv.struct<(i8, i64, i32)>", [2], 4),
        ("!spirv.struct<(i32, vector<4xi32>), CPacked>", [1, 0], 1),
        ("!spirv.struct<(!spirv.matrix<3 x vector<2xf32>> [4, ColMajor, MatrixStride=16])>", [0, 2, 1], 10),
        ("!spirv.struct<(!spirv.matrix<3 x vector<2xf32>> [4, RowMajor, MatrixStride=16])>", [0, 2, 1], 7),
        ("!spirv.struct<(!spirv.array<2 x !spirv.matrix<2 x vector<2xf32>>, stride=32> [0, MatrixStride=16])>", [0, 1, 1, 0], 12),  # noqa: E501
    ],
)  # fmt: skip
def test_a_chain_and_a_whole_load_find_the_same_word(view, path, word):
    scalar = "f32" if "f32" in view else "i32"
    body = f"""
    %q = spirv.AccessChain %p[{", ".join(f"%k{k}" for k in path)}] : !pointer, {", ".join(["i32"] * len(path))}
      -> !spirv.ptr<{scalar}, StorageBuffer>
    %a = spirv.Load "StorageBuffer" %q : {scalar}
    %whole = spirv.Load "StorageBuffer" %p : !view
    %b = spirv.CompositeExtract %whole[{", ".join(f"{k} : i32" for k in path)}] : !view
    %x = arith.bitcast %a : {scalar} to i32
    %y = arith.bitcast %b : {scalar} to i32
    return %x, %y : i32, i32"""
    assert through_a_view(view, body, results="i32, i32")[0] == [word, word]


def test_a_whole_store_leaves_the_padding_alone():
    view = f"!spirv.struct<(!spirv.array<2 x i32, stride=8> [4], {V3} [20], i32 [36])>"
    body = f"""
    %v = spirv.Constant [[-1 : i32, -2 : i32], dense<-3> : {V3}, -4 : i32] : !view
    %copy = spirv.Variable init(%v) : !spirv.ptr<!view, Function>
    spirv.CopyMemory "StorageBuffer" %p, "Function" %copy : !view
    return"""
    assert through_a_view(view, body)[1][:11] == [0, -1, 2, -2, 4, -3, -3, -3, 8, -4, 10]


def test_a_pointer_steps_by_elements_both_ways():
    element = "!spirv.ptr<i32, StorageBuffer>"
    body = f"""
    %back = spirv.Constant -3 : i8
    %q = spirv.PtrAccessChain %p[%k2 %k1] : !pointer, i32, i32 -> {element}
    %r = spirv.InBoundsPtrAccessChain %q[%back] : {element}, i8 -> {element}
    spirv.CopyMemory "StorageBuffer" %r, "StorageBuffer" %q : i32
    return"""
    assert through_a_view("!spirv.array<4 x i32>", body)[1][5:10] == [5, 9, 7, 8, 9]


def test_atomics():
    # Each works on the word of its position, which starts as that number.
    updates = {
        "IAdd": -3, "ISub": 4, "And": 0, "Or": -1, "Xor": -7, "SMax": 5, "SMin": -3, "UMax": -3, "UMin": 8,
        "Exchange": -3, "IIncrement": 11, "IDecrement": 10, "CompareExchange": -3, "CompareExchangeWeak": 13,
    }  # fmt: skip
    element, body = "!spirv.ptr<i32, StorageBuffer>", "%v = spirv.Constant -3 : i32\n%match = spirv.Constant 12 : i32\n"
    for i, name in enumerate(updates):
        operands = f"<Acquire> %q{i}, %v, %match" if "Compare" in name else f"%q{i}" + ", %v" * ("crement" not in name)
        body += f"""%i{i} = spirv.Constant {i} : i32
        %q{i} = spirv.AccessChain %p[%i{i}] : !pointer, i32 -> {element}
        %old{i} = spirv.Atomic{name} <Device> <AcquireRelease|UniformMemory> {operands} : {element}
        spirv.MemoryBarrier <Device>, <Release>\n"""
    types = ", ".join(["i32"] * len(updates))
    body += f"return {', '.join(f'%old{i}' for i in range(len(updates)))} : {types}"
    old, words = through_a_view("!spirv.rtarray<i32, stride=4>", body, results=types)
    assert (old, words[: len(updates)]) == (list(range(len(updates))), list(updates.values()))


def test_large_arrays_move_as_blocks_and_keep_the_value_that_was_loaded():
    ir = f"""
    !table = !spirv.array<20000 x i32>
    spirv.func @main(%i: i32) -> i32 "None" {{
      %numbers = spirv.Constant dense<{list(range(20000))}> : tensor<20000xi32> : !table
      %zeros = spirv.Constant dense<0> : tensor<20000xi32> : !table
      %a = spirv.Variable init(%numbers) : !spirv.ptr<!table, Function>
      %loaded = spirv.Load "Function" %a : !table
      spirv.Store "Function" %a, %zeros : !table
      %b = spirv.Variable init(%loaded) : !spirv.ptr<!table, Function>
      spirv.CopyMemory "Function" %a, "Function" %b : !table
      %p = spirv.AccessChain %a[%i] : !spirv.ptr<!table, Function>, i32 -> !spirv.ptr<i32, Function>
      %x = spirv.Load "Function" %p : i32
      spirv.ReturnValue %x : i32
    }}"""
    assert run(ir, 19999, pipeline=PIPELINE).results == [19999]
    assert "store [" not in lower(ir, PIPELINE).llvm_ir


def test_a_lane_of_a_boolean_vector_has_its_own_place():
    ir = """
    spirv.func @main(%i: i32) -> vector<4xi1> "None" {
      %start = spirv.Constant dense<[true, false, false, true]> : vector<4xi1>
      %flags = spirv.Variable init(%start) : !spirv.ptr<vector<4xi1>, Function>
      %lane = spirv.AccessChain %flags[%i] : !spirv.ptr<vector<4xi1>, Function>, i32 -> !spirv.ptr<i1, Function>
      %old = spirv.Load "Function" %lane : i1
      %new = spirv.LogicalNot %old : i1
      spirv.Store "Function" %lane, %new : i1
      %all = spirv.Load "Function" %flags : vector<4xi1>
      spirv.ReturnValue %all : vector<4xi1>
    }"""
    assert run(ir, 2, pipeline=PIPELINE).results == [[True, False, True, True]]
    leak = "spirv.FunctionCall @f(%lane) : (!spirv.ptr<i1, Function>) -> ()\n%old"
    callee = 'spirv.func @f(!spirv.ptr<i1, Function>) "None"'
    error = fails(ir.replace("%old", leak, 1) + callee, PIPELINE)
    assert (error.code, error.line) == ("unsupported", 6)


def test_globals_start_from_specialization_constants_and_addresses():
    padded = "!spirv.struct<(i8, vector<2xf32>, i1)>"
    ir = f"""
    spirv.SpecConstant @small = -2 : i8
    spirv.SpecConstant @half spec_id(1) = 0.5 : f32
    spirv.SpecConstant @yes = true
    spirv.EXT.SpecConstantCompositeReplicate @halves (@half) : vector<2xf32>
    spirv.SpecConstantComposite @all (@small, @halves, @yes) : {padded}
    spirv.GlobalVariable @g initializer(@all) : !spirv.ptr<{padded}, Private>
    spirv.GlobalVariable @link initializer(@g) : !spirv.ptr<!spirv.ptr<{padded}, Private>, Private>
    func.func @get() -> {padded} {{
      %l = spirv.mlir.addressof @link : !spirv.ptr<!spirv.ptr<{padded}, Private>, Private>
      %p = spirv.Load "Private" %l : !spirv.ptr<{padded}, Private>
      %v = spirv.Load "Private" %p : {padded}
      return %v : {padded}
    }}
    func.func @main() -> (i8, vector<2xf32>, i1, i8) {{
      %v = call @get() : () -> {padded}
      {" ".join(f"%m{i} = spirv.CompositeExtract %v[{i} : i32] : {padded}" for i in range(3))}
      %s = spirv.mlir.referenceof @small : i8
      %square = spirv.SpecConstantOperation wraps "spirv.IMul"(%s, %s) : (i8, i8) -> i8
      return %m0, %m1, %m2, %square : i8, vector<2xf32>, i1, i8
    }}"""
    assert run(ir, pipeline=PIPELINE).results == [-2, [0.5, 0.5], True, 4]


CONTROL = """
spirv.func @step(%n: si32) -> si32 "DontInline" {
  %one = spirv.Constant 1 : si32
  %two = spirv.Constant 2 : si32
  %odd = spirv.BitwiseAnd %n, %one : si32
  spirv.mlir.selection {
    spirv.Switch %odd : si32, [default: ^up(%n : si32), 0: ^down]
  ^up(%m: si32):
    %twice = spirv.IMul %m, %two : si32
    %thrice = spirv.IAdd %twice, %m : si32
    %next = spirv.IAdd %thrice, %one : si32
    spirv.ReturnValue %next : si32
  ^down:
    %half = spirv.SDiv %n, %two : si32
    spirv.ReturnValue %half : si32
  ^merge:
    spirv.mlir.merge
  }
  spirv.Unreachable
}
spirv.func @main(%start: si32) -> si32 "None" {
  %zero = spirv.Constant 0 : si32
  %one = spirv.Constant 1 : si32
  %steps = spirv.mlir.loop control(DontUnroll) -> si32 {
    spirv.Branch ^header(%start, %zero : si32, si32)
  ^header(%n: si32, %count: si32):
    %more = spirv.INotEqual %n, %one : si32
    spirv.BranchConditional %more [9, 1], ^body, ^merge
  ^body:
    %slot = spirv.Variable init(%one) : !spirv.ptr<si32, Function>
    %unit = spirv.Load "Function" %slot ["Volatile|Aligned", 4] : si32
    spirv.Store "Function" %slot, %n : si32
    %counted = spirv.IAdd %count, %unit : si32
    %next = spirv.FunctionCall @step(%n) : (si32) -> si32
    spirv.Branch ^continue
  ^continue:
    spirv.Branch ^header(%next, %counted : si32, si32)
  ^merge:
    spirv.mlir.merge %count : si32
  }
  spirv.ReturnValue %steps : si32
}"""


@pytest.mark.parametrize("before", ["", "inline,canonicalize,cse,loop-invariant-code-motion,symbol-dce,"])
def test_structured_control_flow(before):
    assert run(CONTROL, 27, pipeline=before + PIPELINE, opt_level=0).results == [111]


def test_a_variable_in_a_loop_has_one_slot():
    body = transform(CONTROL, "convert-spirv-to-llvm").partition("@main")[2]
    assert body.count("llvm.alloca") == 1 and body.index("llvm.alloca") < body.index("^bb")


PRINTF = """
spirv.module Physical64 OpenCL {
  CHARACTERS
  spirv.GlobalVariable @format initializer(@text) : !spirv.ptr<!spirv.array<9 x i8>, UniformConstant>
  spirv.func @main() "None" {
    %text = spirv.mlir.addressof @format : !spirv.ptr<!spirv.array<9 x i8>, UniformConstant>
    %format = spirv.Bitcast %text : !spirv.ptr<!spirv.array<9 x i8>, UniformConstant> to !spirv.ptr<i8, UniformConstant>
    %i = spirv.Constant -3 : i8
    %x = spirv.Constant 2.5 : f32
    %status = spirv.CL.printf %format %i, %x : !spirv.ptr<i8, UniformConstant>, i8, f32 -> i32
    spirv.Return
  }
}""".replace(
    "CHARACTERS",
    " ".join(f"spirv.SpecConstant @c{i} = {byte} : i8" for i, byte in enumerate(b"%d %.1f\n\0"))
    + f" spirv.SpecConstantComposite @text ({', '.join(f'@c{i}' for i in range(9))}) : !spirv.array<9 x i8>",
)


def test_printf_on_the_host_and_in_a_kernel():
    assert run(PRINTF).stdout == "-3 2.5\n"
    kernel = PRINTF.rstrip("}") + 'spirv.EntryPoint "Kernel" @main spirv.ExecutionMode @main "LocalSize", 2, 1, 1 }'
    assert run(kernel).stdout == "-3 2.5\n" * 2


def test_the_opencl_client_has_address_spaces():
    ir = """spirv.func @f(%p: !spirv.ptr<f32, Workgroup>) -> !spirv.ptr<f32, Generic> "None" {
      %g = spirv.PtrCastToGeneric %p : !spirv.ptr<f32, Workgroup> to !spirv.ptr<f32, Generic>
      spirv.ReturnValue %g : !spirv.ptr<f32, Generic>
    }"""
    assert "ptr addrspace(4) @f(ptr addrspace(3)" in lower(ir, "convert-spirv-to-llvm{client-api=OpenCL}").llvm_ir


@pytest.mark.parametrize(
    ("type", "code", "words"),
    [
        ("!spirv.array<2 x i64, stride=4>", "unsupported_type", "an element takes 8 bytes"),
        ("!spirv.struct<(i8 [0], f32 [2])>", "unsupported_type", "misaligns f32"),
        ("!spirv.rtarray<f32>", "unsupported", "runtime array"),
        ("!spirv.array<100000 x f32, stride=16>", "limit_exceeded", "100000 accesses"),
        ("!spirv.array<4000000000 x !spirv.array<4000000000 x f32>>", "unsupported_type", "limit"),
    ],
)
def test_types_that_memory_cannot_hold(type, code, words):
    ir = f"""spirv.func @f() "None" {{
      %p = spirv.Variable : !spirv.ptr<{type}, Function>  %v = spirv.Load "Function" %p : {type}
      spirv.Return
    }}"""
    error = fails(ir, PIPELINE)
    assert (error.code, error.line) == (code, 2) and words in error.message
