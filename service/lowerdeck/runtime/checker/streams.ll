; Races between asynchronous ops, and between those and the host. This follows registry.ll in one module.
;
; A buffer that an asynchronous op has touched has a 32-bit state for each byte. A state names a set of accesses that
; may still be in flight; streams.py owns the sets. This file applies its transitions, and caches them.

declare i64 @__check_transition(ptr, i64, i64, i64, i64, i64)

@__check_in_task = global i64 0     ; whether an asynchronous op is running
@__check_in_flight = global i64 0   ; whether there is one that the host has not waited for
@__check_generation = global i64 1  ; changes whenever the cached transitions become stale
; Each entry is a generation, a place, the old state with the kind of access, and the new state.
@transitions = internal global [256 x [4 x i64]] zeroinitializer

define internal i64 @next_state(ptr %record, i64 %offset, i64 %state, i64 %how, i64 %place, i64 %who) alwaysinline {
  %on_host = lshr i64 %who, 63
  %state_bits = shl i64 %state, 32
  %how_bits = shl i64 %how, 1
  %access = or i64 %how_bits, %on_host
  %key = or i64 %state_bits, %access
  %spread = mul i64 %place, 6364136223846793005
  %mixed = xor i64 %spread, %key
  %hash = mul i64 %mixed, -7046029254386353131
  %slot = lshr i64 %hash, 56
  %cached = getelementptr [4 x i64], ptr @transitions, i64 %slot
  %generation = load i64, ptr @__check_generation
  %cached_generation = call i64 @get(ptr %cached, i64 0)
  %cached_place = call i64 @get(ptr %cached, i64 1)
  %cached_key = call i64 @get(ptr %cached, i64 2)
  %same_generation = icmp eq i64 %cached_generation, %generation
  %same_place = icmp eq i64 %cached_place, %place
  %same_key = icmp eq i64 %cached_key, %key
  %same_access = and i1 %same_place, %same_key
  %is_hit = and i1 %same_generation, %same_access
  br i1 %is_hit, label %hit, label %miss
miss:
  %computed = call i64 @__check_transition(ptr %record, i64 %offset, i64 %state, i64 %how, i64 %place, i64 %who)
  call void @put(ptr %cached, i64 0, i64 %generation)
  call void @put(ptr %cached, i64 1, i64 %place)
  call void @put(ptr %cached, i64 2, i64 %key)
  call void @put(ptr %cached, i64 3, i64 %computed)
  br label %hit
hit:
  %next = call i64 @get(ptr %cached, i64 3)
  ret i64 %next
}

; The bytes lie inside the buffer, and there is at least one.
define void @__check_touch(ptr %record, i64 %offset, i64 %size, i64 %how, i64 %place, i64 %who) noinline uwtable {
entry:
  %present = call ptr @get_pointer(ptr %record, i64 12)
  %is_untouched = icmp eq ptr %present, null
  br i1 %is_untouched, label %untouched, label %ready
untouched:
  %in_task = load i64, ptr @__check_in_task
  %is_synchronous = icmp eq i64 %in_task, 0
  %kind = call i64 @get(ptr %record, i64 5)
  %is_launchs_own = call i1 @is_among(i64 %kind, i64 544)  ; private, workgroup
  %is_safe = or i1 %is_synchronous, %is_launchs_own
  br i1 %is_safe, label %done, label %allocate
allocate:
  %total = call i64 @get(ptr %record, i64 4)
  %fresh = call ptr @calloc(i64 %total, i64 4)
  call void @put_pointer(ptr %record, i64 12, ptr %fresh)
  br label %ready
ready:
  %states = phi ptr [%present, %entry], [%fresh, %allocate]
  %end = add i64 %offset, %size
  br label %run
run:
  %first = phi i64 [%offset, %ready], [%following, %more]
  %first_at = getelementptr i32, ptr %states, i64 %first
  %old = load i32, ptr %first_at
  %old_wide = zext i32 %old to i64
  %new_wide = call i64 @next_state(ptr %record, i64 %first, i64 %old_wide, i64 %how, i64 %place, i64 %who)
  %new = trunc i64 %new_wide to i32
  br label %byte
byte:
  %number = phi i64 [%first, %run], [%following, %more]
  %at = getelementptr i32, ptr %states, i64 %number
  store i32 %new, ptr %at
  %following = add i64 %number, 1
  %is_last = icmp eq i64 %following, %end
  br i1 %is_last, label %done, label %more
more:
  %following_at = getelementptr i32, ptr %states, i64 %following
  %following_old = load i32, ptr %following_at
  %is_same_run = icmp eq i32 %following_old, %old
  br i1 %is_same_run, label %byte, label %run
done:
  ret void
}

; The end of a buffer's lifetime conflicts with every access that is in flight.
define internal void @release_states(ptr %record, i64 %place, i64 %who) uwtable {
  %states = call ptr @get_pointer(ptr %record, i64 12)
  %is_untouched = icmp eq ptr %states, null
  br i1 %is_untouched, label %done, label %touched
touched:
  %size = call i64 @get(ptr %record, i64 4)
  call void @__check_touch(ptr %record, i64 0, i64 %size, i64 257, i64 %place, i64 %who)  ; WRITE | FREE
  call void @drop(ptr %record, i64 12)
  br label %done
done:
  ret void
}
