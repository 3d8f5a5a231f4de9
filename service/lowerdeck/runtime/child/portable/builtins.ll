; The built-in functions, for code that leaves the sandbox. They print what support.ll and utilities.py print.
; SIZE is the target's size_t, INDEX the program's index type, and WRITE the name of POSIX's write.

declare ptr @malloc(SIZE)
declare ptr @aligned_alloc(SIZE, SIZE)
declare void @free(ptr)
declare i32 @printf(ptr, ...)
declare i32 @snprintf(ptr, SIZE, ptr, ...)
declare i32 @fflush(ptr)
declare void @abort() noreturn
declare SIZE @WRITE(i32, ptr, SIZE)
declare i32 @timespec_get(ptr, i32)

; A failed assertion is puts and then abort, which would drop the buffered message.
define void @lowerdeck.abort() noreturn {
  call i32 @fflush(ptr null)
  call void @abort()
  unreachable
}

define i64 @nanoTime() {
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %fraction_at = getelementptr i64, ptr %time, i32 1
  %narrow = load i32, ptr %fraction_at
  %fraction = zext i32 %narrow to i64
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %fraction
  ret i64 %sum
}

define double @rtclock() {
  %ticks = call i64 @nanoTime()
  %real = sitofp i64 %ticks to double
  %seconds = fdiv double %real, 1.0e9
  ret double %seconds
}

; ---- Random numbers: mt19937, whose state is 624 words and a position, behind libstdc++'s uniform distribution.

define ptr @rtsrand(i64 %seed) {
entry:
  %state = call ptr @malloc(SIZE 2500)
  %first = trunc i64 %seed to i32
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %word = phi i32 [%first, %entry], [%following, %loop]
  %at = getelementptr i32, ptr %state, i32 %i
  store i32 %word, ptr %at
  %next = add i32 %i, 1
  %top = lshr i32 %word, 30
  %mixed = xor i32 %word, %top
  %scaled = mul i32 %mixed, 1812433253
  %following = add i32 %scaled, %next
  %more = icmp ult i32 %next, 624
  br i1 %more, label %loop, label %done
done:
  %position = getelementptr i32, ptr %state, i32 624
  store i32 0, ptr %position
  ret ptr %state
}

define internal i64 @random_word(ptr %state) {
  %position = getelementptr i32, ptr %state, i32 624
  %i = load i32, ptr %position
  %i1 = add i32 %i, 1
  %next = urem i32 %i1, 624
  %i397 = add i32 %i, 397
  %far = urem i32 %i397, 624
  store i32 %next, ptr %position
  %at = getelementptr i32, ptr %state, i32 %i
  %next_at = getelementptr i32, ptr %state, i32 %next
  %far_at = getelementptr i32, ptr %state, i32 %far
  %own = load i32, ptr %at
  %neighbour = load i32, ptr %next_at
  %distant = load i32, ptr %far_at
  %upper = and i32 %own, u0x80000000
  %lower = and i32 %neighbour, u0x7FFFFFFF
  %joined = or i32 %upper, %lower
  %halved = lshr i32 %joined, 1
  %is_odd = trunc i32 %joined to i1
  %matrix = select i1 %is_odd, i32 u0x9908B0DF, i32 0
  %twisted = xor i32 %halved, %matrix
  %y0 = xor i32 %distant, %twisted
  store i32 %y0, ptr %at
  %s0 = lshr i32 %y0, 11
  %y1 = xor i32 %y0, %s0
  %s1 = shl i32 %y1, 7
  %m1 = and i32 %s1, u0x9D2C5680
  %y2 = xor i32 %y1, %m1
  %s2 = shl i32 %y2, 15
  %m2 = and i32 %s2, u0xEFC60000
  %y3 = xor i32 %y2, %m2
  %s3 = lshr i32 %y3, 18
  %y4 = xor i32 %y3, %s3
  %word = zext i32 %y4 to i64
  ret i64 %word
}

