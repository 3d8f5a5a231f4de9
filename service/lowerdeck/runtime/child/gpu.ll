; The cpu device's support library. The parts that a program's kernels use are linked into them, and may be inlined.
; The functions that are only declared here are in cpu_device.py.

declare void @lowerdeck.gpu.diverged(i32, i32, i32, i32, i32, i32, i32) noreturn
declare void @lowerdeck.gpu.stack_exhausted() noreturn
declare void @lowerdeck.gpu.partial_warp(i32) noreturn nomerge
declare void @lowerdeck.gpu.misaligned(i64, i32) noreturn nomerge
declare ptr @lowerdeck.gpu.stacks() memory(none)
declare i32 @lowerdeck.gpu.launched_cluster(i32) memory(none) nounwind willreturn speculatable

; The size is the same throughout a launch, so LLVM may ask for it once.
define linkonce_odr i32 @lowerdeck.gpu.cluster_size(i32 %axis) alwaysinline {
  %size = call i32 @lowerdeck.gpu.launched_cluster(i32 %axis)
  ret i32 %size
}

; ---- The scheduler. Each thread of the block is at a point: 0 at the start, -1 when done (Point in
; passes/conversion/gpu_to_cpu/phases.py), or else the number of the barrier or warp meeting where it waits.

@points = internal global [1024 x i32] zeroinitializer, align 128
@stack_tops = internal global [1024 x i32] zeroinitializer, align 128
; A warp runs until all its lanes are at a barrier or done, so these have an element for each lane only.
@meeting = internal global i32 0 ; a bit for each lane that waits for its warp, and not at a barrier
@masks = internal global <32 x i32> zeroinitializer
@offered = internal global <32 x i32> zeroinitializer
; The lanes that took part in the last meeting, and the words that they offered.
@present = internal global i32 0
@exchanged = internal global <32 x i32> zeroinitializer

define linkonce_odr void @lowerdeck.gpu.run_block(ptr %resume, ptr %parameters, i32 %threads, i32 %x, i32 %y, i32 %z) {
entry:
  %bytes = shl i32 %threads, 2
  call void @llvm.memset.p0.i32(ptr @points, i8 0, i32 %bytes, i1 false)
  br label %phase
phase:
  br label %warp
warp:
  %base = phi i32 [0, %phase], [%next_base, %warp_stopped]
  %left = sub i32 %threads, %base
  %width = call i32 @llvm.umin.i32(i32 %left, i32 32)
  %absent = sub i32 32, %width
  %lanes = lshr i32 -1, %absent
  br label %lane
lane:
  %ready = phi i32 [%lanes, %warp], [%rest, %lane], [%released, %meet]
  %number = call i32 @llvm.cttz.i32(i32 %ready, i1 true)
  %thread = add i32 %base, %number
  %point_at = getelementptr i32, ptr @points, i32 %thread
  %point = load i32, ptr %point_at
  %next_point = call i32 %resume(ptr %parameters, i32 %point, i32 %thread)
  store i32 %next_point, ptr %point_at
  %below = sub i32 %ready, 1
  %rest = and i32 %ready, %below
  %more_lanes = icmp ne i32 %rest, 0
  br i1 %more_lanes, label %lane, label %meet
meet:
  %released = call i32 @release(i32 %base, i32 %lanes, i32 %x, i32 %y, i32 %z)
  %met = icmp ne i32 %released, 0
  br i1 %met, label %lane, label %warp_stopped
warp_stopped:
  %next_base = add i32 %base, 32
  %more_warps = icmp ult i32 %next_base, %threads
  br i1 %more_warps, label %warp, label %barrier, !llvm.loop !0
barrier:
  %first = load i32, ptr @points
  br label %compare
compare:
  %other = phi i32 [0, %barrier], [%next_other, %agreed]
  %other_at = getelementptr i32, ptr @points, i32 %other
  %other_point = load i32, ptr %other_at
  %same = icmp eq i32 %other_point, %first
  br i1 %same, label %agreed, label %diverged
agreed:
  %next_other = add i32 %other, 1
  %more_others = icmp ult i32 %next_other, %threads
  br i1 %more_others, label %compare, label %together
together:
  %is_done = icmp eq i32 %first, -1
  br i1 %is_done, label %done, label %phase
diverged:
  call void @lowerdeck.gpu.diverged(i32 0, i32 %first, i32 %other, i32 %other_point, i32 %x, i32 %y, i32 %z)
  unreachable
done:
  ret void
}

