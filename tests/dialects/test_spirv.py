"""The dialect's spellings, against upstream's, and its verifiers."""

import pytest

from lowerdeck.dialects.spirv import arithmetic, casts, extended, memory
from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.syntax.registry import OPS
from support import assert_round_trips, fails, transform, upstream

STRUCTURE = """
module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader, Int8], [SPV_KHR_8bit_storage]>,
    api=Vulkan, AMD:DiscreteGPU:12, #spirv.resource_limits<subgroup_size = 64, max_compute_workgroup_size = [1, 2, 3]>>} {
  spirv.module @m Physical64 OpenCL requires #spirv.vce<v1.0, [Kernel], []> {
    spirv.SpecConstant @s spec_id(3) = 4 : i32
    spirv.SpecConstantComposite @c (@s, @s) : vector<2xi32>
    spirv.EXT.SpecConstantCompositeReplicate @r (@s) : vector<2xi32>
    spirv.GlobalVariable @g initializer(@s) bind(1, 2) {aliased} : !spirv.ptr<i32, Private>
    spirv.GlobalVariable @lone {binding = 1 : i32} : !spirv.ptr<!spirv.rtarray<f32, stride=4>, StorageBuffer>
    spirv.GlobalVariable @"an id" built_in("WorkgroupId")
      {linkage_attributes = #spirv.linkage_attributes<linkage_name = "x", linkage_type = <Import>>}
      : !spirv.ptr<!spirv.struct<N, (!spirv.matrix<2 x vector<2xf32>> [0, ColMajor, MatrixStride=16], f32 [32]), Block>, Input>
    spirv.func @abi(%x: f32 {spirv.interface_var_abi = #spirv.interface_var_abi<(0, 1), StorageBuffer>}) -> f32 "None"
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 2, 3], subgroup_size = 8>} {
      spirv.ReturnValue %x : f32
    }
    spirv.func @f(%p: !spirv.ptr<i32, Function>, %c: i1, %f: f32, %v: vector<2xf32>, %m: !spirv.matrix<2 x vector<2xf32>>,
        %t: !spirv.ptr<i8, UniformConstant>, %q: !spirv.ptr<!spirv.struct<(f32 [RelaxedPrecision], i32)>, Function>) "Inline|Pure" {
      %k = spirv.Constant 1 : i32
      %0 = spirv.Load "Function" %p ["Aligned|Volatile", 4] : i32
      spirv.Store "Function" %p, %0 ["Nontemporal"] : i32
      spirv.CopyMemory "Function" %p, "Function" %p ["Aligned", 4], ["Volatile"] : i32
      %1 = spirv.SpecConstantOperation wraps "spirv.IAdd"(%k, %k) : (i32, i32) -> i32
      %2 = spirv.IAddCarry %0, %0 : !spirv.struct<(i32, i32)>
      %3 = spirv.CompositeExtract %2[0 : i32] : !spirv.struct<(i32, i32)>
      %4 = spirv.CompositeInsert %3, %2[0 : i32] : i32 into !spirv.struct<(i32, i32)>
      %5 = spirv.CompositeConstruct %f, %v : (f32, vector<2xf32>) -> vector<3xf32>
      %6 = spirv.Constant dense<1> : tensor<2x3xi32> : !spirv.array<2 x !spirv.array<3 x i32>>
      %7 = spirv.Constant [dense<1.0> : vector<2xf32>] : !spirv.array<1 x vector<2xf32>, stride=8>
      %8 = spirv.EXT.ConstantCompositeReplicate [1 : i32] : vector<2xi32>
      %9 = spirv.SDotAccSat %0, %0, %k, <PackedVectorFormat4x8Bit> : i32 -> i32
      %10 = spirv.Variable init(%k) : !spirv.ptr<i32, Function>
      %11 = spirv.PtrAccessChain %q[%0 %k] : !spirv.ptr<!spirv.struct<(f32 [RelaxedPrecision], i32)>, Function>, i32, i32 -> !spirv.ptr<i32, Function>
      %12 = spirv.PtrCastToGeneric %p : !spirv.ptr<i32, Function> to !spirv.ptr<i32, Generic>
      %13 = spirv.ConvertPtrToU %p : !spirv.ptr<i32, Function> to i64
      %14 = spirv.VectorShuffle [0 : i32, 0xffffffff : i32] %v, %5 : vector<2xf32>, vector<3xf32> -> vector<2xf32>
      %15 = spirv.VectorInsertDynamic %f, %v[%k] : vector<2xf32>, i32
      %16 = spirv.VectorTimesScalar %v, %f : (vector<2xf32>, f32) -> vector<2xf32>
      %17 = spirv.MatrixTimesVector %m, %v : !spirv.matrix<2 x vector<2xf32>>, vector<2xf32> -> vector<2xf32>
      %18 = spirv.MatrixTimesScalar %m, %f : !spirv.matrix<2 x vector<2xf32>>, f32
      %19 = spirv.GL.FMix %f : f32, %f : f32, %f : f32 -> f32
      %20 = spirv.GL.Ldexp %f : f32, %k : i32 -> f32
      %21 = spirv.GL.FrexpStruct %f : f32 -> !spirv.struct<(f32, i32)>
      %22 = spirv.CL.printf %t %k, %f : !spirv.ptr<i8, UniformConstant>, i32, f32 -> i32
      %23 = spirv.BitFieldInsert %k, %0, %k, %13 : i32, i32, i64
      %24 = spirv.Select %c, %v, %v : i1, vector<2xf32>
      %25 = spirv.mlir.referenceof @c : vector<2xi32>
      %26 = spirv.Undef : f32
      spirv.ControlBarrier <Workgroup>, <Device>, <Acquire|WorkgroupMemory>
      %27 = spirv.mlir.selection control(Flatten) -> i32 {
        spirv.BranchConditional %c [1, 2], ^then, ^merge(%0 : i32)
      ^then:
        spirv.Branch ^merge(%k : i32)
      ^merge(%x: i32):
        spirv.mlir.merge %x : i32
      }
      spirv.Switch %0 : i32, [default: ^end, -1: ^end]
    ^end:
      spirv.Return
    }
    spirv.EntryPoint "Kernel" @f, @g
    spirv.ExecutionMode @f "LocalSize", 1, 2, 3
  }
}"""  # noqa: E501

