"""The gpu, nvvm and rocdl dialects: their syntax and their rules."""

import re

import pytest

from lowerdeck.syntax.registry import OPS
from support import assert_round_trips, fails

EVERY_OP = """
#workgroup = #gpu.address_space<workgroup>
#same = #gpu.loop_dim_map<processor = block_y, map = (d0) -> (d0), bound = (d0) -> (d0 * 2)>
#row = #nvvm.mma_layout<row>
#f64 = #nvvm.mma_type<f64>
!a = !gpu.mma_matrix<16x16xf16, "AOp">
!b = !gpu.mma_matrix<16x16xf16, "BOp">
!c = !gpu.mma_matrix<16x16xf32, "COp">
module attributes {gpu.container_module} {
  gpu.module @m <#gpu.select_object<1>>
      [#nvvm.target<chip = "sm_90a">, #nvvm.target<O = 3, chip = "sm_90", flags = {fast}>] {
    gpu.func @k(%x: f32, %v: vector<2xf16>) workgroup(%w: memref<4xf32, #workgroup> {llvm.align = 16 : i64})
        private(%p: memref<1xi8, 5>) kernel attributes {known_block_size = array<i32: 8, 1, 1>} {
      %0 = gpu.thread_id x upper_bound 8
      %1 = gpu.block_id y
      %2 = gpu.block_dim z
      %3 = gpu.grid_dim x
      %4 = gpu.global_id y
      %5 = gpu.lane_id upper_bound 32
      %6 = gpu.subgroup_id : index
      %7 = gpu.num_subgroups upper_bound 4 : index
      %8 = gpu.subgroup_size : index
      %i = arith.constant 1 : i32
      gpu.barrier
      %s:2 = gpu.shuffle up %v, %i, %i : vector<2xf16>
      %r:2 = gpu.rotate %x, 1, 16 : f32
      %b = gpu.subgroup_broadcast %x, specific_lane %i : f32
      %f = gpu.subgroup_broadcast %x, first_active_lane : f32
      %a = gpu.all_reduce maximumf %x uniform {} : (f32) -> f32
      %c = gpu.all_reduce %i {
      ^bb0(%l: i32, %h: i32):
        gpu.yield %h : i32
      } : (i32) -> i32
      %d = gpu.subgroup_reduce add %v cluster(size = 4, stride = 2) : (vector<2xf16>) -> vector<2xf16>
      %e = gpu.subgroup_reduce xor %i uniform cluster(size = 4) : (i32) -> i32
      %m = gpu.dynamic_shared_memory : memref<?xi8, #workgroup>
      gpu.printf "%d %f\\n", %i, %x : i32, f32
      gpu.printf "plain"
      gpu.return
    }
    gpu.func @matrices(%n: index, %i: i32, %x: f32, %g: memref<?xf16>, %w: memref<?xf16, 3>, %out: memref<?xf32>,
        %global: !llvm.ptr<1>, %shared: !llvm.ptr<3>, %h: vector<2xf16>, %d: f64, %sums: vector<2x2xf32>) {
      %0 = gpu.cluster_id x
      %1 = gpu.cluster_dim y
      %2 = gpu.cluster_block_id z
      %3 = gpu.cluster_dim_blocks x
      %a = gpu.subgroup_mma_load_matrix %g[%n] {leadDimension = 16 : index} : memref<?xf16> -> !a
      %b = gpu.subgroup_mma_load_matrix %g[%n] {leadDimension = 16 : index, transpose} : memref<?xf16> -> !b
      %c = gpu.subgroup_mma_constant_matrix %x : !c
      %p = gpu.subgroup_mma_compute %a, %b, %c {b_transpose} : !a, !b -> !c
      %e = gpu.subgroup_mma_extract_thread_local %p[%n] : !c -> f32
      %q = gpu.subgroup_mma_insert_thread_local %e, %c[%n] : f32, !c -> !c
      %s = gpu.subgroup_mma_elementwise addf %p, %q : (!c, !c) -> !c
      gpu.subgroup_mma_store_matrix %s, %out[%n] {leadDimension = 16 : index} : !c, memref<?xf32>
      %copy = nvgpu.device_async_copy %g[%n], %w[%n], 8, %n {bypassL1} : memref<?xf16> to memref<?xf16, 3>
      %group = nvgpu.device_async_create_group %copy
      nvgpu.device_async_wait %group {numGroups = 1 : i32}
      %l = nvgpu.ldmatrix %w[%n] {numTiles = 2 : i32, transpose = false} : memref<?xf16, 3> -> vector<2x2xf16>
      %r = nvgpu.ldmatrix %w[%n] {numTiles = 1 : i32, transpose = true} : memref<?xf16, 3> -> vector<1x2xf16>
      %m = nvgpu.mma.sync (%l, %r, %sums) {mmaShape = [16, 8, 8]}
        : (vector<2x2xf16>, vector<1x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
      %4 = nvvm.wmma.load %shared, %i {SHAPE, eltype = #f64, frag = #nvvm.mma_frag<c>, layout = #row}
        : (!llvm.ptr<3>) -> !llvm.struct<(f64, f64)>
      %5 = nvvm.wmma.mma %d, %d, %d, %d {SHAPE, eltypeA = #f64, eltypeB = #f64, layoutA = #row, layoutB = #row}
        : (f64, f64, f64, f64) -> !llvm.struct<(f64, f64)>
      nvvm.wmma.store %shared, %i, %d, %d {SHAPE, eltype = #f64, layout = #row} : !llvm.ptr<3>, f64, f64
      %6 = nvvm.mma.sync A[%h, %h] B[%h] C[%x, %x, %x, %x]
        {layoutA = #row, layoutB = #nvvm.mma_layout<col>, shape = #nvvm.shape<m = 16, n = 8, k = 8>,
         multiplicandAPtxType = #nvvm.mma_type<f16>, multiplicandBPtxType = #nvvm.mma_type<f16>}
        : (vector<2xf16>, vector<2xf16>, f32) -> !llvm.struct<(f32, f32, f32, f32)>
      %7 = nvvm.ldmatrix %shared {num = 1 : i32, layout = #row, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>,
        eltType = #nvvm.ld_st_matrix_elt_type<b16>} : (!llvm.ptr<3>) -> i32
      nvvm.cp.async.shared.global %shared, %global, 16, cache = cg : !llvm.ptr<3>, !llvm.ptr<1>
      nvvm.cp.async.shared.global %shared, %global, 4, cache = ca, %i : !llvm.ptr<3>, !llvm.ptr<1>, i32
      nvvm.cp.async.commit.group
      nvvm.cp.async.wait.group 1
      gpu.return
    }
    gpu.func @targets(%i: i32, %p: i1) -> i32 {
      REGISTERS
      %ranged = nvvm.read.ptx.sreg.tid.x range <i32, 0, 64> : i32
      nvvm.barrier0
      nvvm.barrier
      nvvm.barrier id = %i
      nvvm.bar.warp.sync %i : i32
      %s = nvvm.shfl.sync bfly %i, %i, %i, %i {return_value_and_is_valid} : i32 -> !llvm.struct<(i32, i1)>
      %v = nvvm.vote.sync ballot %i, %p -> i32
      rocdl.barrier
      rocdl.s.barrier
      %l = rocdl.mbcnt.lo %i, %i : (i32, i32) -> i32
      %h = rocdl.mbcnt.hi %i, %l : (i32, i32) -> i32
      %q = rocdl.ds_bpermute %i, %h : (i32, i32) -> i32
      %b = rocdl.ballot %p : i64
      gpu.return %q : i32
    }
  }
  gpu.binary @b <#gpu.select_object<#rocdl.target<chip = "gfx90a">>> [#gpu.object<#nvvm.target, "raw">,
    #gpu.object<#rocdl.target<chip = "gfx90a">, properties = {O = 2 : i32},
      kernels = <[#gpu.kernel_metadata<"k", !llvm.func<void (i32)>, metadata = {a = 1}>]>, assembly = "text\\00">]
  func.func @host(%n: index, %i: i32, %x: f32, %v: vector<2xf16>, %u: memref<*xf32>, %s: !llvm.ptr) {
    gpu.set_default_device %i
    gpu.host_register %u : memref<*xf32>
    %t0 = gpu.wait async
    %a, %t1 = gpu.alloc async [%t0] (%n) : memref<?xf32>
    %b = gpu.alloc host_shared (%n)[%n] : memref<?xf32, strided<[?]>, #gpu.address_space<global>>
    %t2 = gpu.memset async [%t1] %a, %x : memref<?xf32>, f32
    gpu.memcpy [%t2] %a, %a : memref<?xf32>, memref<?xf32>
    %t3 = gpu.launch_func async [%t1, %t2] @m::@k blocks in (%n, %n, %n) threads in (%n, %n, %n)
        dynamic_shared_memory_size %i args(%x : f32, %v : vector<2xf16>)
    gpu.launch_func <%s : !llvm.ptr> @b::@k blocks in (%i, %i, %i) threads in (%i, %i, %i) : i32 args(%i : i32)
    %t4 = gpu.launch async [%t3] blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
        threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) dynamic_shared_memory_size %i
        module(@mm) function(@ff) workgroup(%w: memref<4xf32, #workgroup>) private(%p: memref<1xf32>) {
      gpu.terminator
    } {note = #gpu.thread<linear_dim_0>}
    gpu.launch_func @b::@k clusters in (%n, %n, %n) blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%i : i32)
    gpu.launch clusters(%cx, %cy, %cz) in (%kx = %n, %ky = %n, %kz = %n)
        blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n) threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n)
        workgroup(%w: memref<4xf32, #workgroup>) {
      gpu.terminator
    }
    gpu.dealloc %a : memref<?xf32>
    gpu.wait [%t4]
    gpu.host_unregister %u : memref<*xf32>
    scf.parallel (%j) = (%n) to (%n) step (%n) {
    } {mapping = [#same]}
    return
  }
}""".replace("SHAPE", "m = 8 : i32, n = 8 : i32, k = 4 : i32")
_REGISTERS = [name for name in OPS if re.match(r"nvvm\.read|rocdl\.(work|grid|wave)", name)]
EVERY_OP = EVERY_OP.replace("REGISTERS", "\n".join(f"%r{i} = {name} : i32" for i, name in enumerate(_REGISTERS)))


