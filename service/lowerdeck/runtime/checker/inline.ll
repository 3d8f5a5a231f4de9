; The part of the checker that is linked into a checked program. passes/checks/interface.py explains the numbers.
;
; A buffer's record is 12 words. These are the ones used here; registry.ll has them all.
;   0 start   1 bytes that the host may reach   2 bytes that a kernel may reach
;   3 shadow: a byte for each of the buffer's, 0xFF once that is set
;   4 size   5 kind   8 cells: one for each 2^shift bytes   9 shift
; A cell holds the earliest write and the earliest read that a later access could race with. Each is two words:
;   a stamp: epoch << 24 | warp barriers passed << 11 | atomic << 10 | thread
;   block << 32 | line << 9 | column
; In the read's stamp, the atomic bit means a plain write that an atomic has followed.

@__check_unknown = external global [12 x i64]
@__check_recent = external global [256 x ptr]
; The epoch grows at each launch, block and barrier. These are the first stamps of the present ones.
@__check_launch_start = external global i64
@__check_block_start = external global i64
@__check_phase_start = external global i64
@__check_warp_barriers = external global [1024 x i64]
@scratch = internal constant [64 x i8] zeroinitializer

declare ptr @__check_search(i64) nounwind
declare ptr @__check_track(i64, i64, i64, i64, i64) nounwind
declare void @__check_reset_workgroup(i64, i64, i64) nounwind
declare i64 @__check_first_unset(ptr, i64) nounwind memory(argmem: read)
declare void @__check_failed(i64, i64, i64, i64, i64, i64, i64, i64, i64) noreturn cold nounwind
declare void @__check_unreachable(ptr, i64, i64, i64, i64, i64) cold nounwind
declare void @__check_unset(ptr, i64, i64, i64) noreturn cold nounwind
declare void @__check_suspect(ptr, i64, i64, i64) cold nounwind
declare void @__check_settle(i64) nounwind
declare void @__check_raced(ptr, i64, i64, i64, i64, ptr) noreturn cold nounwind
declare void @__check_refine(ptr, i64) cold nounwind

define internal i64 @word(ptr %record, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %number
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @shadow_at(ptr %record, i64 %offset) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 3
  %shadow = load ptr, ptr %at
  %byte = getelementptr i8, ptr %shadow, i64 %offset
  ret ptr %byte
}

define void @__check_fail_if(i64 %fails, i64 %failure, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f,
                             i64 %place, i64 %who) alwaysinline {
  %is_failed = icmp ne i64 %fails, 0
  br i1 %is_failed, label %failed, label %fine
failed:
  call void @__check_failed(i64 %failure, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %place, i64 %who)
  unreachable
fine:
  ret void
}

; ---- Records.

define ptr @__check_find(i64 %address) {
  %granule = lshr i64 %address, 4
  %page = lshr i64 %address, 12
  %mixed = xor i64 %granule, %page
  %slot = and i64 %mixed, 255
  %recent_at = getelementptr ptr, ptr @__check_recent, i64 %slot
  %recent = load ptr, ptr %recent_at
  %start = call i64 @word(ptr %recent, i64 0)
  %size = call i64 @word(ptr %recent, i64 4)
  %offset = sub i64 %address, %start
  %is_inside = icmp ult i64 %offset, %size
  br i1 %is_inside, label %hit, label %miss, !prof !0
hit:
  ret ptr %recent
miss:
  %found = call ptr @__check_search(i64 %address)
  store ptr %found, ptr %recent_at
  ret ptr %found
}

define ptr @__check_global(i64 %address, i64 %size, i64 %kind, i64 %place) {
  %found = call ptr @__check_find(i64 %address)
  %is_new = icmp eq ptr %found, @__check_unknown
  %has_bytes = icmp ne i64 %size, 0
  %is_due = and i1 %is_new, %has_bytes
  br i1 %is_due, label %new, label %old
new:
  %record = call ptr @__check_track(i64 %address, i64 %size, i64 %kind, i64 %place, i64 1)
  ret ptr %record
old:
  ret ptr %found
}

define void @__check_local(ptr %record, ptr %shadow, i64 %address, i64 %size, i64 %kind, i64 %place) alwaysinline {
  call void @llvm.memset.p0.i64(ptr %shadow, i8 0, i64 %size, i1 false)
  %shadow_address = ptrtoint ptr %shadow to i64
  %a = insertvalue [8 x i64] zeroinitializer, i64 %address, 0
  %b = insertvalue [8 x i64] %a, i64 %size, 1
  %c = insertvalue [8 x i64] %b, i64 %size, 2
  %d = insertvalue [8 x i64] %c, i64 %shadow_address, 3
  %e = insertvalue [8 x i64] %d, i64 %size, 4
  %f = insertvalue [8 x i64] %e, i64 %kind, 5
  %whole = insertvalue [8 x i64] %f, i64 %place, 6
  store [8 x i64] %whole, ptr %record
  ret void
}

