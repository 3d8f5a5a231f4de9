; The checker's records of buffers. The functions that are only declared here are libc's, or are in library.py.
;
; A record is 15 words:
;   0 start   1 bytes that the host may access   2 bytes that a kernel may access
;   3 shadow: a byte for each of the buffer's, 0xFF once that is set
;   4 size   5 kind   6 where it was allocated   7 where it was freed, or 0
;   8 race cells, one for each 2^shift bytes (see inline.ll)   9 shift
;   10 the next record in the quarantine or among the spares   11 the record created before it
;   12 stream states (see streams.ll)   13 second race cells (see races.ll)
;   14 whether a scope ended this stack buffer, and not a return
; Records are reused and never freed, so a stale pointer to one can always be read.

declare ptr @calloc(i64, i64) nobuiltin
declare ptr @aligned_alloc(i64, i64) nobuiltin
declare void @free(ptr) nobuiltin
declare ptr @memchr(ptr, i32, i64)
declare ptr @tsearch(ptr, ptr, ptr)
declare ptr @tfind(ptr, ptr, ptr)
declare ptr @tdelete(ptr, ptr, ptr)
declare void @__check_bad_free(ptr, i64, i64, i64, i64) noreturn
declare void @__check_hold_unset(ptr, i64, i64, i64)
declare void @__check_report_held() noreturn
declare void @__check_unreachable(ptr, i64, i64, i64, i64, i64)

@__check_unknown = global [15 x i64] zeroinitializer
@__check_recent = global [256 x ptr] zeroinitializer
@__check_newest = global ptr null
@__check_launch_start = global i64 16777216
@__check_block_start = global i64 16777216
@__check_phase_start = global i64 16777216
@__check_warp_barriers = global [1024 x i64] zeroinitializer
; The grid's size in x and y, the block's, the bytes of dynamic shared memory, and whether it binds host buffers.
@__check_last_launch = global [6 x i64] zeroinitializer

; The kind of the buffer of the first unset read that is not yet reported, or 0.
@held_kind = internal global i64 0
@tree = internal global ptr null
@spares = internal global ptr null
; Freed memory is held back, oldest first, so that a stale pointer does not reach a new buffer.
@oldest_freed = internal global ptr null
@last_freed = internal global ptr null
@freed_bytes = internal global i64 0

define internal i64 @get(ptr %record, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %number
  %word = load i64, ptr %at
  ret i64 %word
}

define internal void @put(ptr %record, i64 %number, i64 %word) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %number
  store i64 %word, ptr %at
  ret void
}

define internal ptr @get_pointer(ptr %record, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %number
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

define internal void @put_pointer(ptr %record, i64 %number, ptr %pointer) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %number
  store ptr %pointer, ptr %at
  ret void
}

define internal i1 @is_among(i64 %kind, i64 %kinds) alwaysinline {
  %shifted = lshr i64 %kinds, %kind
  %is = trunc i64 %shifted to i1
  ret i1 %is
}

; ---- The tree. Two records that overlap compare equal, and an empty one takes up a byte.

define internal i1 @is_below(ptr %low, ptr %high) {
  %start = call i64 @get(ptr %low, i64 0)
  %size = call i64 @get(ptr %low, i64 4)
  %room = call i64 @llvm.umax.i64(i64 %size, i64 1)
  %end = call i64 @llvm.uadd.sat.i64(i64 %start, i64 %room)
  %other = call i64 @get(ptr %high, i64 0)
  %below = icmp ule i64 %end, %other
  ret i1 %below
}

define internal i32 @compare(ptr %a, ptr %b) {
  %below = call i1 @is_below(ptr %a, ptr %b)
  %above = call i1 @is_below(ptr %b, ptr %a)
  %not_below = zext i1 %above to i32
  %order = select i1 %below, i32 -1, i32 %not_below
  ret i32 %order
}

define internal ptr @overlapping(i64 %address, i64 %size) noinline {
  %key = alloca [5 x i64]
  call void @put(ptr %key, i64 0, i64 %address)
  call void @put(ptr %key, i64 4, i64 %size)
  %node = call ptr @tfind(ptr %key, ptr @tree, ptr @compare)
  %is_missing = icmp eq ptr %node, null
  br i1 %is_missing, label %missing, label %found
missing:
  ret ptr @__check_unknown
found:
  %record = load ptr, ptr %node
  ret ptr %record
}

define ptr @__check_search(i64 %address) {
  %record = call ptr @overlapping(i64 %address, i64 1)
  ret ptr %record
}

