"""Programs in old spellings, each with what `main` returns or prints."""

STD_2019 = r"""
#next = (d0) -> (d0 + 1)
#even = (d0) : (d0 mod 2 == 0)
#window = (d0, d1)[s0, s1, s2] -> (d0 * s1 + s0 + d1 * s2)
!grid = type memref<4x6xi32>
func @twice(%x: i32) -> i32 {
  %one = constant 1 : i32
  %y = shlis %x, %one : i32
  return %y : i32
}
func @main() -> (i32, i32, i32, index, i32, i32, i32, i32) {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %c2 = constant 2 : index
  %c6 = constant 6 : index
  %m = alloc() : !grid
  affine.for %i = 0 to (d0) -> (d0 * 2)(%c2) {
    loop.for %j = %c0 to %c6 step %c1 {
      %row = muli %i, %c6 : index
      %flat = std.addi %row, %j : index
      %v = index_cast %flat : index to i32
      store %v, %m[%i, %j] : !grid
      "loop.terminator"() : () -> ()
    }
    affine.if #even(%i) {
      %below = affine.apply #next(%i)
      %mark = index_cast %below : index to i32
      store %mark, %m[%i, %c0] : !grid
    }
  }
  %marked = load %m[%c2, %c0] : !grid
  %moving = subview %m[%c1, %c1][%c2, %c2][%c1, %c2] : !grid to memref<?x?xi32, #window>
  %a = load %moving[%c1, %c1] : memref<?x?xi32, offset: ?, strides: [?, ?]>
  %fixed = subview %m[][][] : !grid to memref<2x2xi32, (d0, d1) -> (d0 * 12 + d1 * 2 + 7)>
  %b = load %fixed[%c1, %c1] : memref<2x2xi32, offset: 7, strides: [12, 2]>
  %n = dim %moving, 1 : memref<?x?xi32, #window>
  %minus = constant -7 : i32
  %two = constant 2 : i32
  %q = divis %minus, %two : i32
  %r = remiu %minus, %two : i32
  %f = constant @twice : (i32) -> i32
  %less = cmpi "slt", %q, %r : i32
  cond_br %less, ^done(%q : i32), ^done(%r : i32)
^done(%least: i32):
  %d = call_indirect %f(%least) : (i32) -> i32
  %mask = constant dense<[true, false]> : vector<2xi1>
  %qs = splat %q : vector<2xi32>
  %rs = splat %r : vector<2xi32>
  %mixed = select %mask, %qs, %rs : vector<2xi32>
  %first = vector.extractelement %mixed[0 : i32] : vector<2xi32>
  %second = vector.extract %mixed[1 : i32] : vector<2xi32>
  %sum = addi %first, %second : i32
  dealloc %m : !grid
  return %marked, %a, %b, %n, %q, %r, %d, %sum : i32, i32, i32, index, i32, i32, i32, i32
}
"""

# The offset of a view counted elements; a year later the same operand counted bytes.
VIEWS_2019 = r"""
func @main() -> (i32, i32, i32) {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %c4 = constant 4 : index
  %c16 = constant 16 : index
  %bytes = alloc() : memref<64xi8>
  %all = view %bytes[][] : memref<64xi8> to memref<16xi32>
  loop.for %i = %c0 to %c16 step %c1 {
    %v = index_cast %i : index to i32
    store %v, %all[%i] : memref<16xi32>
  }
  %rows = view %bytes[%c4][%c4] : memref<64xi8> to memref<2x?xi32, (d0, d1)[s0, s1] -> (d0 * s1 + d1 + s0)>
  %a = load %rows[%c1, %c1] : memref<2x?xi32, (d0, d1)[s0, s1] -> (d0 * s1 + d1 + s0)>
  %tail = view %bytes[][] : memref<64xi8> to memref<4xi32, (d0) -> (d0 + 3)>
  %b = load %tail[%c1] : memref<4xi32, (d0) -> (d0 + 3)>
  %shifted = view %bytes[%c4][] : memref<64xi8> to memref<4xi32>
  %c = load %shifted[%c1] : memref<4xi32>
  return %a, %b, %c : i32, i32, i32
}
"""

