; The part of the support library that must be fast, or must run in a signal handler.
; It is compiled once, in the fork server. A program's NAME is bound to @lowerdeck.NAME.

declare ptr @malloc(i64) nobuiltin
declare ptr @calloc(i64, i64) nobuiltin
declare ptr @realloc(ptr, i64) nobuiltin
declare ptr @aligned_alloc(i64, i64) nobuiltin
declare void @free(ptr)
declare ptr @memmove(ptr, ptr, i64)
declare i64 @strnlen(ptr, i64)
declare i32 @puts(ptr)
declare i32 @printf(ptr, ...) nobuiltin
declare i32 @fprintf(ptr, ptr, ...)
declare i32 @fflush_unlocked(ptr)
@stdout = external global ptr
@stderr = external global ptr
declare i64 @write(i32, ptr, i64)
declare void @_exit(i32) noreturn
declare i32 @_Unwind_Backtrace(ptr, ptr)
declare i64 @_Unwind_GetIPInfo(ptr, ptr)

; Each range is a start and a size, filled in by support.py.
@lowerdeck.code_range = global [2 x i64] zeroinitializer
@lowerdeck.stack_range = global [2 x i64] zeroinitializer
@lowerdeck.task_stack_range = global [2 x i64] zeroinitializer
@lowerdeck.argument_range = global [2 x i64] zeroinitializer
@lowerdeck.argument_freed = global i8 0
@last_line = internal global ptr null

; The distance of an address from the start of a range, or -1 if it is outside.
define internal i64 @offset_in(ptr %range, i64 %address) {
  %start = load i64, ptr %range
  %size_at = getelementptr i64, ptr %range, i64 1
  %size = load i64, ptr %size_at
  %offset = sub i64 %address, %start
  %inside = icmp ult i64 %offset, %size
  %result = select i1 %inside, i64 %offset, i64 -1
  ret i64 %result
}

; ---- Faults. The record, its descriptor (4) and the causes (100 and up) are described in protocol.py.

@stopping_thread = internal global i32 0

; The first thread to stop writes the record, and any other waits for the end.
define internal void @become_stopping_thread() {
  %own = call i32 @gettid()
  %outcome = cmpxchg ptr @stopping_thread, i32 0, i32 %own seq_cst seq_cst
  %earlier = extractvalue {i32, i1} %outcome, 0
  %is_first = icmp eq i32 %earlier, 0
  %is_again = icmp eq i32 %earlier, %own
  %goes_on = or i1 %is_first, %is_again
  br i1 %goes_on, label %done, label %wait
wait:
  call void @sleep_while(ptr @stopping_thread, i32 %earlier)
  br label %wait
done:
  ret void
}

define void @lowerdeck.stop(i64 %cause, i64 %detail, ptr %text, i64 %length) noinline noreturn uwtable {
  %record = alloca [3 x i64]
  call void @become_stopping_thread()
  %with_cause = insertvalue [3 x i64] poison, i64 %cause, 0
  %with_detail = insertvalue [3 x i64] %with_cause, i64 %detail, 1
  %whole = insertvalue [3 x i64] %with_detail, i64 %length, 2
  store [3 x i64] %whole, ptr %record
  call i64 @write(i32 4, ptr %record, i64 24)
  call i64 @write(i32 4, ptr %text, i64 %length)
  ; The fault may be in printf, which holds the stream's lock.
  %stream = load ptr, ptr @stdout
  call i32 @fflush_unlocked(ptr %stream)
  %is_caller = alloca i1
  store i1 false, ptr %is_caller
  %blamed_at = getelementptr i64, ptr @lowerdeck.call_sites, i32 1
  %blamed = load i64, ptr %blamed_at
  %is_earlier = icmp sge i64 %blamed, 0
  br i1 %is_earlier, label %earlier, label %here
earlier:
  call i64 @write(i32 4, ptr %blamed_at, i64 8)
  br label %end
here:
  call i32 @_Unwind_Backtrace(ptr @visit_frame, ptr %is_caller)
  br label %end
end:
  call void @_exit(i32 1)
  unreachable
}

; Stands in for a built-in of two parameters, and notes where it is called from. See `CallSites` in support.py.
@lowerdeck.call_sites = global {i64, i64, ptr} {i64 -1, i64 -1, ptr null}