; ---- Accesses.

define internal i1 @fits(i64 %offset, i64 %size, i64 %limit) alwaysinline {
  %rest = sub i64 %size, 1
  %starts = call i64 @llvm.usub.sat.i64(i64 %limit, i64 %rest)
  %fits = icmp ult i64 %offset, %starts
  ret i1 %fits
}

; Whether the memory is watched. It does not return from an access that is wrong.
define internal i1 @admit(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who) alwaysinline {
  %start = call i64 @word(ptr %record, i64 0)
  %offset = sub i64 %address, %start
  %is_host = icmp eq i64 %who, -1
  %side = select i1 %is_host, i64 1, i64 2
  %limit = call i64 @word(ptr %record, i64 %side)
  %fits = call i1 @fits(i64 %offset, i64 %size, i64 %limit)
  br i1 %fits, label %watched, label %doubtful, !prof !0
doubtful:
  %is_unknown = icmp eq ptr %record, @__check_unknown
  br i1 %is_unknown, label %unwatched, label %report
report:
  call void @__check_unreachable(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who)
  br label %watched
watched:
  ret i1 true
unwatched:
  ret i1 false
}

define ptr @__check_readable(ptr %record, i64 %address, i64 %size) alwaysinline {
  %start = call i64 @word(ptr %record, i64 0)
  %limit = call i64 @word(ptr %record, i64 2)
  %offset = sub i64 %address, %start
  %fits = call i1 @fits(i64 %offset, i64 %size, i64 %limit)
  %pointer = inttoptr i64 %address to ptr
  %readable = select i1 %fits, ptr %pointer, ptr @scratch
  ret ptr %readable
}

define internal i1 @is_set(ptr %shadow, i64 %size) alwaysinline {
  switch i64 %size, label %any [i64 1, label %one  i64 2, label %two  i64 4, label %four  i64 8, label %eight
                                i64 16, label %sixteen  i64 32, label %thirty_two]
one:
  %bits8 = load i8, ptr %shadow, align 1
  %set8 = icmp eq i8 %bits8, -1
  ret i1 %set8
two:
  %bits16 = load i16, ptr %shadow, align 1
  %set16 = icmp eq i16 %bits16, -1
  ret i1 %set16
four:
  %bits32 = load i32, ptr %shadow, align 1
  %set32 = icmp eq i32 %bits32, -1
  ret i1 %set32
eight:
  %bits64 = load i64, ptr %shadow, align 1
  %set64 = icmp eq i64 %bits64, -1
  ret i1 %set64
sixteen:
  %bits128 = load i128, ptr %shadow, align 1
  %set128 = icmp eq i128 %bits128, -1
  ret i1 %set128
thirty_two:
  %bits256 = load i256, ptr %shadow, align 1
  %set256 = icmp eq i256 %bits256, -1
  ret i1 %set256
any:
  %first = call i64 @__check_first_unset(ptr %shadow, i64 %size)
  %set = icmp eq i64 %first, %size
  ret i1 %set
}

define internal i1 @has(i64 %flags, i64 %flag) alwaysinline {
  %bit = and i64 %flags, %flag
  %has = icmp ne i64 %bit, 0
  ret i1 %has
}

; The size is not zero.
define void @__check_access(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who) alwaysinline {
  %start = call i64 @word(ptr %record, i64 0)
  %offset = sub i64 %address, %start
  %is_watched = call i1 @admit(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who)
  br i1 %is_watched, label %watched, label %done
watched:
  %shadow = call ptr @shadow_at(ptr %record, i64 %offset)
  %may_race = call i1 @has(i64 %how, i64 16)
  br i1 %may_race, label %race, label %value
race:
  call void @race(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who)
  br label %value
value:
  %needs_value = call i1 @has(i64 %how, i64 8)
  br i1 %needs_value, label %read, label %other
read:
  %is_set = call i1 @is_set(ptr %shadow, i64 %size)
  br i1 %is_set, label %done, label %doubtful, !prof !0
doubtful:
  br i1 %may_race, label %suspect, label %unset
suspect:
  call void @__check_suspect(ptr %record, i64 %address, i64 %place, i64 %who)
  br label %done
unset:
  call void @__check_unset(ptr %record, i64 %address, i64 %place, i64 %who)
  unreachable
other:
  %writes = call i1 @has(i64 %how, i64 1)
  br i1 %writes, label %write, label %done
write:
  call void @llvm.memset.p0.i64(ptr %shadow, i8 -1, i64 %size, i1 false)
  br label %done
done:
  ret void
}