define i64 @rtrand(ptr %state, i64 %highest) {
  %top = lshr i64 %highest, 32
  %is_wide = icmp ne i64 %top, 0
  br i1 %is_wide, label %wide, label %narrow
wide:
  %high = call i64 @rtrand(ptr %state, i64 %top)
  %low = call i64 @random_word(ptr %state)
  %shifted = shl i64 %high, 32
  %joined = or i64 %shifted, %low
  %is_past = icmp ugt i64 %joined, %highest
  br i1 %is_past, label %wide, label %wide_done
wide_done:
  ret i64 %joined
narrow:
  %choices = add i64 %highest, 1
  %word = call i64 @random_word(ptr %state)
  %scaled = mul i64 %word, %choices
  %fraction = and i64 %scaled, u0xFFFFFFFF
  %threshold = urem i64 u0x100000000, %choices
  %is_biased = icmp ult i64 %fraction, %threshold
  br i1 %is_biased, label %narrow, label %narrow_done
narrow_done:
  %drawn = lshr i64 %scaled, 32
  ret i64 %drawn
}

define void @rtdrand(ptr %state) {
  call void @free(ptr %state)
  ret void
}

; ---- Ranked descriptors. Extent `n` is a size below the rank, and a stride from there on.

%descriptor = type { ptr, ptr, INDEX, [0 x INDEX] }
%unranked = type { INDEX, ptr }

define internal INDEX @extent(ptr %memref, INDEX %n) {
  %at = getelementptr %descriptor, ptr %memref, i32 0, i32 3, INDEX %n
  %extent = load INDEX, ptr %at
  ret INDEX %extent
}

define internal INDEX @stride(ptr %memref, INDEX %rank, INDEX %axis) {
  %n = add INDEX %rank, %axis
  %stride = call INDEX @extent(ptr %memref, INDEX %n)
  ret INDEX %stride
}

define internal INDEX @offset(ptr %memref) {
  %at = getelementptr %descriptor, ptr %memref, i32 0, i32 2
  %offset = load INDEX, ptr %at
  ret INDEX %offset
}

define internal ptr @element(ptr %memref, INDEX %position, INDEX %bytes) {
  %at = getelementptr %descriptor, ptr %memref, i32 0, i32 1
  %aligned = load ptr, ptr %at
  %distance = mul INDEX %position, %bytes
  %element = getelementptr i8, ptr %aligned, INDEX %distance
  ret ptr %element
}

define internal void @copy(INDEX %bytes, INDEX %rank, INDEX %axis, ptr %a, INDEX %from, ptr %b, INDEX %to) {
entry:
  %source = call ptr @element(ptr %a, INDEX %from, INDEX %bytes)
  %target = call ptr @element(ptr %b, INDEX %to, INDEX %bytes)
  %is_scalar = icmp sge INDEX %axis, %rank
  br i1 %is_scalar, label %move, label %dimension
dimension:
  %size = call INDEX @extent(ptr %a, INDEX %axis)
  %from_step = call INDEX @stride(ptr %a, INDEX %rank, INDEX %axis)
  %to_step = call INDEX @stride(ptr %b, INDEX %rank, INDEX %axis)
  %inner = add INDEX %axis, 1
  %is_last = icmp eq INDEX %inner, %rank
  %from_dense = icmp eq INDEX %from_step, 1
  %to_dense = icmp eq INDEX %to_step, 1
  %is_dense = and i1 %from_dense, %to_dense
  %is_row = and i1 %is_last, %is_dense
  br i1 %is_row, label %move, label %test
move:
  %count = phi INDEX [1, %entry], [%size, %dimension]
  %length = mul INDEX %count, %bytes
  call void @llvm.memmove.p0.p0.INDEX(ptr %target, ptr %source, INDEX %length, i1 false)
  ret void
test:
  %i = phi INDEX [0, %dimension], [%next, %body]
  %f = phi INDEX [%from, %dimension], [%next_f, %body]
  %t = phi INDEX [%to, %dimension], [%next_t, %body]
  %more = icmp slt INDEX %i, %size
  br i1 %more, label %body, label %done
body:
  call void @copy(INDEX %bytes, INDEX %rank, INDEX %inner, ptr %a, INDEX %f, ptr %b, INDEX %t)
  %next = add INDEX %i, 1
  %next_f = add INDEX %f, %from_step
  %next_t = add INDEX %t, %to_step
  br label %test
done:
  ret void
}

define void @memrefCopy(INDEX %bytes, ptr %source_at, ptr %target_at) {
  %source = load %unranked, ptr %source_at
  %target = load %unranked, ptr %target_at
  %rank = extractvalue %unranked %source, 0
  %a = extractvalue %unranked %source, 1
  %b = extractvalue %unranked %target, 1
  %from = call INDEX @offset(ptr %a)
  %to = call INDEX @offset(ptr %b)
  call void @copy(INDEX %bytes, INDEX %rank, INDEX 0, ptr %a, INDEX %from, ptr %b, INDEX %to)
  ret void
}