; The loop over warps stays rolled: LLVM inlines the kernel only if it has a single call site.
!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}}

; Find a meeting at which every lane in its mask has arrived, unless it is done or does not exist. Returns the lanes
; that may continue, or 0 if no lane is at a meeting.
define internal i32 @release(i32 %base, i32 %lanes, i32 %x, i32 %y, i32 %z) {
entry:
  %waiting = load i32, ptr @meeting
  %anyone = icmp ne i32 %waiting, 0
  br i1 %anyone, label %search, label %nobody
search:
  %points_at = getelementptr i32, ptr @points, i32 %base
  %points = load <32 x i32>, ptr %points_at
  %masks = load <32 x i32>, ptr @masks
  %done = call i32 @equal_lanes(<32 x i32> %points, i32 -1)
  %not_done = xor i32 %done, -1
  %live = and i32 %lanes, %not_done
  br label %try
try:
  %untried = phi i32 [%waiting, %search], [%rest, %incomplete]
  ; The earliest point goes first, so that diverged lanes can reconverge.
  %candidates = bitcast i32 %untried to <32 x i1>
  %their_points = select <32 x i1> %candidates, <32 x i32> %points, <32 x i32> splat (i32 -1)
  %earliest = call i32 @llvm.vector.reduce.umin.v32i32(<32 x i32> %their_points)
  %at_earliest = call i32 @equal_lanes(<32 x i32> %their_points, i32 %earliest)
  %lane = call i32 @llvm.cttz.i32(i32 %at_earliest, i1 true)
  %point_at = getelementptr i32, ptr %points_at, i32 %lane
  %point = load i32, ptr %point_at
  %mask_at = getelementptr i32, ptr @masks, i32 %lane
  %mask = load i32, ptr %mask_at
  %same_point = call i32 @equal_lanes(<32 x i32> %points, i32 %point)
  %same_mask = call i32 @equal_lanes(<32 x i32> %masks, i32 %mask)
  %alike = and i32 %same_point, %same_mask
  %group = and i32 %alike, %waiting
  %outside = xor i32 %group, -1
  %expected = and i32 %mask, %live
  %missing = and i32 %expected, %outside
  %is_complete = icmp eq i32 %missing, 0
  br i1 %is_complete, label %complete, label %incomplete
incomplete:
  %rest = and i32 %untried, %outside
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %try, label %diverged
complete:
  %still_waiting = and i32 %waiting, %outside
  store i32 %still_waiting, ptr @meeting
  %words = load <32 x i32>, ptr @offered
  store <32 x i32> %words, ptr @exchanged
  ; An empty mask waits for no lane, and includes every lane that is already there.
  %is_open = icmp eq i32 %mask, 0
  %named = and i32 %group, %mask
  %members = select i1 %is_open, i32 %group, i32 %named
  store i32 %members, ptr @present
  ret i32 %group
diverged:
  %thread = add i32 %base, %lane
  %other_lane = call i32 @llvm.cttz.i32(i32 %missing, i1 true)
  %other = add i32 %base, %other_lane
  %other_at = getelementptr i32, ptr @points, i32 %other
  %other_point = load i32, ptr %other_at
  call void @lowerdeck.gpu.diverged(i32 %thread, i32 %point, i32 %other, i32 %other_point, i32 %x, i32 %y, i32 %z)
  unreachable
nobody:
  ret i32 0
}