; A read that cannot race, of a buffer that cannot be freed. It writes nothing, so a loop of them stays tight.
define void @__check_read_workgroup(ptr %record, i64 %start, i64 %total, i64 %address, i64 %size,
                                    i64 %place, i64 %who) alwaysinline {
  %offset = sub i64 %address, %start
  %shadow = call ptr @shadow_at(ptr %record, i64 %offset)
  %fits = call i1 @fits(i64 %offset, i64 %size, i64 %total)
  br i1 %fits, label %inside, label %outside
outside:
  call void @__check_unreachable(ptr %record, i64 %address, i64 %size, i64 0, i64 %place, i64 %who)
  unreachable
inside:
  %is_set = call i1 @is_set(ptr %shadow, i64 %size)
  br i1 %is_set, label %done, label %unset
unset:
  call void @__check_unset(ptr %record, i64 %address, i64 %place, i64 %who)
  unreachable
done:
  ret void
}

; Every element of a memref, on the host. %extents has a size and a stride in bytes for each dimension.
define void @__check_sweep(ptr %record, i64 %address, i64 %size, i64 %rank, ptr %extents, i64 %how, i64 %place) {
entry:
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %done, label %some
some:
  %is_element = icmp eq i64 %rank, 0
  br i1 %is_element, label %run, label %dimension
dimension:
  %count = call i64 @word(ptr %extents, i64 0)
  %stride = call i64 @word(ptr %extents, i64 1)
  %inner_extents = getelementptr i64, ptr %extents, i64 2
  %inner_rank = sub i64 %rank, 1
  %row_size = mul i64 %count, %size
  %is_last = icmp eq i64 %rank, 1
  %is_dense = icmp eq i64 %stride, %size
  %is_row = and i1 %is_last, %is_dense
  br i1 %is_row, label %run, label %part
run:
  %run_size = phi i64 [%size, %some], [%row_size, %dimension]
  call void @__check_span(ptr %record, i64 %address, i64 %run_size, i64 %how, i64 %place, i64 -1)
  br label %done
part:
  %number = phi i64 [0, %dimension], [%following, %part]
  %at = phi i64 [%address, %dimension], [%next_at, %part]
  call void @__check_sweep(ptr %record, i64 %at, i64 %size, i64 %inner_rank, ptr %inner_extents, i64 %how, i64 %place)
  %next_at = add i64 %at, %stride
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %part, label %done
done:
  ret void
}

define void @__check_span(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who) noinline {
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %done, label %some
some:
  %side = call i64 @side_for(ptr %record, i64 %who)
  call void @__check_access(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %side)
  br label %done
done:
  ret void
}

; The driver reaches what either side does.
define internal i64 @side_for(ptr %record, i64 %who) alwaysinline {
  %is_driver = icmp eq i64 %who, -2
  %host_limit = call i64 @word(ptr %record, i64 1)
  %is_hosts = icmp ne i64 %host_limit, 0
  %as_host = and i1 %is_driver, %is_hosts
  %side = select i1 %as_host, i64 -1, i64 %who
  ret i64 %side
}

; An address of 0 is a lane that is not selected. With no record, each lane has its own.
define void @__check_lanes(ptr %given, ptr %addresses, i64 %count, i64 %size, i64 %how, i64 %place, i64 %who) noinline {
entry:
  br label %lane
lane:
  %number = phi i64 [0, %entry], [%following, %next]
  %address = call i64 @word(ptr %addresses, i64 %number)
  %is_selected = icmp ne i64 %address, 0
  br i1 %is_selected, label %selected, label %next
selected:
  %is_missing = icmp eq ptr %given, null
  br i1 %is_missing, label %find, label %access
find:
  %found = call ptr @__check_find(i64 %address)
  br label %access
access:
  %record = phi ptr [%given, %selected], [%found, %find]
  call void @__check_span(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who)
  br label %next
next:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %lane, label %done
done:
  ret void
}