define internal void @set_limits(ptr %record, i64 %host, i64 %device) {
  call void @put(ptr %record, i64 1, i64 %host)
  call void @put(ptr %record, i64 2, i64 %device)
  ret void
}

; Frees the array that a word of the record points to.
define internal void @drop(ptr %record, i64 %number) noinline uwtable {
  %array = call ptr @get_pointer(ptr %record, i64 %number)
  %is_absent = icmp eq ptr %array, null
  br i1 %is_absent, label %done, label %present
present:
  call void @free(ptr %array)
  call void @put(ptr %record, i64 %number, i64 0)
  br label %done
done:
  ret void
}

define internal void @drop_shadows(ptr %record) noinline uwtable {
  call void @set_limits(ptr %record, i64 0, i64 0)
  call void @drop(ptr %record, i64 3)
  call void @drop(ptr %record, i64 8)
  call void @drop(ptr %record, i64 12)
  call void @drop(ptr %record, i64 13)
  ret void
}

define internal void @forget(ptr %record) noinline uwtable {
  call ptr @tdelete(ptr %record, ptr @tree, ptr @compare)
  call void @drop_shadows(ptr %record)
  call void @put(ptr %record, i64 4, i64 0)
  %spares = load ptr, ptr @spares
  call void @put_pointer(ptr %record, i64 10, ptr %spares)
  store ptr %record, ptr @spares
  ret void
}

define internal ptr @blank_record() uwtable {
  %spare = load ptr, ptr @spares
  %has_none = icmp eq ptr %spare, null
  br i1 %has_none, label %new, label %reuse
reuse:
  %rest = call ptr @get_pointer(ptr %spare, i64 10)
  store ptr %rest, ptr @spares
  ret ptr %spare
new:
  %record = call ptr @calloc(i64 15, i64 8)
  %newest = load ptr, ptr @__check_newest
  call void @put_pointer(ptr %record, i64 11, ptr %newest)
  store ptr %record, ptr @__check_newest
  ret ptr %record
}

; A new buffer evicts the records that it overlaps, which are those of dead stack buffers.
define ptr @__check_track(i64 %address, i64 %size, i64 %kind, i64 %place, i64 %is_set) noinline uwtable {
entry:
  br label %search
search:
  %old = call ptr @overlapping(i64 %address, i64 %size)
  %is_clear = icmp eq ptr %old, @__check_unknown
  br i1 %is_clear, label %new, label %taken
taken:
  %old_start = call i64 @get(ptr %old, i64 0)
  %old_size = call i64 @get(ptr %old, i64 4)
  %old_shadow = call ptr @get_pointer(ptr %old, i64 3)
  %same_start = icmp eq i64 %old_start, %address
  %same_size = icmp eq i64 %old_size, %size
  %same = and i1 %same_start, %same_size
  br i1 %same, label %again, label %evict
evict:
  call void @forget(ptr %old)
  br label %search
again:
  call void @llvm.memset.p0.i64(ptr %old_shadow, i8 0, i64 %size, i1 false)
  br label %fill
new:
  %blank = call ptr @blank_record()
  %shadow = call ptr @calloc(i64 %size, i64 1)
  call void @put(ptr %blank, i64 0, i64 %address)
  call void @put_pointer(ptr %blank, i64 3, ptr %shadow)
  call void @put(ptr %blank, i64 4, i64 %size)
  call void @put(ptr %blank, i64 9, i64 64)
  call ptr @tsearch(ptr %blank, ptr @tree, ptr @compare)
  br label %fill
fill:
  %record = phi ptr [%old, %again], [%blank, %new]
  %is_devices = icmp eq i64 %kind, 2
  %is_hosts = call i1 @is_among(i64 %kind, i64 1218)  ; heap, stack, global, argument
  %host_limit = select i1 %is_devices, i64 0, i64 %size
  %device_limit = select i1 %is_hosts, i64 0, i64 %size
  call void @set_limits(ptr %record, i64 %host_limit, i64 %device_limit)
  call void @put(ptr %record, i64 5, i64 %kind)
  call void @put(ptr %record, i64 6, i64 %place)
  call void @put(ptr %record, i64 7, i64 0)
  %starts_set = icmp ne i64 %is_set, 0
  br i1 %starts_set, label %set, label %done
set:
  call void @__check_escape(ptr %record)
  br label %done
done:
  ret ptr %record
}