def test_every_op_round_trips():
    assert {name for name in OPS if name.startswith(("gpu.", "nvgpu.", "nvvm.", "rocdl."))} <= set(
        re.findall(r"[\w.]+", EVERY_OP)
    )
    assert_round_trips(EVERY_OP)


_SIZES = "blocks in (%n, %n, %n) threads in (%n, %n, %n)"
_REGION = "blocks(%a, %b, %c) in (%d = %n, %e = %n, %g = %n) threads(%h, %j, %k) in (%l = %n, %o = %n, %p = %n)"


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (f"gpu.launch_func @m::@k {_SIZES} args(%x : f32)", "takes 1 (i32)"),
        (f"gpu.launch_func @m::@k {_SIZES}", "passes 0 values"),
        (f"gpu.launch_func @m::@lowered {_SIZES} args(%x : f32)", "takes 1 (i32)"),
        (f"gpu.launch_func @b::@k {_SIZES} args(%x : f32)", "takes 1 (i32)"),
        (f"gpu.launch_func @b::@other {_SIZES}", "no kernel of that binary"),
        (f"gpu.launch_func @m::@plain {_SIZES}", "not a kernel"),
        (f"gpu.launch_func @m::@missing {_SIZES}", "not defined"),
        (f"gpu.launch_func @f::@k {_SIZES}", "needs a gpu.module"),
        (f"gpu.launch_func @k {_SIZES}", "@module::@kernel"),
        (f"gpu.launch_func @m::@k {_SIZES.replace('%n', '%x')} : f32", "an index, i32 or i64"),
        ("gpu.launch_func @m::@k blocks in (%n, %n) threads in (%n, %n, %n)", "three values"),
        (f"gpu.launch_func @m::@k clusters in (%n) {_SIZES}", "three values"),
        (f"gpu.launch {_REGION} {{ gpu.terminator }} {{workgroup_attrib_attrs = [{{}}]}}", "one dictionary"),
        (f"gpu.launch {_REGION} {{ llvm.return }}", "cannot end the region"),
        (f"gpu.launch {_REGION} workgroup(%w: i32) {{ gpu.terminator }}", "needs a memref"),
        (f"gpu.launch {_REGION} private(%w: memref<i8, #gpu.address_space<global>>) {{ gpu.terminator }}", "private"),
        ("%r = gpu.alloc () : memref<?xf32>", "1 dynamic size"),
        ("%r = gpu.alloc () : memref<4xf32, strided<[?]>>", "1 symbol"),
        ("gpu.memcpy %four, %five : memref<4xf32>, memref<5xf32>", "shape differs"),
        ("gpu.memset %four, %i : memref<4xf32>, i32", "element type"),
        ("gpu.host_register %four : memref<4xf32>", "unranked"),
        ("%r = gpu.all_reduce %i {} : (i32) -> i32", "either a named operation or a region"),
        ("%r = gpu.all_reduce %i { ^b(%l: i32): gpu.yield %l : i32 } : (i32) -> i32", "two values"),
        ("%r = gpu.all_reduce %i { ^b(%l: i32, %h: i32): gpu.yield } : (i32) -> i32", "gpu.yield of one i32"),
        ("%r = gpu.all_reduce xor %x {} : (f32) -> f32", "cannot reduce f32"),
        ("%r = gpu.subgroup_reduce minnumf %i : (i32) -> i32", "cannot reduce i32"),
        ("%r = gpu.subgroup_reduce add %i cluster(size = 3) : (i32) -> i32", "power of two"),
        ("%r = gpu.subgroup_reduce add %i {cluster_stride = 2 : i32} : (i32) -> i32", "no cluster size"),
        ("%r:2 = gpu.rotate %i, 8, 8 : i32", "below its width"),
        ("%r:2 = gpu.shuffle xor %n, %i, %i : index", "an integer, a float"),
        ("%r = gpu.subgroup_broadcast %i, specific_lane : i32", "takes a lane"),
        ("%r = gpu.dynamic_shared_memory : memref<?xi8>", "workgroup"),
        ("%r = nvvm.shfl.sync up %i, %i, %i, %i : i32 -> f32", "gives i32"),
        ("nvvm.barrier id = %i number_of_threads = %i", "whole block"),
        ('%r = gpu.subgroup_mma_constant_matrix %x : !gpu.mma_matrix<16xf32, "COp">', "two sizes"),
        ('%r = gpu.subgroup_mma_constant_matrix %x : !gpu.mma_matrix<16x16xf32, "DOp">', '"COp"'),
        ("%r = nvgpu.device_async_copy %four[%n], %five[%n], 4 : memref<4xf32> to memref<5xf32>", "workgroup memory"),
        ("nvgpu.tma.async.load", "not supported"),
        ("%r = gpu.create_csr %x : f32", "not supported"),
        ("gpu.spmv", "not supported"),
        ("nvvm.wgmma.fence.aligned", "not supported"),
    ],
)
def test_a_broken_rule_is_reported_at_its_op(op, complaint):
    ir = f"""module attributes {{gpu.container_module}} {{
      func.func @f(%n: index, %i: i32, %x: f32, %four: memref<4xf32>, %five: memref<5xf32>) {{
        {op}
        return
      }}
      gpu.module @m {{
        gpu.func @k(%i: i32) kernel {{ gpu.return }}
        gpu.func @plain() {{ gpu.return }}
        llvm.func @lowered(%i: i32) attributes {{gpu.kernel}} {{ llvm.return }}
      }}
      gpu.binary @b [#gpu.object<#nvvm.target, kernels = <[#gpu.kernel_metadata<"k", !llvm.func<void (i32)>>]>, "">]
    }}"""
    error = fails(ir, "", emit=["mlir"])
    assert complaint in error.message
    assert error.line == 3


