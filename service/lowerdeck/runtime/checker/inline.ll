; The part of the checker that is linked into a checked program. codegen/checker_abi.py explains the numbers.
;
; registry.ll describes the words of a buffer's record.
; A cell holds the earliest write and the earliest read that a later access could race with. Each is two words:
;   a stamp: epoch << 24 | warp barriers passed << 11 | atomic << 10 | thread
;   block << 32 | line << 9 | column
; In the read's stamp, the atomic bit means a plain write that was followed by an atomic.

@__check_unknown = external global [15 x i64]
@__check_recent = external global [256 x ptr]
; The epoch grows at each launch, block and barrier. These are the first stamps of the current launch, block and phase.
@__check_launch_start = external global i64
@__check_block_start = external global i64
@__check_phase_start = external global i64
@__check_warp_barriers = external global [1024 x i64]
@__check_in_flight = external global i64
@scratch = internal constant [64 x i8] zeroinitializer

declare ptr @__check_search(i64) nounwind
declare ptr @__check_track(i64, i64, i64, i64, i64) nounwind
declare void @__check_reset_workgroup(i64, i64, i64) nounwind
declare i64 @__check_first_unset(ptr, i64) nounwind memory(argmem: read)
declare ptr @__check_memchr(ptr, i32, i64) nounwind memory(argmem: read)
declare void @__check_failed(i64, i64, i64, i64, i64, i64, i64, i64, i64) noreturn cold nounwind
declare void @__check_unreachable(ptr, i64, i64, i64, i64, i64) cold nounwind
declare void @__check_unset(ptr, i64, i64, i64) noreturn cold nounwind
declare void @__check_suspect(ptr, i64, i64, i64) cold nounwind
declare void @__check_settle(i64) nounwind
declare void @__check_raced(ptr, i64, i64, i64, i64, ptr) noreturn cold nounwind
declare void @__check_touch(ptr, i64, i64, i64, i64, i64) nounwind
declare void @__check_add_second_cells(ptr) cold nounwind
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

define ptr @__check_global(i64 %address, i64 %size, i64 %kind, i64 %place, i64 %is_set) {
  %found = call ptr @__check_find(i64 %address)
  %is_new = icmp eq ptr %found, @__check_unknown
  %has_bytes = icmp ne i64 %size, 0
  %is_due = and i1 %is_new, %has_bytes
  br i1 %is_due, label %new, label %old
new:
  %record = call ptr @__check_track(i64 %address, i64 %size, i64 %kind, i64 %place, i64 %is_set)
  ret ptr %record
old:
  ret ptr %found
}

define void @__check_local(ptr %record, ptr %shadow, i64 %address, i64 %size, i64 %kind, i64 %place) alwaysinline {
  call void @llvm.memset.p0.i64(ptr %shadow, i8 0, i64 %size, i1 false)
  %shadow_address = ptrtoint ptr %shadow to i64
  %a = insertvalue [15 x i64] zeroinitializer, i64 %address, 0
  %b = insertvalue [15 x i64] %a, i64 %size, 1
  %c = insertvalue [15 x i64] %b, i64 %size, 2
  %d = insertvalue [15 x i64] %c, i64 %shadow_address, 3
  %e = insertvalue [15 x i64] %d, i64 %size, 4
  %f = insertvalue [15 x i64] %e, i64 %kind, 5
  %g = insertvalue [15 x i64] %f, i64 %place, 6
  %whole = insertvalue [15 x i64] %g, i64 64, 9
  store [15 x i64] %whole, ptr %record
  ret void
}

; ---- Accesses.

define internal i1 @fits(i64 %offset, i64 %size, i64 %limit) alwaysinline {
  %rest = sub i64 %size, 1
  %starts = call i64 @llvm.usub.sat.i64(i64 %limit, i64 %rest)
  %fits = icmp ult i64 %offset, %starts
  ret i1 %fits
}