GENERIC_2019 = r"""
"module"() ({
  "func"() ({
    %c3 = "std.constant"() {value = 3 : index} : () -> index
    %c0 = "std.constant"() {value = 0 : index} : () -> index
    %m = "std.alloc"(%c3) : (index) -> memref<?xi32>
    %n = "std.dim"(%m) {index = 0 : i64} : (memref<?xi32>) -> index
    "affine.for"(%c3) ({
    ^bb0(%i: index):
      %five = "std.constant"() {value = 5 : i32} : () -> i32
      "std.store"(%five, %m, %i) : (i32, memref<?xi32>, index) -> ()
      "affine.terminator"() : () -> ()
    }) {lower_bound = () -> (0), upper_bound = ()[s0] -> (s0), step = 1 : index} : (index) -> ()
    %nine = "std.constant"() {value = 9 : i32} : () -> i32
    %was = "std.atomic_rmw"(%nine, %m, %c0) {kind = 2 : i64} : (i32, memref<?xi32>, index) -> i32
    %v = "std.load"(%m, %c0) : (memref<?xi32>, index) -> i32
    %same = "std.cmpi"(%n, %c3) {predicate = 0 : i64} : (index, index) -> i1
    "std.cond_br"(%same)[^yes(%v : i32), ^no] : (i1) -> ()
  ^no:
    "std.br"()[^yes(%was : i32)] : () -> ()
  ^yes(%r: i32):
    "std.return"(%r, %n) : (i32, index) -> ()
  }) {sym_name = "main", type = () -> (i32, index)} : () -> ()
  "module_terminator"() : () -> ()
}) : () -> ()
"""

LOOPS_2021 = r"""
global_memref "private" constant @table : memref<3x4xf32> =
  dense<[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [9.0, 10.0, 11.0, 12.0]]>
func @main() -> (f32, f32, f32, f32, f32, f32) {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %c4 = constant 4 : index
  %zero = constant 0.0 : f32
  %one = constant 1.0 : f32
  %t = get_global_memref @table : memref<3x4xf32>
  %lower = subview %t[1][2][1] : memref<3x4xf32> to memref<2x4xf32, offset: 4, strides: [4, 1]>
  assume_alignment %lower, 4096 : memref<2x4xf32, offset: 4, strides: [4, 1]>
  %sum, %product = scf.parallel (%j) = (%c0) to (%c4) step (%c1) init (%zero, %one) -> (f32, f32) {
    %x = load %lower[%c0, %j] : memref<2x4xf32, offset: 4, strides: [4, 1]>
    scf.reduce(%x) : f32 {
    ^bb0(%a: f32, %b: f32):
      %y = addf %a, %b : f32
      scf.reduce.return %y : f32
    }
    %y = load %t[%c0, %j] : memref<3x4xf32>
    scf.reduce(%y) : f32 {
    ^bb0(%a: f32, %b: f32):
      %z = mulf %a, %b : f32
      scf.reduce.return %z : f32
    }
    scf.yield
  }
  %any = memref_cast %t : memref<3x4xf32> to memref<3x?xf32>
  %split = memref.expand_shape %any [[0], [1, 2]] : memref<3x?xf32> into memref<3x?x2xf32>
  %e = load %split[%c1, %c1, %c1] : memref<3x?x2xf32>
  %cell = alloca() : memref<f32>
  store %one, %cell[] : memref<f32>
  %was = atomic_rmw "maxf" %e, %cell[] : (f32, memref<f32>) -> f32
  %most = load %cell[] : memref<f32>
  %nan = constant 0x7FC00000 : f32
  %spread = arith.maxf %nan, %one : f32
  %root = sqrt %one : f32
  %up = ceilf %root : f32
  return %sum, %product, %e, %most, %spread, %up : f32, f32, f32, f32, f32, f32
}
"""