define internal i32 @equal_lanes(<32 x i32> %words, i32 %word) {
  %one = insertelement <32 x i32> poison, i32 %word, i32 0
  %all = shufflevector <32 x i32> %one, <32 x i32> poison, <32 x i32> zeroinitializer
  %equal = icmp eq <32 x i32> %words, %all
  %bits = bitcast <32 x i1> %equal to i32
  ret i32 %bits
}

; ---- Meetings of a warp. A lane offers a word, is suspended, and then reads what the others offered.

define linkonce_odr void @lowerdeck.gpu.offer(i32 %lane, i32 %mask, i32 %word) {
  %others = load i32, ptr @meeting
  %bit = shl i32 1, %lane
  %waiting = or i32 %others, %bit
  store i32 %waiting, ptr @meeting
  %mask_at = getelementptr i32, ptr @masks, i32 %lane
  store i32 %mask, ptr %mask_at
  %word_at = getelementptr i32, ptr @offered, i32 %lane
  store i32 %word, ptr %word_at
  ret void
}

; shfl.sync as the PTX manual defines it. Bits 8 to 12 of %clamp mask the lane bits that name a segment of the warp,
; and bits 0 to 4 bound the source lane within the segment.
define internal i32 @segment_bits(i32 %clamp) {
  %high = lshr i32 %clamp, 8
  %bits = and i32 %high, 31
  ret i32 %bits
}

; The lane at %position in the segment that holds %lane.
define internal i32 @in_segment(i32 %lane, i32 %position, i32 %clamp) {
  %segment_bits = call i32 @segment_bits(i32 %clamp)
  %position_bits = xor i32 %segment_bits, 31
  %start = and i32 %lane, %segment_bits
  %offset = and i32 %position, %position_bits
  %result = or i32 %start, %offset
  ret i32 %result
}

; A lane whose source is out of bounds keeps its word. So does one whose source is inactive, which PTX leaves undefined.
define internal {i32, i1} @receive(i32 %lane, i32 %source, i1 %in_bounds) {
  %present = load i32, ptr @present
  %bounded = select i1 %in_bounds, i32 %source, i32 %lane
  %shifted = lshr i32 %present, %bounded
  %took_part = trunc i32 %shifted to i1
  %from = select i1 %took_part, i32 %bounded, i32 %lane
  %word_at = getelementptr i32, ptr @exchanged, i32 %from
  %word = load i32, ptr %word_at
  %with_word = insertvalue {i32, i1} poison, i32 %word, 0
  %result = insertvalue {i32, i1} %with_word, i1 %in_bounds, 1
  ret {i32, i1} %result
}

define internal {i32, i1} @receive_up_to_bound(i32 %lane, i32 %source, i32 %clamp) {
  %bound = call i32 @in_segment(i32 %lane, i32 %clamp, i32 %clamp)
  %in_bounds = icmp sle i32 %source, %bound
  %result = call {i32, i1} @receive(i32 %lane, i32 %source, i1 %in_bounds)
  ret {i32, i1} %result
}

define linkonce_odr {i32, i1} @lowerdeck.gpu.shuffle.up(i32 %lane, i32 %operand, i32 %clamp) {
  %distance = and i32 %operand, 31
  %source = sub i32 %lane, %distance
  %bound = call i32 @in_segment(i32 %lane, i32 %clamp, i32 %clamp)
  %in_bounds = icmp sge i32 %source, %bound
  %result = call {i32, i1} @receive(i32 %lane, i32 %source, i1 %in_bounds)
  ret {i32, i1} %result
}

define linkonce_odr {i32, i1} @lowerdeck.gpu.shuffle.down(i32 %lane, i32 %operand, i32 %clamp) {
  %distance = and i32 %operand, 31
  %source = add i32 %lane, %distance
  %result = call {i32, i1} @receive_up_to_bound(i32 %lane, i32 %source, i32 %clamp)
  ret {i32, i1} %result
}

define linkonce_odr {i32, i1} @lowerdeck.gpu.shuffle.bfly(i32 %lane, i32 %operand, i32 %clamp) {
  %flipped = and i32 %operand, 31
  %source = xor i32 %lane, %flipped
  %result = call {i32, i1} @receive_up_to_bound(i32 %lane, i32 %source, i32 %clamp)
  ret {i32, i1} %result
}