; What is unset in the source becomes unset in the target.
define void @__check_copy(ptr %to, i64 %target, ptr %from, i64 %source, i64 %size, i64 %place, i64 %who) {
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %done, label %some
some:
  %in_kernel = icmp sge i64 %who, 0
  %read = select i1 %in_kernel, i64 16, i64 0
  %reader = call i64 @side_for(ptr %from, i64 %who)
  %writer = call i64 @side_for(ptr %to, i64 %who)
  call void @__check_access(ptr %from, i64 %source, i64 %size, i64 %read, i64 %place, i64 %reader)
  %is_watched = call i1 @admit(ptr %to, i64 %target, i64 %size, i64 1, i64 %place, i64 %writer)
  br i1 %is_watched, label %watched, label %done
watched:
  %to_start = call i64 @word(ptr %to, i64 0)
  %to_offset = sub i64 %target, %to_start
  %to_shadow = call ptr @shadow_at(ptr %to, i64 %to_offset)
  br i1 %in_kernel, label %race, label %mark
race:
  call void @race(ptr %to, i64 %to_offset, i64 %size, i64 1, i64 %place, i64 %who)
  br label %mark
mark:
  %is_unknown = icmp eq ptr %from, @__check_unknown
  br i1 %is_unknown, label %set, label %move
set:
  call void @llvm.memset.p0.i64(ptr %to_shadow, i8 -1, i64 %size, i1 false)
  br label %done
move:
  %from_start = call i64 @word(ptr %from, i64 0)
  %from_offset = sub i64 %source, %from_start
  %from_shadow = call ptr @shadow_at(ptr %from, i64 %from_offset)
  call void @llvm.memmove.p0.p0.i64(ptr %to_shadow, ptr %from_shadow, i64 %size, i1 false)
  br label %done
done:
  ret void
}

; ---- Races. Two accesses race unless a launch, a barrier or one thread's own order lies between them, so what is
; found does not depend on the order in which the threads ran. Thread 0 of a block is the first to start each phase.

define internal i64 @next_epoch() alwaysinline {
  %old = load i64, ptr @__check_phase_start
  %new = add i64 %old, 16777216
  store i64 %new, ptr @__check_phase_start
  ret i64 %new
}

define void @__check_barrier(i64 %who) alwaysinline {
  %thread = and i64 %who, 1023
  %count_at = getelementptr i64, ptr @__check_warp_barriers, i64 %thread
  store i64 0, ptr %count_at
  %is_first = icmp eq i64 %thread, 0
  br i1 %is_first, label %first, label %done
first:
  call void @__check_settle(i64 0)
  call i64 @next_epoch()
  br label %done
done:
  ret void
}

define void @__check_enter(i64 %who) alwaysinline {
  call void @__check_barrier(i64 %who)
  %thread = and i64 %who, 1023
  %is_first = icmp eq i64 %thread, 0
  br i1 %is_first, label %first, label %done
first:
  %start = load i64, ptr @__check_phase_start
  store i64 %start, ptr @__check_block_start
  br label %done
done:
  ret void
}

define void @__check_workgroup(i64 %address, i64 %size, i64 %place, i64 %who) alwaysinline {
  %thread = and i64 %who, 1023
  %is_first = icmp eq i64 %thread, 0
  br i1 %is_first, label %first, label %done
first:
  call void @__check_reset_workgroup(i64 %address, i64 %size, i64 %place)
  br label %done
done:
  ret void
}

define void @__check_warp_barrier(i64 %who) {
  %thread = and i64 %who, 1023
  %count_at = getelementptr i64, ptr @__check_warp_barriers, i64 %thread
  %count = load i64, ptr %count_at
  %more = add i64 %count, 2048
  %wrapped = and i64 %more, 16777215
  store i64 %wrapped, ptr %count_at
  ret void
}

; The program orders its threads by an atomic of its own, so all that went before is taken to be ordered.
define void @__check_acquire() {
  %start = call i64 @next_epoch()
  store i64 %start, ptr @__check_launch_start
  store i64 %start, ptr @__check_block_start
  ret void
}

; Whether nothing orders an earlier access ahead of this one. Stamps below %floor are of no concern.
define internal i1 @is_unordered(i64 %earlier, i64 %now, i64 %floor, i64 %block_start) alwaysinline {
  %differences = xor i64 %earlier, %now
  %in_phase = icmp ult i64 %differences, 16777216
  br i1 %in_phase, label %phase, label %before
before:
  %age = sub i64 %earlier, %floor
  %span = sub i64 %block_start, %floor
  %in_other_block = icmp ult i64 %age, %span
  ret i1 %in_other_block
phase:
  %other_thread = call i1 @has(i64 %differences, i64 1023)
  %other_warp = call i1 @has(i64 %differences, i64 992)
  %warp_barrier_between = call i1 @has(i64 %differences, i64 16775168)
  %unordered = select i1 %warp_barrier_between, i1 %other_warp, i1 %other_thread
  ret i1 %unordered
}