QUOTED_LLVM_2020 = r"""
llvm.mlir.global internal constant @format("%d %.1f\0A\00")
llvm.func @printf(!llvm<"i8*">, ...) -> !llvm.i32
llvm.func @half(%x: !llvm.double) -> !llvm.double {
  %h = llvm.mlir.constant(0.5 : f64) : !llvm.double
  %y = llvm.fmul %x, %h : !llvm.double
  llvm.return %y : !llvm.double
}
llvm.func @main() {
  %0 = llvm.mlir.constant(0 : i32) : !llvm.i32
  %1 = llvm.mlir.constant(1 : i32) : !llvm.i32
  %nine = llvm.mlir.constant(9.0 : f64) : !llvm.double
  %pair = llvm.alloca %1 x !llvm<"{ i32, [2 x double] }"> : (!llvm.i32) -> !llvm<"{ i32, [2 x double] }*">
  %head = llvm.bitcast %pair : !llvm<"{ i32, [2 x double] }*"> to !llvm<"i32*">
  llvm.store %1, %head : !llvm<"i32*">
  %last = llvm.getelementptr %pair[%0, %1, %1]
    : (!llvm<"{ i32, [2 x double] }*">, !llvm.i32, !llvm.i32, !llvm.i32) -> !llvm<"double*">
  llvm.store %nine, %last : !llvm<"double*">
  %old = llvm.atomicrmw add %head, %1 monotonic : !llvm.i32
  %whole = llvm.load %pair : !llvm<"{ i32, [2 x double] }*">
  %count = llvm.extractvalue %whole[0 : index] : !llvm<"{ i32, [2 x double] }">
  %x = llvm.extractvalue %whole[1 : index, 1 : index] : !llvm<"{ i32, [2 x double] }">
  %lanes = llvm.mlir.undef : !llvm<"<2 x double>">
  %set = llvm.insertelement %x, %lanes[%0 : !llvm.i32] : !llvm<"<2 x double>">
  %both = llvm.shufflevector %set, %set [0 : i32, 0 : i32] : !llvm<"<2 x double>">, !llvm<"<2 x double>">
  %again = llvm.extractelement %both[%1 : !llvm.i32] : !llvm<"<2 x double>">
  %f = llvm.mlir.constant(@half) : !llvm<"double (double)*">
  %y = llvm.call %f(%again) : (!llvm.double) -> !llvm.double
  %g = llvm.mlir.addressof @format : !llvm<"[9 x i8]*">
  %s = llvm.getelementptr %g[%0, %0] : (!llvm<"[9 x i8]*">, !llvm.i32, !llvm.i32) -> !llvm<"i8*">
  %n = llvm.call @printf(%s, %count, %y) : (!llvm<"i8*">, !llvm.i32, !llvm.double) -> !llvm.i32
  llvm.return
}
"""

TYPED_POINTERS_2022 = r"""
!node = !llvm.struct<"node", (i64, ptr<struct<"node">>)>
!link = !llvm.ptr<!node>
llvm.func @main() -> i64 {
  %one = llvm.mlir.constant(1 : i64) : i64
  %two = llvm.mlir.constant(2 : i64) : i64
  %sixteen = llvm.mlir.constant(16 : i64) : i64
  %no = llvm.mlir.constant(false) : i1
  %null = llvm.mlir.null : !link
  %first = "llvm.alloca"(%two) : (i64) -> !link
  %second = "llvm.getelementptr"(%first, %one) : (!link, i64) -> !link
  %value = llvm.getelementptr %first[0, 0] : (!link) -> !llvm.ptr<i64>
  llvm.store %sixteen, %value : !llvm.ptr<i64>
  %next = llvm.getelementptr %first[0, 1] : (!link) -> !llvm.ptr<!link>
  llvm.store %second, %next : !llvm.ptr<!link>
  "llvm.intr.memcpy"(%second, %first, %sixteen, %no) : (!link, !link, i64, i1) -> ()
  %followed = llvm.load %next : !llvm.ptr<!link>
  %node = llvm.load %followed : !link
  %copied = llvm.extractvalue %node[0] : !node
  %zeros = "llvm.intr.cttz"(%copied, %no) : (i64, i1) -> i64
  %lanes = llvm.mlir.constant(dense<[3, 4]> : vector<2xi64>) : !llvm.vec<2 x i64>
  %seven = "llvm.intr.experimental.vector.reduce.add"(%lanes) : (!llvm.vec<2 x i64>) -> i64
  %total = llvm.add %zeros, %seven : i64
  llvm.return %total : i64
}
"""