define ptr @lowerdeck.note_call_site(ptr %first, ptr %second) noinline uwtable {
  %return = call ptr @llvm.returnaddress(i32 0)
  %after = ptrtoint ptr %return to i64
  %call = sub i64 %after, 1
  %offset = call i64 @offset_in(ptr @lowerdeck.code_range, i64 %call)
  store i64 %offset, ptr @lowerdeck.call_sites
  %built_in = load ptr, ptr getelementptr (i64, ptr @lowerdeck.call_sites, i32 2)
  %result = call ptr %built_in(ptr %first, ptr %second)
  ret ptr %result
}

; Where a frame is in the program's code, or -1.
define internal i64 @code_offset(ptr %context) uwtable {
  %interrupted_at = alloca i32
  %pc = call i64 @_Unwind_GetIPInfo(ptr %context, ptr %interrupted_at)
  %interrupted = load i32, ptr %interrupted_at
  ; A return address is one past the call.
  %is_return = icmp eq i32 %interrupted, 0
  %back = zext i1 %is_return to i64
  %address = sub i64 %pc, %back
  %offset = call i64 @offset_in(ptr @lowerdeck.code_range, i64 %address)
  ret i64 %offset
}

; Report the innermost frame that belongs to the program, then its caller, and end there.
define internal i32 @visit_frame(ptr %context, ptr %is_caller_at) uwtable {
  %report = alloca i64
  %offset = call i64 @code_offset(ptr %context)
  %found = icmp sge i64 %offset, 0
  br i1 %found, label %in_program, label %next
in_program:
  store i64 %offset, ptr %report
  call i64 @write(i32 4, ptr %report, i64 8)
  %is_caller = load i1, ptr %is_caller_at
  store i1 true, ptr %is_caller_at
  br i1 %is_caller, label %done, label %next
done:
  call void @_exit(i32 1)
  unreachable
next:
  ret i32 0
}

define void @lowerdeck.on_signal(i32 %signal, ptr %info, ptr %context) uwtable {
  %is_sample = call i1 @take_sample(i32 %signal)
  br i1 %is_sample, label %resume, label %fault
resume:
  ret void
fault:
  %address_at = getelementptr i8, ptr %info, i64 16
  %address = load i64, ptr %address_at
  %call_at = getelementptr i8, ptr %info, i64 24
  %call32 = load i32, ptr %call_at
  %call = zext i32 %call32 to i64
  %is_sigsys = icmp eq i32 %signal, 31
  %detail = select i1 %is_sigsys, i64 %call, i64 %address
  %is_sigsegv = icmp eq i32 %signal, 11
  %depth = call i64 @offset_in(ptr @lowerdeck.stack_range, i64 %address)
  %task_depth = call i64 @offset_in(ptr @lowerdeck.task_stack_range, i64 %address)
  %either_depth = call i64 @llvm.smax.i64(i64 %depth, i64 %task_depth)
  %in_stack = icmp sge i64 %either_depth, 0
  %overflow = and i1 %is_sigsegv, %in_stack
  %number = zext i32 %signal to i64
  %cause = select i1 %overflow, i64 102, i64 %number
  call void @lowerdeck.stop(i64 %cause, i64 %detail, ptr %info, i64 0)
  unreachable
}

; A failed assertion is puts and then abort, so abort reports the last line put.
define i32 @lowerdeck.puts(ptr %line) uwtable {
  store ptr %line, ptr @last_line
  %result = call i32 @puts(ptr %line)
  ret i32 %result
}

@empty = private constant [1 x i8] zeroinitializer

define void @lowerdeck.abort() uwtable {
  %line = load ptr, ptr @last_line
  %none = icmp eq ptr %line, null
  %text = select i1 %none, ptr @empty, ptr %line
  %length = call i64 @strnlen(ptr %text, i64 4096)
  call void @lowerdeck.stop(i64 100, i64 0, ptr %text, i64 %length)
  unreachable
}

; It ends the run as the processor's own trap, SIGFPE, does.
define void @lowerdeck.__divided_by_zero() uwtable {
  call void @lowerdeck.stop(i64 8, i64 0, ptr @empty, i64 0)
  unreachable
}

; ---- Memory. Lowered code never checks for a null pointer, so a failed allocation ends the run here.

; While this is not null, it points to a table of 2^20 live blocks, hashed by address. See child/heap.py.
@lowerdeck.live_blocks = global ptr null