POINTER = "!spirv.ptr<i32, Workgroup>"
# The first family that an op belongs to gives its form.
FORMS = {
    arithmetic.Shift: "%i, %i : i32, i32",
    arithmetic.BitFieldExtract: "%i, %i, %i : i32, i32, i32",
    arithmetic.Extended: "%i, %i : !spirv.struct<(i32, i32)>",
    (arithmetic.IntegerBinary, arithmetic.IntegerComparison): "%i, %i : i32",
    (extended.DistanceOp, extended.LdexpOp, extended.LengthOp, extended.FrexpStructOp, extended.FMixOp): None,
    (arithmetic.FloatBinary, arithmetic.FloatComparison): "%f, %f : vector<3xf32>",
    arithmetic.LogicalBinary: "%b, %b : i1",
    (arithmetic.IntegerUnary, extended.WordUnary): "%i : i32",
    (arithmetic.FloatUnary, extended.NarrowFloatUnary): "%f : vector<3xf32>",
    extended.FloatTernary: "%f, %f, %f : vector<3xf32>",
    extended.IntegerTernary: "%i, %i, %i : i32",
    casts.FloatToInteger: "%f : vector<3xf32> to vector<3xi8>",
    casts.IntegerToFloat: "%i : i32 to f64",
    casts.IntegerResize: "%i : i32 to ui8",
    (memory.AtomicFAddOp,): None,
    memory.AtomicUpdate: f"<Device> <None> %p, %i : {POINTER}",
    memory.AtomicStep: f"<Workgroup> <Release|WorkgroupMemory> %p : {POINTER}",
    memory.AtomicCompareExchange: f"<Device> <Acquire> <None> %p, %i, %i : {POINTER}",
}


def every_row():
    forms = {
        name: next((form for kind, form in FORMS.items() if issubclass(op, kind)), None) for name, op in OPS.items()
    }
    body = "\n".join(f"%{name} = {name} {form}" for name, form in forms.items() if form)
    return f'spirv.func @rows(%i: i32, %f: vector<3xf32>, %b: i1, %p: {POINTER}) "None" {{\n{body}\nspirv.Return\n}}'


def test_modules_types_and_attributes_round_trip():
    assert_round_trips(STRUCTURE)


def test_every_row_round_trips():
    assert every_row().count("\n") > 150
    assert_round_trips(every_row())


def test_upstream_reads_and_translates_the_lowered_module():
    for ir in (STRUCTURE, every_row()):
        upstream("mlir-translate-22", "--mlir-to-llvmir", text=transform(ir, "convert-spirv-to-llvm"))


def test_every_op_has_a_lowering():
    lowered = {op for name in ("convert-spirv-to-llvm", "convert-spirv-launches") for op in PASSES[name]().lowers()}
    assert {op for name, op in OPS.items() if name.startswith("spirv.")} == lowered