define void @__check_escape(ptr %record) {
  %shadow = call ptr @get_pointer(ptr %record, i64 3)
  %size = call i64 @get(ptr %record, i64 4)
  %is_gone = icmp eq ptr %shadow, null
  %bytes = select i1 %is_gone, i64 0, i64 %size
  call void @llvm.memset.p0.i64(ptr %shadow, i8 -1, i64 %bytes, i1 false)
  ret void
}

define i64 @__check_first_unset(ptr %shadow, i64 %size) {
  %found = call ptr @memchr(ptr %shadow, i32 0, i64 %size)
  %is_none = icmp eq ptr %found, null
  %from = ptrtoint ptr %shadow to i64
  %to = ptrtoint ptr %found to i64
  %distance = sub i64 %to, %from
  %first = select i1 %is_none, i64 %size, i64 %distance
  ret i64 %first
}

define void @__check_live(i64 %address, i64 %place, i64 %who) uwtable {
  %record = call ptr @__check_search(i64 %address)
  %freed_at = call i64 @get(ptr %record, i64 7)
  %is_freed = icmp ne i64 %freed_at, 0
  br i1 %is_freed, label %freed, label %done
freed:
  call void @__check_unreachable(ptr %record, i64 %address, i64 0, i64 0, i64 %place, i64 %who)
  br label %done
done:
  ret void
}

; ---- The stack.

define ptr @__check_stack(i64 %address, i64 %size, i64 %kind, i64 %place) uwtable {
  %is_empty = icmp eq i64 %size, 0  ; and so it may share its address
  br i1 %is_empty, label %empty, label %track
empty:
  %old = call ptr @__check_search(i64 %address)
  %ended_at = call i64 @get(ptr %old, i64 7)
  %has_ended = icmp ne i64 %ended_at, 0
  br i1 %has_ended, label %evict, label %untracked
evict:
  call void @forget(ptr %old)
  br label %untracked
untracked:
  ret ptr @__check_unknown
track:
  %record = call ptr @__check_track(i64 %address, i64 %size, i64 %kind, i64 %place, i64 0)
  ret ptr %record
}

define void @__check_retire(ptr %record, i64 %address, i64 %place, i64 %by_scope) uwtable {
  %start = call i64 @get(ptr %record, i64 0)
  %is_current = icmp eq i64 %start, %address
  br i1 %is_current, label %retire, label %done
retire:
  call void @release_states(ptr %record, i64 %place, i64 -1)
  call void @set_limits(ptr %record, i64 0, i64 0)
  call void @put(ptr %record, i64 7, i64 %place)
  call void @put(ptr %record, i64 14, i64 %by_scope)
  br label %done
done:
  ret void
}

; A function links the stack buffers that a scope may release into a list, newest first. Each node lies on the stack
; beside its buffer, and holds the record, the address and the previous node.
define void @__check_push(ptr %head, ptr %node, ptr %record, i64 %address) {
  %previous = load ptr, ptr %head
  call void @put_pointer(ptr %node, i64 0, ptr %record)
  call void @put(ptr %node, i64 1, i64 %address)
  call void @put_pointer(ptr %node, i64 2, ptr %previous)
  store ptr %node, ptr %head
  ret void
}

; Retires the buffers that were pushed after %until.
define void @__check_unwind(ptr %head, ptr %until, i64 %place, i64 %by_scope) uwtable {
entry:
  br label %test
test:
  %node = load ptr, ptr %head
  %is_reached = icmp eq ptr %node, %until
  %is_empty = icmp eq ptr %node, null
  %is_done = or i1 %is_reached, %is_empty
  br i1 %is_done, label %done, label %pop
pop:
  %record = call ptr @get_pointer(ptr %node, i64 0)
  %address = call i64 @get(ptr %node, i64 1)
  %previous = call ptr @get_pointer(ptr %node, i64 2)
  call void @__check_retire(ptr %record, i64 %address, i64 %place, i64 %by_scope)
  store ptr %previous, ptr %head
  br label %test
done:
  ret void
}

; ---- The heap. The cpu device's memory comes from it too.

define ptr @__check_allocate(i64 %size, i64 %alignment, i64 %kind, i64 %place) noinline uwtable {
  %room = call i64 @llvm.umax.i64(i64 %size, i64 1)
  %boundary = call i64 @llvm.umax.i64(i64 %alignment, i64 16)
  %memory = call ptr @aligned_alloc(i64 %boundary, i64 %room)
  %address = ptrtoint ptr %memory to i64
  call ptr @__check_track(i64 %address, i64 %size, i64 %kind, i64 %place, i64 0)
  ret ptr %memory
}