; Returns whether the checker tracks this memory. An invalid access ends the run.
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

; Checks an access against the asynchronous ops that are in flight.
define internal void @stream(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who) alwaysinline {
  %is_streamed = call i1 @has(i64 %how, i64 64)
  br i1 %is_streamed, label %streamed, label %done
streamed:
  %in_flight = load i64, ptr @__check_in_flight
  %is_idle = icmp eq i64 %in_flight, 0
  br i1 %is_idle, label %done, label %busy
busy:
  call void @__check_touch(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who)
  br label %done
done:
  ret void
}

; The size is not zero.
define void @__check_access(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who) alwaysinline {
  %start = call i64 @word(ptr %record, i64 0)
  %offset = sub i64 %address, %start
  %is_watched = call i1 @admit(ptr %record, i64 %address, i64 %size, i64 %how, i64 %place, i64 %who)
  br i1 %is_watched, label %watched, label %done
watched:
  call void @stream(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who)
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

; A read that stops after a given byte, or after `most`. The search stays in the buffer, so the span reports an overrun.
define i64 @__check_scan(ptr %record, i64 %address, i64 %byte, i64 %most, i64 %how, i64 %place, i64 %who) noinline {
  %first = call i64 @llvm.umin.i64(i64 %most, i64 1)
  call void @__check_span(ptr %record, i64 %address, i64 %first, i64 %how, i64 %place, i64 %who)
  %start = call i64 @word(ptr %record, i64 0)
  %size = call i64 @word(ptr %record, i64 4)
  %end = add i64 %start, %size
  %left = sub i64 %end, %address
  %searched = call i64 @llvm.umin.i64(i64 %most, i64 %left)
  %text = inttoptr i64 %address to ptr
  %wanted = trunc i64 %byte to i32
  %found = call ptr @__check_memchr(ptr %text, i32 %wanted, i64 %searched)
  %is_missing = icmp eq ptr %found, null
  %found_at = ptrtoint ptr %found to i64
  %distance = sub i64 %found_at, %address
  %length = select i1 %is_missing, i64 %searched, i64 %distance
  %with_end = call i64 @llvm.uadd.sat.i64(i64 %length, i64 1)
  %read = call i64 @llvm.umin.i64(i64 %with_end, i64 %most)
  call void @__check_span(ptr %record, i64 %address, i64 %read, i64 %how, i64 %place, i64 %who)
  ret i64 %length
}

; The driver may access both host and device memory.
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

; Copies the source's shadow to the target's. %read has the flags of the read, which the write shares.
define void @__check_copy(ptr %to, i64 %target, ptr %from, i64 %source, i64 %size, i64 %read, i64 %place,
                          i64 %who) {
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %done, label %some
some:
  %in_kernel = icmp sge i64 %who, 0
  %write = or i64 %read, 1
  %reader = call i64 @side_for(ptr %from, i64 %who)
  %writer = call i64 @side_for(ptr %to, i64 %who)
  call void @__check_access(ptr %from, i64 %source, i64 %size, i64 %read, i64 %place, i64 %reader)
  %is_watched = call i1 @admit(ptr %to, i64 %target, i64 %size, i64 1, i64 %place, i64 %writer)
  br i1 %is_watched, label %watched, label %done
watched:
  %to_start = call i64 @word(ptr %to, i64 0)
  %to_offset = sub i64 %target, %to_start
  %to_shadow = call ptr @shadow_at(ptr %to, i64 %to_offset)
  call void @stream(ptr %to, i64 %to_offset, i64 %size, i64 %write, i64 %place, i64 %who)
  br i1 %in_kernel, label %race, label %mark
race:
  call void @race(ptr %to, i64 %to_offset, i64 %size, i64 %write, i64 %place, i64 %who)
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

!0 = !{!"branch_weights", i32 2000, i32 1}
!1 = !{!"branch_weights", i32 1, i32 2000}