; If the slot for a block holds %old, put %new there.
define internal void @note_block(ptr %block, ptr %old, ptr %new) alwaysinline {
  %table = load ptr, ptr @lowerdeck.live_blocks
  %is_off = icmp eq ptr %table, null
  br i1 %is_off, label %done, label %note
note:
  %address = ptrtoint ptr %block to i64
  %mixed = mul i64 %address, u0x9E3779B97F4A7C15
  %index = lshr i64 %mixed, 44
  %slot = getelementptr ptr, ptr %table, i64 %index
  %held = load atomic ptr, ptr %slot monotonic, align 8
  %matches = icmp eq ptr %held, %old
  br i1 %matches, label %replace, label %done
replace:
  store atomic ptr %new, ptr %slot monotonic, align 8
  br label %done
done:
  ret void
}

; Calls an allocator with two arguments. If that fails, it gives back the memory that is kept and tries again.
define internal ptr @allocate(ptr %allocator, i64 %first, i64 %second, i64 %bytes) alwaysinline {
entry:
  br label %try
try:
  %is_retry = phi i1 [false, %entry], [true, %make_room]
  %memory = call ptr %allocator(i64 %first, i64 %second)
  %null = icmp eq ptr %memory, null
  %wanted = icmp ne i64 %bytes, 0
  %failed = and i1 %null, %wanted
  br i1 %failed, label %refused, label %fine
refused:
  br i1 %is_retry, label %stop, label %make_room
make_room:
  call void @lowerdeck.make_room()
  br label %try
stop:
  call void @lowerdeck.stop(i64 101, i64 %bytes, ptr @empty, i64 0)
  unreachable
fine:
  call void @note_block(ptr %memory, ptr null, ptr %memory)
  call void @prefer_huge_pages(ptr %memory, i64 %bytes)
  ret ptr %memory
}

define internal ptr @reuse_or_malloc(i64 %bytes, i64 %unused) uwtable {
  %spare = call ptr @take_spare(i64 %bytes)
  %is_missing = icmp eq ptr %spare, null
  br i1 %is_missing, label %new, label %reuse
reuse:
  ret ptr %spare
new:
  %memory = call ptr @malloc(i64 %bytes)
  ret ptr %memory
}

define internal ptr @resize(i64 %address, i64 %bytes) uwtable {
  %memory = inttoptr i64 %address to ptr
  %moved = call ptr @realloc(ptr %memory, i64 %bytes)
  ret ptr %moved
}

define ptr @lowerdeck.malloc(i64 %bytes) uwtable {
  %memory = call ptr @allocate(ptr @reuse_or_malloc, i64 %bytes, i64 0, i64 %bytes)
  ret ptr %memory
}

define ptr @lowerdeck.calloc(i64 %count, i64 %size) uwtable {
  %bytes = call i64 @llvm.umul.fix.sat.i64(i64 %count, i64 %size, i32 0)
  %memory = call ptr @allocate(ptr @calloc, i64 %count, i64 %size, i64 %bytes)
  ret ptr %memory
}

define ptr @lowerdeck.aligned_alloc(i64 %alignment, i64 %bytes) uwtable {
  %memory = call ptr @allocate(ptr @aligned_alloc, i64 %alignment, i64 %bytes, i64 %bytes)
  ret ptr %memory
}

define i32 @lowerdeck.posix_memalign(ptr %result, i64 %alignment, i64 %bytes) uwtable {
  %ones = call i64 @llvm.ctpop.i64(i64 %alignment)
  %is_power = icmp eq i64 %ones, 1
  %holds_pointer = icmp uge i64 %alignment, 8
  %is_valid = and i1 %is_power, %holds_pointer
  br i1 %is_valid, label %allocate, label %invalid
allocate:
  %memory = call ptr @lowerdeck.aligned_alloc(i64 %alignment, i64 %bytes)
  store ptr %memory, ptr %result
  ret i32 0
invalid:
  ret i32 22 ; EINVAL
}

define ptr @lowerdeck.strndup(ptr %text, i64 %most) uwtable {
  %length = call i64 @strnlen(ptr %text, i64 %most)
  %bytes = add i64 %length, 1
  %copy = call ptr @lowerdeck.calloc(i64 %bytes, i64 1)
  call ptr @memmove(ptr %copy, ptr %text, i64 %length)
  ret ptr %copy
}