define ptr @__check_calloc(i64 %count, i64 %size, i64 %place) uwtable {
  %bytes = call i64 @llvm.umul.fix.sat.i64(i64 %count, i64 %size, i32 0)
  %room = call i64 @llvm.umax.i64(i64 %bytes, i64 1)
  %memory = call ptr @calloc(i64 %room, i64 1)
  %address = ptrtoint ptr %memory to i64
  call ptr @__check_track(i64 %address, i64 %bytes, i64 1, i64 %place, i64 1)
  ret ptr %memory
}

define i32 @__check_posix_memalign(ptr %result, i64 %alignment, i64 %size, i64 %place) uwtable {
  %ones = call i64 @llvm.ctpop.i64(i64 %alignment)
  %is_power = icmp eq i64 %ones, 1
  %holds_pointer = icmp uge i64 %alignment, 8
  %is_valid = and i1 %is_power, %holds_pointer
  br i1 %is_valid, label %allocate, label %invalid
allocate:
  %memory = call ptr @__check_allocate(i64 %size, i64 %alignment, i64 1, i64 %place)
  store ptr %memory, ptr %result
  ret i32 0
invalid:
  ret i32 22 ; EINVAL
}

define ptr @__check_realloc(i64 %address, i64 %size, i64 %place, i64 %who) uwtable {
  call void @__check_live(i64 %address, i64 %place, i64 %who)
  %memory = call ptr @__check_allocate(i64 %size, i64 1, i64 1, i64 %place)
  %new_address = ptrtoint ptr %memory to i64
  %new = call ptr @__check_search(i64 %new_address)
  %old = call ptr @__check_search(i64 %address)
  %old_size = call i64 @get(ptr %old, i64 4)
  %kept = call i64 @llvm.umin.i64(i64 %size, i64 %old_size)
  %old_memory = call ptr @get_pointer(ptr %old, i64 0)
  %old_shadow = call ptr @get_pointer(ptr %old, i64 3)
  %new_shadow = call ptr @get_pointer(ptr %new, i64 3)
  call void @llvm.memcpy.p0.p0.i64(ptr %memory, ptr %old_memory, i64 %kept, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %new_shadow, ptr %old_shadow, i64 %kept, i1 false)
  call void @__check_free(i64 %address, i64 1, i64 %place, i64 %who)
  ret ptr %memory
}

; %way is the kind of buffer that the caller frees: heap for free, device for mgpuMemFree.
define void @__check_free(i64 %address, i64 %way, i64 %place, i64 %who) noinline uwtable {
  %record = call ptr @__check_search(i64 %address)
  %kind = call i64 @get(ptr %record, i64 5)
  %is_plain_free = icmp eq i64 %way, 1
  %is_foreign = call i1 @is_among(i64 %kind, i64 1025)  ; unknown, argument
  %is_of_global = icmp eq i64 %address, 3735928559  ; what a global's descriptor has for its allocated pointer
  %may_pass = select i1 %is_of_global, i1 false, i1 %is_plain_free
  %passes = and i1 %is_foreign, %may_pass
  %is_null = icmp eq i64 %address, 0
  %is_not_ours = or i1 %passes, %is_null
  br i1 %is_not_ours, label %pass, label %ours
pass:
  %memory = inttoptr i64 %address to ptr
  call void @free(ptr %memory)
  ret void
ours:
  %kinds = select i1 %is_plain_free, i64 18, i64 12  ; heap and kernel's heap; device and managed
  %is_right_kind = call i1 @is_among(i64 %kind, i64 %kinds)
  %start = call i64 @get(ptr %record, i64 0)
  %freed_at = call i64 @get(ptr %record, i64 7)
  %is_start = icmp eq i64 %start, %address
  %is_live = icmp eq i64 %freed_at, 0
  %is_whole = and i1 %is_start, %is_live
  %is_fine = and i1 %is_right_kind, %is_whole
  br i1 %is_fine, label %fine, label %bad
bad:
  call void @__check_bad_free(ptr %record, i64 %address, i64 %way, i64 %place, i64 %who)
  unreachable
fine:
  call void @release_states(ptr %record, i64 %place, i64 %who)
  call void @put(ptr %record, i64 7, i64 %place)
  call void @drop_shadows(ptr %record)
  call void @quarantine(ptr %record)
  ret void
}