VECTORS_2021 = r"""
func @print_i32(i32)
func @print_newline()
func @main() {
  %c0 = constant 0 : index
  %v = constant dense<[5, -9, 7, 2]> : vector<4xi32>
  %most = vector.reduction "max", %v : vector<4xi32> into i32
  call @print_i32(%most) : (i32) -> ()
  call @print_newline() : () -> ()
  %last = constant -1 : i2
  %picked = vector.extractelement %v[%last : i2] : vector<4xi32>
  %changed = vector.insertelement %picked, %v[%c0 : index] : vector<4xi32>
  vector.print %changed : vector<4xi32>
  %square = vector.shape_cast %v : vector<4xi32> to vector<2x2xi32>
  %least = vector.multi_reduction #vector.kind<min>, %square [1] : vector<2x2xi32> to vector<2xi32>
  vector.print %least : vector<2xi32>
  %m = alloc() : memref<4xi32>
  vector.transfer_write %v, %m[%c0] {masked = [false]} : vector<4xi32>, memref<4xi32>
  %mask = vector.constant_mask [3] : vector<4xi1>
  %sevens = vector.splat %most : vector<4xi32>
  %part = vector.maskedload %m, %mask, %sevens : memref<4xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  vector.print %part : vector<4xi32>
  %order = constant dense<[3, 2, 1, 0]> : vector<4xi32>
  %back = vector.gather %m, %order, %mask, %sevens
    : (memref<4xi32>, vector<4xi32>, vector<4xi1>, vector<4xi32>) -> vector<4xi32>
  vector.print %back : vector<4xi32>
  %wide = constant dense<[1, 2, 3, 4, 5, 6]> : vector<6xi32>
  %flipped = vector.flat_transpose %wide {rows = 2 : i32, columns = 3 : i32} : vector<6xi32> -> vector<6xi32>
  %product = vector.matrix_multiply %v, %wide {lhs_rows = 2 : i32, lhs_columns = 2 : i32, rhs_columns = 3 : i32}
    : (vector<4xi32>, vector<6xi32>) -> vector<6xi32>
  vector.print %flipped : vector<6xi32>
  vector.print %product : vector<6xi32>
  return
}
"""
VECTORS_PRINT = """\
7
( 2, -9, 7, 2 )
( -9, 2 )
( 5, -9, 7, 7 )
( 2, 7, -9, 7 )
( 1, 3, 5, 2, 4, 6 )
( 19, -5, 43, -19, 67, -33 )
"""

