; This follows inline.ll in one module.
;
; Two conflicting accesses race unless they are by one thread, or a launch or a barrier separates them. So the result
; does not depend on the order in which the threads ran. Thread 0 of a block is the first to start each phase.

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

; The program synchronises through an atomic, so every earlier access is assumed to happen before every later one.
define void @__check_acquire() {
  %start = call i64 @next_epoch()
  store i64 %start, ptr @__check_launch_start
  store i64 %start, ptr @__check_block_start
  ret void
}

; Whether an earlier access is concurrent with this one. Stamps below %floor happen before it.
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

; Most accesses are to one whole cell, for which the loop over cells folds away.
define internal void @race(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who) alwaysinline {
  %shift = call i64 @llvm.cttz.i64(i64 %size, i1 true)
  %present = call i64 @word(ptr %record, i64 9)
  %rest = sub i64 %size, 1
  %edges = or i64 %offset, %size
  %stray = and i64 %edges, %rest
  %other_shift = xor i64 %present, %shift
  %misfit = or i64 %stray, %other_shift
  %is_one_cell = icmp eq i64 %misfit, 0
  br i1 %is_one_cell, label %one, label %any, !prof !0
one:
  call void @race_in_cells(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who, i64 %shift)
  ret void
any:
  call void @race_anywhere(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who)
  ret void
}

define internal void @race_anywhere(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who) noinline {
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
  call void @race_in_cells(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who, i64 %shift)
  br label %done
done:
  ret void
}

define internal void @race_in_cells(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who,
                                    i64 %shift) alwaysinline {
ready:
  %kind = call i64 @word(ptr %record, i64 5)
  %cells_at = getelementptr i64, ptr %record, i64 8
  %cells = load ptr, ptr %cells_at
  %first = lshr i64 %offset, %shift
  %count = lshr i64 %size, %shift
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
  %step = phi i64 [0, %ready], [%following, %next]
  %number = add i64 %first, %step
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
  %is_interleaved = call i1 @has(i64 %how, i64 32)
  br i1 %is_interleaved, label %second, label %update
second:
  %kept = select i1 %writes, i64 %write, i64 %read
  %differences = xor i64 %kept, %now
  %is_other_warp_or_phase = call i1 @has(i64 %differences, i64 -16776224)
  %is_second = select i1 %is_other_warp_or_phase, i1 false, i1 %keeps_earlier
  call void @race_in_second_cell(ptr %record, i64 %number, i64 %how, i64 %place, i64 %who, i64 %now, i64 %source,
                                 i1 %is_second)
  br label %update
update:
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
  %following = add nuw i64 %step, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %cell, label %done
raced:
  %other = phi ptr [%write_at, %two_writes], [%read_at, %reads]
  %byte = shl i64 %number, %shift
  call void @__check_raced(ptr %record, i64 %byte, i64 %how, i64 %place, i64 %who, ptr %other)
  unreachable
done:
  ret void
}

; A cell keeps only the first of two concurrent accesses of one kind. That is enough unless the first one's thread runs
; again in the same phase, as it does after a shuffle. So the access of another lane of its warp goes in a second cell.
define internal void @race_in_second_cell(ptr %record, i64 %number, i64 %how, i64 %place, i64 %who, i64 %now,
                                          i64 %source, i1 %is_second) alwaysinline {
  %present = call i64 @word(ptr %record, i64 13)
  %has_cells = icmp ne i64 %present, 0
  %is_needed = or i1 %has_cells, %is_second
  br i1 %is_needed, label %needed, label %done, !prof !1
needed:
  call void @visit_second_cell(ptr %record, i64 %number, i64 %how, i64 %place, i64 %who, i64 %now, i64 %source,
                               i1 %is_second)
  br label %done
done:
  ret void
}

define internal void @visit_second_cell(ptr %record, i64 %number, i64 %how, i64 %place, i64 %who, i64 %now,
                                        i64 %source, i1 %is_second) noinline {
entry:
  %cells_at = getelementptr i64, ptr %record, i64 13
  %present = load ptr, ptr %cells_at
  %is_missing = icmp eq ptr %present, null
  br i1 %is_missing, label %allocate, label %ready
allocate:
  call void @__check_add_second_cells(ptr %record)
  br label %ready
ready:
  %cells = load ptr, ptr %cells_at
  %write_at = getelementptr [4 x i64], ptr %cells, i64 %number
  %read_at = getelementptr i64, ptr %write_at, i64 2
  %write = load i64, ptr %write_at
  %read = load i64, ptr %read_at
  %writes = call i1 @has(i64 %how, i64 1)
  %meets_write = call i1 @is_unordered(i64 %write, i64 %now, i64 0, i64 0)  ; in this phase only
  %both = and i64 %write, %now
  %are_atomic = call i1 @has(i64 %both, i64 1024)
  %is_same = call i1 @has(i64 %how, i64 4)
  %is_harmless = or i1 %are_atomic, %is_same
  %races_write = select i1 %is_harmless, i1 false, i1 %meets_write
  br i1 %races_write, label %raced, label %reads
reads:
  %meets_read = call i1 @is_unordered(i64 %read, i64 %now, i64 0, i64 0)
  %overwrites = and i1 %meets_read, %writes
  br i1 %overwrites, label %raced, label %quiet
quiet:
  br i1 %is_second, label %note, label %done
note:
  %own_at = select i1 %writes, ptr %write_at, ptr %read_at
  %source_at = getelementptr i64, ptr %own_at, i64 1
  store i64 %now, ptr %own_at
  store i64 %source, ptr %source_at
  br label %done
raced:
  %other = phi ptr [%write_at, %ready], [%read_at, %reads]
  %shift = call i64 @word(ptr %record, i64 9)
  %byte = shl i64 %number, %shift
  call void @__check_raced(ptr %record, i64 %byte, i64 %how, i64 %place, i64 %who, ptr %other)
  unreachable
done:
  ret void
}