define internal void @count_freed(ptr %record, i64 %sign) {
  %size = call i64 @get(ptr %record, i64 4)
  %with_record = add i64 %size, 4096
  %change = mul i64 %with_record, %sign
  %before = load i64, ptr @freed_bytes
  %after = add i64 %before, %change
  store i64 %after, ptr @freed_bytes
  ret void
}

; The quarantine holds 64 MiB besides the last buffer. Each buffer counts 4 KiB extra, so that the tree stays small.
define internal void @quarantine(ptr %record) uwtable {
entry:
  %last = load ptr, ptr @last_freed
  %is_first = icmp eq ptr %last, null
  %link_of_last = getelementptr i64, ptr %last, i64 10
  %link = select i1 %is_first, ptr @oldest_freed, ptr %link_of_last
  store ptr %record, ptr %link
  store ptr %record, ptr @last_freed
  br label %trim
trim:
  %held = load i64, ptr @freed_bytes
  %is_full = icmp ugt i64 %held, 67108864
  br i1 %is_full, label %release, label %done
release:
  %oldest = load ptr, ptr @oldest_freed
  %following = call ptr @get_pointer(ptr %oldest, i64 10)
  store ptr %following, ptr @oldest_freed
  call void @count_freed(ptr %oldest, i64 -1)
  %memory = call ptr @get_pointer(ptr %oldest, i64 0)
  call void @forget(ptr %oldest)
  call void @free(ptr %memory)
  br label %trim
done:
  call void @count_freed(ptr %record, i64 1)
  ret void
}

; ---- Kernels.

define void @__check_register(ptr %record, i64 %is_on) {
  %host_limit = call i64 @get(ptr %record, i64 1)
  %kind = call i64 @get(ptr %record, i64 5)
  %is_hosts = call i1 @is_among(i64 %kind, i64 1218)
  br i1 %is_hosts, label %change, label %done
change:
  %limit = mul i64 %host_limit, %is_on
  call void @put(ptr %record, i64 2, i64 %limit)
  br label %done
done:
  ret void
}

define void @__check_launch(i64 %grid_x, i64 %grid_y, i64 %block_x, i64 %block_y, i64 %shared, i64 %binds) {
  call void @put(ptr @__check_last_launch, i64 0, i64 %grid_x)
  call void @put(ptr @__check_last_launch, i64 1, i64 %grid_y)
  call void @put(ptr @__check_last_launch, i64 2, i64 %block_x)
  call void @put(ptr @__check_last_launch, i64 3, i64 %block_y)
  call void @put(ptr @__check_last_launch, i64 4, i64 %shared)
  call void @put(ptr @__check_last_launch, i64 5, i64 %binds)
  %old = load i64, ptr @__check_phase_start
  %new = add i64 %old, 16777216
  store i64 %new, ptr @__check_phase_start
  store i64 %new, ptr @__check_launch_start
  ret void
}

; A thread has read uninitialised memory. If a concurrent thread writes it later, the real fault is a race. So the report
; is deferred: to the next barrier for workgroup memory, and to the end of the launch for other memory.
define void @__check_suspect(ptr %record, i64 %address, i64 %place, i64 %who) uwtable {
  %held = load i64, ptr @held_kind
  %is_first = icmp eq i64 %held, 0
  br i1 %is_first, label %first, label %done
first:
  %kind = call i64 @get(ptr %record, i64 5)
  store i64 %kind, ptr @held_kind
  call void @__check_hold_unset(ptr %record, i64 %address, i64 %place, i64 %who)
  br label %done
done:
  ret void
}

define void @__check_settle(i64 %launch_has_ended) uwtable {
  %held = load i64, ptr @held_kind
  %is_workgroup = icmp eq i64 %held, 9
  %is_any = icmp ne i64 %held, 0
  %has_ended = icmp ne i64 %launch_has_ended, 0
  %is_due = select i1 %has_ended, i1 %is_any, i1 %is_workgroup
  br i1 %is_due, label %report, label %done
report:
  call void @__check_report_held()
  unreachable
done:
  ret void
}

; A size of -1 is that of the launch's dynamic shared memory.
define void @__check_reset_workgroup(i64 %address, i64 %given, i64 %place) uwtable {
  %is_dynamic = icmp eq i64 %given, -1
  %dynamic = call i64 @get(ptr @__check_last_launch, i64 4)
  %size = select i1 %is_dynamic, i64 %dynamic, i64 %given
  call ptr @__check_track(i64 %address, i64 %size, i64 9, i64 %place, i64 0)
  ret void
}