define linkonce_odr {i32, i1} @lowerdeck.gpu.shuffle.idx(i32 %lane, i32 %operand, i32 %clamp) {
  %source = call i32 @in_segment(i32 %lane, i32 %operand, i32 %clamp)
  %result = call {i32, i1} @receive_up_to_bound(i32 %lane, i32 %source, i32 %clamp)
  ret {i32, i1} %result
}

define linkonce_odr i32 @lowerdeck.gpu.voters() {
  %present = load i32, ptr @present
  ret i32 %present
}

define linkonce_odr i32 @lowerdeck.gpu.ballot() {
  %words = load <32 x i32>, ptr @exchanged
  %present = load i32, ptr @present
  %votes = trunc <32 x i32> %words to <32 x i1>
  %bits = bitcast <32 x i1> %votes to i32
  %result = and i32 %bits, %present
  ret i32 %result
}

; ---- Tensor cores. The tests are inlined so that a fault has the line of the op.

@tiles = internal global [5 x [1024 x double]] zeroinitializer, align 64 ; A, B, C and D by rows, and the rows of ldmatrix

define linkonce_odr void @lowerdeck.gpu.require_whole_warp() alwaysinline {
  %present = load i32, ptr @present
  %is_whole = icmp eq i32 %present, -1
  br i1 %is_whole, label %fine, label %partial
partial:
  call void @lowerdeck.gpu.partial_warp(i32 %present)
  unreachable
fine:
  ret void
}

define linkonce_odr void @lowerdeck.gpu.require_alignment(i64 %address, i32 %alignment) alwaysinline {
  %low = trunc i64 %address to i32
  %excess = urem i32 %low, %alignment
  %is_aligned = icmp eq i32 %excess, 0
  br i1 %is_aligned, label %fine, label %misaligned
misaligned:
  call void @lowerdeck.gpu.misaligned(i64 %address, i32 %alignment)
  unreachable
fine:
  ret void
}

define linkonce_odr ptr @lowerdeck.gpu.tile(i32 %number) alwaysinline {
  %tile = getelementptr [1024 x double], ptr @tiles, i32 %number
  ret ptr %tile
}

; D = A * B + C, eight columns at a time. Lane 0 goes on first after a meeting, so it does this for them all.
define linkonce_odr void @lowerdeck.gpu.multiply(i32 %lane, i32 %m, i32 %n, i32 %k) noinline {
entry:
  %b = call ptr @lowerdeck.gpu.tile(i32 1)
  %c = call ptr @lowerdeck.gpu.tile(i32 2)
  %d = call ptr @lowerdeck.gpu.tile(i32 3)
  %size = mul i32 %m, %n
  %is_first = icmp eq i32 %lane, 0
  br i1 %is_first, label %strip, label %done
strip:
  %at = phi i32 [0, %entry], [%next_at, %summed]
  %row = udiv i32 %at, %n
  %column = urem i32 %at, %n
  %row_start = mul i32 %row, %k
  %c_at = getelementptr double, ptr %c, i32 %at
  %start = load <8 x double>, ptr %c_at
  br label %term
term:
  %i = phi i32 [0, %strip], [%next_i, %term]
  %sum = phi <8 x double> [%start, %strip], [%next_sum, %term]
  %a_offset = add i32 %row_start, %i
  %a_at = getelementptr double, ptr @tiles, i32 %a_offset
  %factor = load <1 x double>, ptr %a_at
  %factors = shufflevector <1 x double> %factor, <1 x double> poison, <8 x i32> zeroinitializer
  %b_start = mul i32 %i, %n
  %b_offset = add i32 %b_start, %column
  %b_at = getelementptr double, ptr %b, i32 %b_offset
  %others = load <8 x double>, ptr %b_at
  %next_sum = call <8 x double> @llvm.fmuladd.v8f64(<8 x double> %factors, <8 x double> %others, <8 x double> %sum)
  %next_i = add i32 %i, 1
  %more_terms = icmp ult i32 %next_i, %k
  br i1 %more_terms, label %term, label %summed
summed:
  %d_at = getelementptr double, ptr %d, i32 %at
  store <8 x double> %next_sum, ptr %d_at
  %next_at = add i32 %at, 8
  %more_strips = icmp ult i32 %next_at, %size
  br i1 %more_strips, label %strip, label %done
done:
  ret void
}