PAIR = "!spirv.struct<(i32, f32)>"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("%r = spirv.FAdd %i, %i : i32", "f16, f32 or f64"),
        ("%r = spirv.Undef : vector<5xf32>", "a SPIR-V type"),
        ("%r = spirv.Undef : !spirv.array<0 x f32>", "positive"),
        ("%r = spirv.Undef : !spirv.array<2 x index>", "cannot hold index"),
        ("%r = spirv.Undef : !spirv.struct<(i32 [0], i32)>", "every member"),
        ("%r = spirv.Undef : !spirv.ptr<f32, Storagebuffer>", "one of"),
        ("%r = spirv.Constant [1 : i32] : !spirv.array<2 x i32>", "does not fit"),
        ("%r = spirv.SConvert %i : i32 to si32", "change the width"),
        ("%r = spirv.Bitcast %i : i32 to f64", "same size"),
        ("%r = spirv.ShiftLeftLogical %i, %v : i32, vector<2xi32>", "as many lanes"),
        ("%r = spirv.CompositeExtract %v[2 : i32] : vector<2xi32>", "outside"),
        (f"%r = spirv.CompositeConstruct %i, %i : (i32, i32) -> {PAIR}", "member 1 must be f32"),
        ("spirv.VectorShuffle [4 : i32, 0 : i32] %v, %v : vector<2xi32>, vector<2xi32> -> vector<2xi32>", "lane 4"),
        (f"%r = spirv.AccessChain %p[%i] : !spirv.ptr<{PAIR}, Private>, i32 -> !spirv.ptr<i32, Private>", "a constant"),
        (f'%r = spirv.Load "Private" %p ["Aligned"] : {PAIR}', "alignment"),
        ("%r = spirv.Variable : !spirv.ptr<i32, Private>", "Function storage class"),
        ('spirv.ExecutionMode @f "ContractionOff"', "directly inside spirv.module"),
        ("spirv.MemoryBarrier <Device>, <Acquire|Release>", "at most one"),
        ("%r = spirv.mlir.addressof @f : !spirv.ptr<i32, Private>", "needs a spirv.GlobalVariable"),
        ("spirv.FunctionCall @f() : () -> ()", "its type is"),
        ("spirv.mlir.selection { spirv.ReturnValue %i : i32 }", "returns (i32)"),
        ("%r = spirv.mlir.selection -> f32 { spirv.mlir.merge %i : i32 }", "has the results (f32)"),
        ("%r = spirv.Undef : !spirv.image<f32, Dim2D, NoDepth, NonArrayed>", "not supported"),
        ("%r = spirv.Undef : !spirv.coopmatrix<8x8xf32, Subgroup, MatrixA>", "not supported"),
        ("%r = spirv.INTEL.ConvertBF16ToF %i : i32 to f32", "not supported"),
        ("%r = spirv.GroupNonUniformElect <Device> : i1", "Subgroup or Workgroup"),
        ("%r = spirv.GroupNonUniformAllEqual <Workgroup> %i : i32, i1", "scope Subgroup, not"),
        ("%r = spirv.GroupFAdd <Subgroup> <Reduce> %i : i32", "f16, f32 or f64"),
        ("%r = spirv.GroupNonUniformIAdd <Subgroup> <Reduce> %i : i32 -> i64", "i64"),
        ("%r = spirv.GroupNonUniformIAdd <Subgroup> <ClusteredReduce> %i : i32 -> i32", "needs a cluster size"),
        ("%r = spirv.GroupNonUniformRotateKHR <Subgroup> %i, %i, cluster_size(%i) : i32, i32, i32 -> i32", "power of"),
        ("%r = spirv.GroupNonUniformBroadcast <Subgroup> %i, %i : i32, i32", "a constant as its id"),
        ("%r = spirv.GroupNonUniformBallotFindLSB <Subgroup> %v : vector<2xi32>, i32", "a vector of four"),
    ],
)  # fmt: skip
def test_invalid_ops_are_refused_at_their_line(line, words):
    head = f'spirv.func @f(%i: i32, %v: vector<2xi32>, %p: !spirv.ptr<{PAIR}, Private>) "None"'
    error = fails(f"{head} {{\n{line}\nspirv.Return\n}}", "")
    assert error.line == 2 and words in error.message


def test_enums_that_only_discardable_attributes_use_are_read():
    assert_round_trips("""spirv.func @f(%p: !spirv.ptr<f32, PhysicalStorageBuffer>
        {spirv.decoration = #spirv.decoration<Aliased>}, %x: f32) "None" {
      %y = spirv.FMul %x, %x {fp_fast_math_mode = #spirv.fastmath_mode<NotNaN|NSZ>} : f32
      spirv.Return
    }""")