LINALG_2020 = r"""
#same = affine_map<(i, j) -> (i, j)>
func @main() -> (f32, f32) {
  %c0 = constant 0 : index
  %c1 = constant 1 : index
  %two = constant 2.0 : f32
  %a = alloc() : memref<2x2xf32>
  %b = alloc() : memref<2x2xf32>
  %c = alloc() : memref<2x2xf32>
  linalg.fill(%a, %two) : memref<2x2xf32>, f32
  linalg.fill(%two, %c) : f32, memref<2x2xf32>
  linalg.indexed_generic {args_in = 1, args_out = 1, indexing_maps = [#same, #same],
                          iterator_types = ["parallel", "parallel"]} %a, %b {
  ^bb0(%i: index, %j: index, %x: f32, %unused: f32):
    %n = index_cast %j : index to i32
    %f = sitofp %n : i32 to f32
    %y = addf %x, %f : f32
    linalg.yield %y : f32
  } : memref<2x2xf32>, memref<2x2xf32>
  linalg.matmul(%a, %b, %c) : memref<2x2xf32>, memref<2x2xf32>, memref<2x2xf32>
  linalg.copy(%c, %a) : memref<2x2xf32>, memref<2x2xf32>
  linalg.matmul_transpose_a ins(%b, %b : memref<2x2xf32>, memref<2x2xf32>) outs(%a : memref<2x2xf32>)
  %left = load %a[%c1, %c0] : memref<2x2xf32>
  %right = load %a[%c1, %c1] : memref<2x2xf32>
  return %left, %right : f32, f32
}
"""

# Thread t has t - 1. The maximum compared without sign, so it is -1 and not 2.
GPU_2019 = r"""
module attributes {gpu.container_module} {
  module @kernels attributes {gpu.kernel_module} {
    func @lower(%m: memref<4xi32>) attributes {gpu.kernel} {
      %t = "gpu.thread_id"() {dimension = "x"} : () -> index
      %v = index_cast %t : index to i32
      %one = constant 1 : i32
      %w = subi %v, %one : i32
      store %w, %m[%t] : memref<4xi32>
      return
    }
  }
  func @main() -> (i32, i32) {
    %c0 = constant 0 : index
    %c1 = constant 1 : index
    %c4 = constant 4 : index
    %m = alloc() : memref<4xi32>
    %out = alloc() : memref<4xi32>
    "gpu.launch_func"(%c1, %c1, %c1, %c4, %c1, %c1, %m) {kernel = "lower", kernel_module = @kernels}
      : (index, index, index, index, index, index, memref<4xi32>) -> ()
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c1, %sz = %c1)
               args(%from = %m, %to = %out) : memref<4xi32>, memref<4xi32> {
      %x = load %from[%tx] : memref<4xi32>
      %most = "gpu.all_reduce"(%x) ({}) {op = "max"} : (i32) -> i32
      store %most, %to[%tx] : memref<4xi32>
      %one = constant 1 : i32
      %four = constant 4 : i32
      %other, %valid = gpu.shuffle %x, %one, %four xor : i32
      store %other, %from[%tx] : memref<4xi32>
      gpu.return
    }
    %most = load %out[%c1] : memref<4xi32>
    %swapped = load %m[%c1] : memref<4xi32>
    return %most, %swapped : i32, i32
  }
}
"""

SPV_2020 = r"""
func @main() -> (f32, i32) {
  %zero = spv.constant 0 : i32
  %one = spv.constant 1 : i32
  %x = spv.constant -2.5 : f32
  %slot = spv.Variable : !spv.ptr<!spv.struct<i32 [0], !spv.array<2 x f32 [4]> [4]>, Function>
  %cell = spv.AccessChain %slot[%one, %one] : !spv.ptr<!spv.struct<i32 [0], !spv.array<2 x f32 [4]> [4]>, Function>
  %size = spv.GLSL.FAbs %x : f32
  spv.Store "Function" %cell, %size : f32
  %y = spv.Load "Function" %cell : f32
  %pair = spv.CompositeConstruct %x, %y : vector<2xf32>
  %turned = spv.VectorShuffle [1 : i32, 0 : i32] %pair : vector<2xf32>, %pair : vector<2xf32> -> vector<2xf32>
  %z = spv.CompositeExtract %turned[0 : i32] : vector<2xf32>
  %bits = spv.Bitcast %z from f32 to i32
  return %z, %bits : f32, i32
}
"""