; ---- Printing. The line `say STREAM "FORMAT", ARGUMENTS` is a printf, to standard error if STREAM is true.

; Standard error's FILE has no portable name.
define internal void @put_error(ptr %text, i32 %length) {
  %wide = zext i32 %length to i64
  %bytes = call SIZE @to_size(i64 %wide)
  call SIZE @WRITE(i32 2, ptr %text, SIZE %bytes)
  ret void
}

define void @printFlops(double %flops) {
  %billions = fdiv double %flops, 1.0e9
  say true "%f GFLOPS\0A", double %billions
  ret void
}

define internal void @print_extents(i1 %stream, ptr %memref, INDEX %first, INDEX %rank) {
entry:
  br label %test
test:
  %i = phi INDEX [0, %entry], [%next, %body]
  %comma = phi i32 [0, %entry], [2, %body]
  %more = icmp slt INDEX %i, %rank
  br i1 %more, label %body, label %done
body:
  %extent = call INDEX @stride(ptr %memref, INDEX %first, INDEX %i)
  %wide = call i64 @widen(INDEX %extent)
  say %stream "%.*s%lld", i32 %comma, ptr @comma, i64 %wide
  %next = add INDEX %i, 1
  br label %test
done:
  ret void
}

@comma = private constant [3 x i8] c", \00"
@unranked_kind = private constant [10 x i8] c"Unranked \00"
@ranked_kind = private constant [1 x i8] zeroinitializer

define internal void @print_metadata(i1 %stream, INDEX %rank, ptr %memref) {
  %aligned = call ptr @element(ptr %memref, INDEX 0, INDEX 0)
  %base = ptrtoint ptr %aligned to i64
  %offset = call INDEX @offset(ptr %memref)
  %wide_offset = call i64 @widen(INDEX %offset)
  %wide_rank = call i64 @widen(INDEX %rank)
  say %stream "base@ = %#llx rank = %lld offset = %lld sizes = [", i64 %base, i64 %wide_rank, i64 %wide_offset
  call void @print_extents(i1 %stream, ptr %memref, INDEX 0, INDEX %rank)
  say %stream "] strides = ["
  call void @print_extents(i1 %stream, ptr %memref, INDEX %rank, INDEX %rank)
  say %stream "]"
  ret void
}

define internal void @print_shape(INDEX %rank, ptr %memref) {
  say false "Unranked Memref "
  call void @print_metadata(i1 false, INDEX %rank, ptr %memref)
  say false "\0A"
  ret void
}

define internal void @print_data(ptr %show, INDEX %bytes, INDEX %rank, ptr %memref, INDEX %axis, INDEX %position) {
  %is_scalar = icmp sge INDEX %axis, %rank
  br i1 %is_scalar, label %scalar, label %dimension
scalar:
  %element = call ptr @element(ptr %memref, INDEX %position, INDEX %bytes)
  call void %show(i1 false, ptr %element)
  ret void
dimension:
  %size = call INDEX @extent(ptr %memref, INDEX %axis)
  %step = call INDEX @stride(ptr %memref, INDEX %rank, INDEX %axis)
  %inner = add INDEX %axis, 1
  %wide_inner = call i64 @widen(INDEX %inner)
  %indent = trunc i64 %wide_inner to i32
  %has_rows = icmp slt INDEX %inner, %rank
  %breaks = zext i1 %has_rows to i32
  say false "["
  %is_empty = icmp sle INDEX %size, 0
  br i1 %is_empty, label %done, label %body
body:
  %i = phi INDEX [0, %dimension], [%next, %between]
  %at = phi INDEX [%position, %dimension], [%next_at, %between]
  call void @print_data(ptr %show, INDEX %bytes, INDEX %rank, ptr %memref, INDEX %inner, INDEX %at)
  %next = add INDEX %i, 1
  %next_at = add INDEX %at, %step
  %more = icmp slt INDEX %next, %size
  br i1 %more, label %between, label %done
between:
  say false ", %.*s%*s", i32 %breaks, ptr @newline, i32 %indent, ptr @ranked_kind
  br label %body
done:
  say false "]"
  ret void
}