; ---- A stack of 16 KiB for each thread that can be suspended, for dynamic allocas.

define internal ptr @stack_of(i32 %thread) {
  %stacks = call ptr @lowerdeck.gpu.stacks()
  %stack = getelementptr [16384 x i8], ptr %stacks, i32 %thread
  ret ptr %stack
}

define linkonce_odr ptr @lowerdeck.gpu.stack_save(i32 %thread) {
  %top_at = getelementptr i32, ptr @stack_tops, i32 %thread
  %top = load i32, ptr %top_at
  %state = inttoptr i32 %top to ptr
  ret ptr %state
}

define linkonce_odr void @lowerdeck.gpu.stack_restore(i32 %thread, ptr %state) {
  %top_at = getelementptr i32, ptr @stack_tops, i32 %thread
  %top = ptrtoint ptr %state to i32
  store i32 %top, ptr %top_at
  ret void
}

; It is inlined so that a fault has the line of the alloca.
define linkonce_odr ptr @lowerdeck.gpu.stack_allocate(i32 %thread, i64 %count, i64 %size, i64 %alignment) alwaysinline {
  %top_at = getelementptr i32, ptr @stack_tops, i32 %thread
  %top32 = load i32, ptr %top_at
  %top = zext i32 %top32 to i64
  %slack = sub i64 %alignment, 1
  %raised = add i64 %top, %slack
  %high_bits = xor i64 %slack, -1
  %start = and i64 %raised, %high_bits
  %bytes = call i64 @llvm.umul.fix.sat.i64(i64 %count, i64 %size, i32 0)
  %end = call i64 @llvm.uadd.sat.i64(i64 %start, i64 %bytes)
  %fits = icmp ule i64 %end, 16384
  br i1 %fits, label %fine, label %exhausted
exhausted:
  call void @lowerdeck.gpu.stack_exhausted()
  unreachable
fine:
  %end32 = trunc i64 %end to i32
  store i32 %end32, ptr %top_at
  %stack = call ptr @stack_of(i32 %thread)
  %memory = getelementptr i8, ptr %stack, i64 %start
  ret ptr %memory
}

; ---- The libdevice functions that have no equivalent in libm.

define linkonce_odr float @__nv_rsqrtf(float %x) {
  %wide = fpext float %x to double
  %exact = call double @__nv_rsqrt(double %wide)
  %result = fptrunc double %exact to float
  ret float %result
}

define linkonce_odr double @__nv_rsqrt(double %x) {
  %root = call double @llvm.sqrt.f64(double %x)
  %result = fdiv double 1.0, %root
  ret double %result
}

define linkonce_odr float @__nv_powif(float %x, i32 %n) {
  %wide = fpext float %x to double
  %exact = call double @__nv_powi(double %wide, i32 %n)
  %result = fptrunc double %exact to float
  ret float %result
}

define linkonce_odr double @__nv_powi(double %x, i32 %n) {
  %power = sitofp i32 %n to double
  %result = call double @llvm.pow.f64(double %x, double %power)
  ret double %result
}

define linkonce_odr float @__nv_fast_fdividef(float %x, float %y) {
  %result = fdiv float %x, %y
  ret float %result
}

define linkonce_odr i32 @__nv_abs(i32 %x) {
  %result = call i32 @llvm.abs.i32(i32 %x, i1 false)
  ret i32 %result
}

define linkonce_odr i64 @__nv_llabs(i64 %x) {
  %result = call i64 @llvm.abs.i64(i64 %x, i1 false)
  ret i64 %result
}