define ptr @lowerdeck.strdup(ptr %text) uwtable {
  %copy = call ptr @lowerdeck.strndup(ptr %text, i64 u0x7FFFFFFFFFFFFFFF)
  ret ptr %copy
}

; Argument buffers are not the heap's. Freeing one is noted, and leaves it in place to be read back.
define void @lowerdeck.free(ptr %memory) uwtable {
  %address = ptrtoint ptr %memory to i64
  %offset = call i64 @offset_in(ptr @lowerdeck.argument_range, i64 %address)
  %is_argument = icmp sge i64 %offset, 0
  br i1 %is_argument, label %argument, label %heap
argument:
  store i8 1, ptr @lowerdeck.argument_freed
  ret void
heap:
  call void @note_block(ptr %memory, ptr %memory, ptr null)
  call void @release(ptr %memory)
  ret void
}

define ptr @lowerdeck.realloc(ptr %memory, i64 %bytes) uwtable {
  %address = ptrtoint ptr %memory to i64
  %offset = call i64 @offset_in(ptr @lowerdeck.argument_range, i64 %address)
  %is_argument = icmp sge i64 %offset, 0
  br i1 %is_argument, label %argument, label %heap
argument:
  store i8 1, ptr @lowerdeck.argument_freed
  %copy = call ptr @lowerdeck.malloc(i64 %bytes)
  %size = load i64, ptr getelementptr (i64, ptr @lowerdeck.argument_range, i64 1)
  %readable = sub i64 %size, %offset
  %kept = call i64 @llvm.umin.i64(i64 %bytes, i64 %readable)
  call ptr @memmove(ptr %copy, ptr %memory, i64 %kept)
  ret ptr %copy
heap:
  call void @note_block(ptr %memory, ptr %memory, ptr null)
  %moved = call ptr @allocate(ptr @resize, i64 %address, i64 %bytes, i64 %bytes)
  ret ptr %moved
}

; ---- Copies. Strides count elements.

define void @lowerdeck.copy_strided(i64 %element, i64 %rank, ptr %sizes,
                                    ptr %from, ptr %from_strides, ptr %to, ptr %to_strides) uwtable {
  %is_scalar = icmp sle i64 %rank, 0
  br i1 %is_scalar, label %scalar, label %dimension
scalar:
  call ptr @memmove(ptr %to, ptr %from, i64 %element)
  ret void
dimension:
  %size = load i64, ptr %sizes
  %is_empty = icmp sle i64 %size, 0
  br i1 %is_empty, label %done, label %filled
filled:
  %from_stride = load i64, ptr %from_strides
  %to_stride = load i64, ptr %to_strides
  %from_step = mul i64 %from_stride, %element
  %to_step = mul i64 %to_stride, %element
  %inner_rank = sub i64 %rank, 1
  %inner_sizes = getelementptr i64, ptr %sizes, i64 1
  %inner_from_strides = getelementptr i64, ptr %from_strides, i64 1
  %inner_to_strides = getelementptr i64, ptr %to_strides, i64 1
  %is_last = icmp eq i64 %rank, 1
  %from_dense = icmp eq i64 %from_stride, 1
  %to_dense = icmp eq i64 %to_stride, 1
  %both_dense = and i1 %from_dense, %to_dense
  %is_row = and i1 %is_last, %both_dense
  br i1 %is_row, label %row, label %loop
row:
  %bytes = mul i64 %size, %element
  call ptr @memmove(ptr %to, ptr %from, i64 %bytes)
  ret void
loop:
  %index = phi i64 [0, %filled], [%next, %loop]
  %source = phi ptr [%from, %filled], [%next_source, %loop]
  %target = phi ptr [%to, %filled], [%next_target, %loop]
  call void @lowerdeck.copy_strided(i64 %element, i64 %inner_rank, ptr %inner_sizes,
                                    ptr %source, ptr %inner_from_strides, ptr %target, ptr %inner_to_strides)
  %next_source = getelementptr i8, ptr %source, i64 %from_step
  %next_target = getelementptr i8, ptr %target, i64 %to_step
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %size
  br i1 %more, label %loop, label %done
done:
  ret void
}