@newline = private constant [2 x i8] c"\0A\00"
@brackets = private constant [3 x i8] c"[]\00"

define internal void @print_memref(ptr %kind, ptr %show, INDEX %bytes, INDEX %rank, ptr %memref) {
  %is_scalar = icmp eq INDEX %rank, 0
  %bracket = zext i1 %is_scalar to i32
  say false "%sMemref ", ptr %kind
  call void @print_metadata(i1 false, INDEX %rank, ptr %memref)
  say false " data = \0A%.*s", i32 %bracket, ptr @brackets
  %offset = call INDEX @offset(ptr %memref)
  call void @print_data(ptr %show, INDEX %bytes, INDEX %rank, ptr %memref, INDEX 0, INDEX %offset)
  say false "%.*s\0A", i32 %bracket, ptr getelementptr (i8, ptr @brackets, i32 1)
  ret void
}

; ---- Comparing. The result is the number of elements that differ, or -1 if the layouts do.

define internal i64 @compare(ptr %show, ptr %equal, INDEX %bytes, INDEX %rank, ptr %a, ptr %b,
                             INDEX %axis, INDEX %position, i64 %before) {
  %is_scalar = icmp sge INDEX %axis, %rank
  br i1 %is_scalar, label %scalar, label %dimension
scalar:
  %left = call ptr @element(ptr %a, INDEX %position, INDEX %bytes)
  %right = call ptr @element(ptr %b, INDEX %position, INDEX %bytes)
  %same = call i1 %equal(ptr %left, ptr %right)
  %differs = xor i1 %same, true
  %one = zext i1 %differs to i64
  %after = add i64 %before, %one
  %is_early = icmp sle i64 %after, 10
  %is_shown = and i1 %differs, %is_early
  br i1 %is_shown, label %report, label %counted
report:
  %wide = call i64 @widen(INDEX %position)
  call void %show(i1 true, ptr %left)
  say true " != "
  call void %show(i1 true, ptr %right)
  say true " offset = %lld\0A", i64 %wide
  br label %counted
counted:
  ret i64 %after
dimension:
  %size = call INDEX @extent(ptr %a, INDEX %axis)
  %step = call INDEX @stride(ptr %a, INDEX %rank, INDEX %axis)
  %inner = add INDEX %axis, 1
  br label %test
test:
  %i = phi INDEX [0, %dimension], [%next, %body]
  %at = phi INDEX [%position, %dimension], [%next_at, %body]
  %count = phi i64 [%before, %dimension], [%next_count, %body]
  %more = icmp slt INDEX %i, %size
  br i1 %more, label %body, label %done
body:
  %next_count = call i64 @compare(ptr %show, ptr %equal, INDEX %bytes, INDEX %rank, ptr %a, ptr %b,
                                  INDEX %inner, INDEX %at, i64 %count)
  %next = add INDEX %i, 1
  %next_at = add INDEX %at, %step
  br label %test
done:
  ret i64 %count
}

define internal i64 @verify(ptr %show, ptr %equal, INDEX %bytes, INDEX %rank, ptr %a, INDEX %other_rank, ptr %b) {
entry:
  %extents = mul INDEX %rank, 2
  %same_rank = icmp eq INDEX %rank, %other_rank
  br i1 %same_rank, label %layout, label %unlike
layout:
  ; Extent -1 is the offset.
  %n = phi INDEX [-1, %entry], [%next, %alike]
  %left = call INDEX @extent(ptr %a, INDEX %n)
  %right = call INDEX @extent(ptr %b, INDEX %n)
  %same = icmp eq INDEX %left, %right
  br i1 %same, label %alike, label %unlike
alike:
  %next = add INDEX %n, 1
  %more = icmp slt INDEX %next, %extents
  br i1 %more, label %layout, label %elements
unlike:
  call void @print_metadata(i1 true, INDEX %rank, ptr %a)
  call void @print_metadata(i1 true, INDEX %other_rank, ptr %b)
  ret i64 -1
elements:
  %offset = call INDEX @offset(ptr %a)
  %count = call i64 @compare(ptr %show, ptr %equal, INDEX %bytes, INDEX %rank, ptr %a, ptr %b,
                             INDEX 0, INDEX %offset, i64 0)
  ret i64 %count
}