define internal void @race(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who) alwaysinline {
entry:
  %kind = call i64 @word(ptr %record, i64 5)
  %pair = or i64 %kind, 1
  %is_threads_own = icmp eq i64 %pair, 5
  br i1 %is_threads_own, label %done, label %shared
shared:
  %edges = or i64 %offset, %size
  %needed = call i64 @llvm.cttz.i64(i64 %edges, i1 true)
  %present = call i64 @word(ptr %record, i64 9)
  %is_coarse = icmp ult i64 %needed, %present
  br i1 %is_coarse, label %refine, label %ready, !prof !1
refine:
  call void @__check_refine(ptr %record, i64 %needed)
  br label %ready
ready:
  %shift = call i64 @word(ptr %record, i64 9)
  %cells_at = getelementptr i64, ptr %record, i64 8
  %cells = load ptr, ptr %cells_at
  %first = lshr i64 %offset, %shift
  %count = lshr i64 %size, %shift
  %end = add i64 %first, %count
  %block_start = load i64, ptr @__check_block_start
  %launch_start = load i64, ptr @__check_launch_start
  %is_workgroup = icmp eq i64 %kind, 9
  %floor = select i1 %is_workgroup, i64 %block_start, i64 %launch_start
  %thread = and i64 %who, 1023
  %phase_start = load i64, ptr @__check_phase_start
  %warp_barriers = call i64 @word(ptr @__check_warp_barriers, i64 %thread)
  %atomic = and i64 %how, 2
  %atomic_bit = shl i64 %atomic, 9
  %time = or i64 %phase_start, %warp_barriers
  %actor = or i64 %thread, %atomic_bit
  %now = or i64 %time, %actor
  %block = lshr i64 %who, 10
  %block_bits = shl i64 %block, 32
  %line = lshr i64 %place, 32
  %line_bits = shl i64 %line, 9
  %whole_column = and i64 %place, 4294967295
  %column = call i64 @llvm.umin.i64(i64 %whole_column, i64 511)
  %short_place = or i64 %line_bits, %column
  %source = or i64 %block_bits, %short_place
  %writes = call i1 @has(i64 %how, i64 1)
  br label %cell
cell:
  %number = phi i64 [%first, %ready], [%following, %next]
  %write_at = getelementptr [4 x i64], ptr %cells, i64 %number
  %read_at = getelementptr i64, ptr %write_at, i64 2
  %write = load i64, ptr %write_at
  %read = load i64, ptr %read_at
  %meets_write = call i1 @is_unordered(i64 %write, i64 %now, i64 %floor, i64 %block_start)
  br i1 %meets_write, label %two_writes, label %reads, !prof !1
two_writes:
  %both = and i64 %write, %now
  %are_atomic = call i1 @has(i64 %both, i64 1024)
  %is_same = call i1 @has(i64 %how, i64 4)
  %is_harmless = or i1 %are_atomic, %is_same
  br i1 %is_harmless, label %reads, label %raced
reads:
  %meets_read = call i1 @is_unordered(i64 %read, i64 %now, i64 %floor, i64 %block_start)
  %overwrites = and i1 %meets_read, %writes
  br i1 %overwrites, label %raced, label %quiet
quiet:
  %keeps_earlier = select i1 %writes, i1 %meets_write, i1 %meets_read
  br i1 %keeps_earlier, label %next, label %replace
replace:
  ; Other atomics would not race with this one, but they do with the plain write that it follows, as with a read.
  %is_atomic = icmp ne i64 %atomic, 0
  %was_atomic = call i1 @has(i64 %write, i64 1024)
  %is_later = icmp ugt i64 %write, %read
  %hides_write = select i1 %was_atomic, i1 false, i1 %is_later
  %must_keep = and i1 %is_atomic, %hides_write
  br i1 %must_keep, label %keep, label %note
keep:
  %written = load <2 x i64>, ptr %write_at, align 8
  %marked = or <2 x i64> %written, <i64 1024, i64 0>
  store <2 x i64> %marked, ptr %read_at, align 8
  br label %note
note:
  %own_at = select i1 %writes, ptr %write_at, ptr %read_at
  %source_at = getelementptr i64, ptr %own_at, i64 1
  store i64 %now, ptr %own_at
  store i64 %source, ptr %source_at
  br label %next
next:
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %end
  br i1 %more, label %cell, label %done
raced:
  %other = phi ptr [%write_at, %two_writes], [%read_at, %reads]
  %byte = shl i64 %number, %shift
  call void @__check_raced(ptr %record, i64 %byte, i64 %how, i64 %place, i64 %who, ptr %other)
  unreachable
done:
  ret void
}

!0 = !{!"branch_weights", i32 2000, i32 1}
!1 = !{!"branch_weights", i32 1, i32 2000}
