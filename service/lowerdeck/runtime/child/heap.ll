; What keeps a run from paying for page faults. It is compiled with support.ll, whose allocator calls it.
;
; heap.py tells glibc to keep all that is freed on its heap. But glibc maps each block of 32 MiB or more by itself and
; unmaps it when it is freed, so a few such blocks are kept here. Any thread may call these functions.

declare i64 @malloc_usable_size(ptr)
declare i32 @malloc_trim(i64)
declare i32 @madvise(ptr, i64, i32)
declare ptr @sbrk(i64)

@spare_blocks = internal global [16 x ptr] zeroinitializer
@advised_end = internal global i64 0 ; of the part of the heap that may have huge pages

; Returns what was in the slot.
define internal ptr @swap_spare(i64 %index, ptr %block) {
  %slot = getelementptr ptr, ptr @spare_blocks, i64 %index
  %held = atomicrmw xchg ptr %slot, ptr %block acq_rel
  ret ptr %held
}

; A kept block of this size, or up to a quarter more; else null.
define internal ptr @take_spare(i64 %bytes) uwtable {
entry:
  %is_large = icmp uge i64 %bytes, 33554432
  br i1 %is_large, label %look, label %none
look:
  %index = phi i64 [0, %entry], [%next, %move_on]
  %block = call ptr @swap_spare(i64 %index, ptr null)
  %size = call i64 @malloc_usable_size(ptr %block)
  %excess = sub i64 %size, %bytes
  %most = lshr i64 %bytes, 2
  %is_enough = icmp uge i64 %size, %bytes
  %is_close = icmp ule i64 %excess, %most
  %fits = and i1 %is_enough, %is_close
  br i1 %fits, label %found, label %move_on
move_on:
  %displaced = call ptr @swap_spare(i64 %index, ptr %block)
  call void @free(ptr %displaced)
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 16
  br i1 %more, label %look, label %none
found:
  ret ptr %block
none:
  ret ptr null
}

; Frees a block, or keeps it. The newest is in the first slot, and the oldest makes room.
define internal void @release(ptr %block) uwtable {
entry:
  ; A block that malloc has mapped starts just after its header. Other pointers go to free, which checks them.
  %address = ptrtoint ptr %block to i64
  %in_page = and i64 %address, 4095
  %may_be_mapped = icmp eq i64 %in_page, 16
  br i1 %may_be_mapped, label %measure, label %free
measure:
  %size = call i64 @malloc_usable_size(ptr %block)
  %is_large = icmp uge i64 %size, 33554432
  br i1 %is_large, label %compare, label %free
compare:
  %other = phi i64 [0, %measure], [%next_other, %differs]
  %slot = getelementptr ptr, ptr @spare_blocks, i64 %other
  %kept = load atomic ptr, ptr %slot monotonic, align 8
  %is_kept = icmp eq ptr %kept, %block
  br i1 %is_kept, label %freed_twice, label %differs
differs:
  %next_other = add i64 %other, 1
  %more_others = icmp ult i64 %next_other, 16
  br i1 %more_others, label %compare, label %shift
shift:
  %index = phi i64 [0, %differs], [%next, %shift]
  %newer = phi ptr [%block, %differs], [%older, %shift]
  %older = call ptr @swap_spare(i64 %index, ptr %newer)
  %next = add i64 %index, 1
  %has_slots = icmp ult i64 %next, 16
  %is_displaced = icmp ne ptr %older, null
  %more = and i1 %has_slots, %is_displaced
  br i1 %more, label %shift, label %free
freed_twice:
  call i64 @write(i32 2, ptr @double_free, i64 29)
  call void @lowerdeck.stop(i64 6, i64 0, ptr @empty, i64 0)
  unreachable
free:
  %unwanted = phi ptr [%block, %entry], [%block, %measure], [%older, %shift]
  call void @free(ptr %unwanted)
  ret void
}

@double_free = private constant [29 x i8] c"free(): double free detected\0A"

; Gives back all that is kept, for an allocation that did not fit in the memory limit.
define void @lowerdeck.make_room() uwtable {
entry:
  br label %drop
drop:
  %index = phi i64 [0, %entry], [%next, %drop]
  %block = call ptr @swap_spare(i64 %index, ptr null)
  call void @free(ptr %block)
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 16
  br i1 %more, label %drop, label %trim
trim:
  call i32 @malloc_trim(i64 0)
  store atomic i64 0, ptr @advised_end monotonic, align 8
  ret void
}

; Asks for huge pages for a new block of 256 KiB or more. On the heap, one call covers all that has been added to it.
define internal void @prefer_huge_pages(ptr %block, i64 %bytes) uwtable {
  %is_large = icmp uge i64 %bytes, 262144
  br i1 %is_large, label %locate, label %done
locate:
  %start = ptrtoint ptr %block to i64
  %end = add i64 %start, %bytes
  %advised = load atomic i64, ptr @advised_end monotonic, align 8
  %is_new = icmp ugt i64 %end, %advised
  br i1 %is_new, label %advise, label %done
advise:
  %break = call ptr @sbrk(i64 0)
  %heap_end = ptrtoint ptr %break to i64
  %is_on_heap = icmp ule i64 %end, %heap_end
  %last = select i1 %is_on_heap, i64 %heap_end, i64 %end
  %now_advised = select i1 %is_on_heap, i64 %heap_end, i64 %advised
  store atomic i64 %now_advised, ptr @advised_end monotonic, align 8
  %first = and i64 %start, -4096
  %first_page = inttoptr i64 %first to ptr
  %length = sub i64 %last, %first
  call i32 @madvise(ptr %first_page, i64 %length, i32 14)
  br label %done
done:
  ret void
}