@pytest.mark.parametrize(
    ("ir", "complaint"),
    [
        ("gpu.module @m { gpu.func @k(%i: i32) -> i32 kernel { gpu.return %i : i32 } }", "cannot return values"),
        ("gpu.module @m { gpu.func @k(%i: i32) { gpu.return %i : i32 } }", "returns (i32)"),
        ("gpu.module @m { gpu.func @k(i32) { gpu.return } }", "need names"),
        ("gpu.module @m { gpu.func @k() attributes {known_grid_size = array<i32: 1>} { gpu.return } }", "three sizes"),
        ("gpu.func @k() { gpu.return }", "inside gpu.module"),
        ("gpu.module @m [#nvvm.target<O = 7>] {}", "optimisation level"),
        ("gpu.module @m [#nvvm.target<chip = 80>] {}", "cannot be 80"),
        ("gpu.binary @b []", "no object"),
        ('gpu.binary @b <#gpu.select_object<1>> [#gpu.object<#nvvm.target, "">]', "selects"),
        (f"func.func @f(%n: index) {{ gpu.launch_func @m::@k {_SIZES} return }}", "gpu.container_module"),
    ],
)
def test_a_broken_module_is_refused(ir, complaint):
    assert complaint in fails(ir, "", emit=["mlir"]).message