SPV_MODULES = r"""
module attributes {spv.target_env = #spv.target_env<#spv.vce<v1.0, [Shader], []>, {subgroup_size = 16 : i32}>} {
  spv.module "Logical" "GLSL450" {
    spv.globalVariable @count bind(0, 1) : !spv.ptr<!spv.struct<i32 [0]>, StorageBuffer>
    spv.specConstant @step = 3 : i32
    func @tick() attributes {spv.entry_point_abi = {local_size = dense<1> : vector<3xi32>}} {
      %zero = spv.constant 0 : i32
      %buffer = spv._address_of @count : !spv.ptr<!spv.struct<i32 [0]>, StorageBuffer>
      %cell = spv.AccessChain %buffer[%zero] : !spv.ptr<!spv.struct<i32 [0]>, StorageBuffer>, i32
      %by = spv._reference_of @step : i32
      %old = spv.AtomicIAdd "Device" "None" %cell, %by : !spv.ptr<i32, StorageBuffer>
      spv.ControlBarrier "Workgroup", "Device", "Acquire|UniformMemory"
      spv.MemoryBarrier Device, Release|UniformMemory
      spv.selection {
        spv.Branch ^merge
      ^merge:
        spv._merge
      }
      spv.Return
    }
    spv._module_end
  } attributes {capabilities = ["Shader"], extensions = ["SPV_KHR_storage_buffer_storage_class"]}
}
"""

ODDS_AND_ENDS = r"""
module attributes {gpu.container_module} {
  llvm.func @start() {
    llvm.return
  }
  llvm.mlir.global_ctors {ctors = [@start], priorities = [0 : i32]}
  llvm.func @swap(%p: !llvm.ptr<i32, 1> {llvm.noalias = false}, %q: !llvm.ptr<i8> {llvm.noalias = true}, %v: i32) {
    llvm.intr.lifetime.end 4, %q : !llvm.ptr<i8>
    %0 = llvm.cmpxchg %p, %v, %v acq_rel monotonic : i32
    %1 = nvvm.shfl.sync.bfly %v, %v, %v, %v {return_value_and_is_valid} : !llvm.struct<(i32, i1)>
    %2 = llvm.extractvalue %1[1] : !llvm.struct<(i32, i1)>
    %3 = nvvm.vote.ballot.sync %v, %2 : i32
    llvm.return
  }
  func @spread(%m: memref<8xf32>, %n: index, %v: f32) {
    %part = "std.subview"(%m, %n) {static_offsets = [2], static_sizes = [-1], static_strides = [1],
                                   operand_segment_sizes = dense<[1, 0, 1, 0]> : vector<4xi32>}
      : (memref<8xf32>, index) -> memref<?xf32, offset: ?, strides: [?]>
    scf.parallel (%i) = (%n) to (%n) step (%n) {
    } {mapping = [{processor = 3, map = affine_map<(d0) -> (d0)>, bound = affine_map<(d0) -> (d0)>}]}
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n)
               threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
      %least = gpu.all_reduce min %v {} : (f32) -> f32
      gpu.printf "%f" %least : f32
      gpu.terminator
    }
    return
  }
}
"""

RESULTS = {
    "std": (STD_2019, [3, 15, 21, 2, -3, 1, -6, -2]),
    "views": (VIEWS_2019, [9, 4, 2]),
    "generic": (GENERIC_2019, [9, 3]),
    "loops": (LOOPS_2021, [26.0, 24.0, 8.0, 8.0, "nan", 1.0]),
    "typed pointers": (TYPED_POINTERS_2022, [11]),
    "linalg": (LINALG_2020, [22.0, 32.0]),
    "gpu": (GPU_2019, [-1, -1]),
    "spv": (SPV_2020, [2.5, 0x40200000]),
}
OUTPUT = {"quoted llvm": (QUOTED_LLVM_2020, "2 4.5\n"), "vectors": (VECTORS_2021, VECTORS_PRINT)}
EVERY = [*(ir for ir, _ in (*RESULTS.values(), *OUTPUT.values())), SPV_MODULES, ODDS_AND_ENDS]