; The address of the first element, given a ranked descriptor: allocated, aligned, offset, sizes, strides.
define internal ptr @first_element(ptr %descriptor, i64 %element) {
  %head = load {ptr, ptr, i64}, ptr %descriptor
  %aligned = extractvalue {ptr, ptr, i64} %head, 1
  %offset = extractvalue {ptr, ptr, i64} %head, 2
  %bytes = mul i64 %offset, %element
  %first = getelementptr i8, ptr %aligned, i64 %bytes
  ret ptr %first
}

define void @lowerdeck.memrefCopy(i64 %element, ptr %source_at, ptr %target_at) uwtable {
  %source = load {i64, ptr}, ptr %source_at
  %target = load {i64, ptr}, ptr %target_at
  %rank = extractvalue {i64, ptr} %source, 0
  %from_descriptor = extractvalue {i64, ptr} %source, 1
  %to_descriptor = extractvalue {i64, ptr} %target, 1
  %from = call ptr @first_element(ptr %from_descriptor, i64 %element)
  %to = call ptr @first_element(ptr %to_descriptor, i64 %element)
  %sizes = getelementptr i64, ptr %from_descriptor, i64 3
  %to_sizes = getelementptr i64, ptr %to_descriptor, i64 3
  %from_strides = getelementptr i64, ptr %sizes, i64 %rank
  %to_strides = getelementptr i64, ptr %to_sizes, i64 %rank
  call void @lowerdeck.copy_strided(i64 %element, i64 %rank, ptr %sizes,
                                    ptr %from, ptr %from_strides, ptr %to, ptr %to_strides)
  ret void
}

; ---- Printing.

@signed = private constant [4 x i8] c"%ld\00"
@unsigned = private constant [4 x i8] c"%lu\00"
@general = private constant [3 x i8] c"%g\00"
@string = private constant [3 x i8] c"%s\00"
@open = private constant [3 x i8] c"( \00"
@close = private constant [3 x i8] c" )\00"
@comma = private constant [3 x i8] c", \00"
@newline = private constant [2 x i8] c"\0A\00"
@gflops = private constant [11 x i8] c"%f GFLOPS\0A\00"

define void @lowerdeck.printI32(i32 %value) uwtable {
  %wide = sext i32 %value to i64
  call void @lowerdeck.printI64(i64 %wide)
  ret void
}

define void @lowerdeck.printI64(i64 %value) uwtable {
  call i32 (ptr, ...) @printf(ptr @signed, i64 %value)
  ret void
}

define void @lowerdeck.printU64(i64 %value) uwtable {
  call i32 (ptr, ...) @printf(ptr @unsigned, i64 %value)
  ret void
}

define void @lowerdeck.printF64(double %value) uwtable {
  call i32 (ptr, ...) @printf(ptr @general, double %value)
  ret void
}

define void @lowerdeck.printF32(float %value) uwtable {
  %wide = fpext float %value to double
  call void @lowerdeck.printF64(double %wide)
  ret void
}

; The two 16-bit formats arrive as their bits.
define void @lowerdeck.printF16(i16 %bits) uwtable {
  %value = bitcast i16 %bits to half
  %wide = call float @lowerdeck.__extendhfsf2(half %value)
  call void @lowerdeck.printF32(float %wide)
  ret void
}

define void @lowerdeck.printBF16(i16 %bits) uwtable {
  %low = zext i16 %bits to i32
  %high = shl i32 %low, 16
  %wide = bitcast i32 %high to float
  call void @lowerdeck.printF32(float %wide)
  ret void
}

define void @lowerdeck.printString(ptr %text) uwtable {
  call i32 (ptr, ...) @printf(ptr @string, ptr %text)
  ret void
}

define void @lowerdeck.printOpen() uwtable {
  call i32 (ptr, ...) @printf(ptr @open)
  ret void
}

define void @lowerdeck.printClose() uwtable {
  call i32 (ptr, ...) @printf(ptr @close)
  ret void
}

define void @lowerdeck.printComma() uwtable {
  call i32 (ptr, ...) @printf(ptr @comma)
  ret void
}

define void @lowerdeck.printNewline() uwtable {
  call i32 (ptr, ...) @printf(ptr @newline)
  ret void
}

define void @lowerdeck.printFlops(double %flops) uwtable {
  %billions = fdiv double %flops, 1.0e9
  %stream = load ptr, ptr @stderr
  call i32 (ptr, ptr, ...) @fprintf(ptr %stream, ptr @gflops, double %billions)
  ret void
}
