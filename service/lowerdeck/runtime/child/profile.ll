; Samples where the program's threads are. It is compiled with support.ll, and runs in its signal handler.
;
; The run's timer ticks on the first thread, which notes its stack and signals the others that are at work. A sample is
; 16 words: a count, and that many code offsets, innermost first. Another thread's frames are followed by the first
; thread's, which show where its task came from.

declare i32 @getpid()
declare i32 @tgkill(i32, i32, i32)

%Sample = type [16 x i32]
%Walk = type {%Sample, i32} ; and how many more frames that are not the program's may be passed

; The log, its capacity, the samples taken, and the time at which the run is over. It is `_State` in profile.py.
@lowerdeck.profile = global {ptr, i64, i64, i64} zeroinitializer
@first_thread_sample = internal global %Sample zeroinitializer

define internal i32 @note_frame(ptr %context, ptr %walk) uwtable {
  %offset = call i64 @code_offset(ptr %context)
  %patience_at = getelementptr %Walk, ptr %walk, i32 0, i32 1
  %found = icmp sge i64 %offset, 0
  br i1 %found, label %in_program, label %elsewhere
in_program:
  %before = load i32, ptr %walk
  %count = add i32 %before, 1
  store i32 %count, ptr %walk
  %frame_at = getelementptr i32, ptr %walk, i32 %count
  %frame = trunc i64 %offset to i32
  store i32 %frame, ptr %frame_at
  store i32 3, ptr %patience_at ; enough for the pool's frames
  %is_full = icmp eq i32 %count, 7
  br label %done
elsewhere:
  %patience = load i32, ptr %patience_at
  %less = sub i32 %patience, 1
  store i32 %less, ptr %patience_at
  %is_beyond = icmp eq i32 %less, 0
  br label %done
done:
  %ends = phi i1 [%is_full, %in_program], [%is_beyond, %elsewhere]
  %reason = select i1 %ends, i32 5, i32 0 ; _URC_END_OF_STACK
  ret i32 %reason
}

define internal void @walk_stack(ptr %walk) uwtable {
  store %Walk {%Sample zeroinitializer, i32 48}, ptr %walk
  call i32 @_Unwind_Backtrace(ptr @note_frame, ptr %walk)
  ret void
}

; The unwinder allocates when it first meets new code, which a signal handler must not do.
define void @lowerdeck.prepare_unwinder() uwtable {
  %walk = alloca %Walk
  call void @walk_stack(ptr %walk)
  ret void
}

define internal void @log_sample(ptr %sample) {
  %number = atomicrmw add ptr getelementptr (i64, ptr @lowerdeck.profile, i64 2), i64 1 monotonic
  %capacity = load i64, ptr getelementptr (i64, ptr @lowerdeck.profile, i64 1)
  %fits = icmp ult i64 %number, %capacity
  br i1 %fits, label %write, label %done
write:
  %log = load ptr, ptr @lowerdeck.profile
  %row = getelementptr %Sample, ptr %log, i64 %number
  call void @llvm.memcpy.p0.p0.i64(ptr %row, ptr %sample, i64 64, i1 false)
  br label %done
done:
  ret void
}

define internal void @signal_working_threads() uwtable {
entry:
  %is_shared = load i1, ptr @in_job
  %threads = load atomic i32, ptr getelementptr (%Job, ptr @job, i32 0, i32 2) monotonic, align 4
  br i1 %is_shared, label %signal, label %done
signal:
  %number = phi i32 [1, %entry], [%next, %signal]
  %id_at = getelementptr %Seat, ptr @lowerdeck.seats, i32 %number, i32 2
  %id = load i32, ptr %id_at
  %process = call i32 @getpid()
  call i32 @tgkill(i32 %process, i32 %id, i32 27)
  %next = add i32 %number, 1
  %more = icmp ult i32 %next, %threads
  br i1 %more, label %signal, label %done
done:
  ret void
}

; False if the signal is not the profiler's: SIGALRM (14) before the deadline, or SIGPROF (27).
define internal i1 @take_sample(i32 %signal) uwtable {
  %walk = alloca %Walk
  %deadline = load i64, ptr getelementptr (i64, ptr @lowerdeck.profile, i64 3)
  switch i32 %signal, label %other [i32 14, label %tick  i32 27, label %on_other_thread]
tick:
  %now = call i64 @nanoseconds()
  %has_time = icmp slt i64 %now, %deadline
  br i1 %has_time, label %on_first_thread, label %other
on_first_thread:
  call void @walk_stack(ptr %walk)
  call void @llvm.memcpy.p0.p0.i64(ptr @first_thread_sample, ptr %walk, i64 64, i1 true)
  call void @signal_working_threads()
  %first_count = load i32, ptr %walk
  %is_outside = icmp eq i32 %first_count, 0
  br i1 %is_outside, label %done, label %log
on_other_thread:
  call void @walk_stack(ptr %walk)
  %own = load i32, ptr %walk
  %is_idle = icmp eq i32 %own, 0
  br i1 %is_idle, label %done, label %extend
extend:
  %last = getelementptr i32, ptr %walk, i32 %own
  %end = getelementptr i32, ptr %last, i32 1
  %outer = load volatile i32, ptr @first_thread_sample
  call void @llvm.memcpy.p0.p0.i64(ptr %end, ptr getelementptr (i32, ptr @first_thread_sample, i32 1), i64 28, i1 true)
  %both = add i32 %own, %outer
  store i32 %both, ptr %walk
  br label %log
log:
  call void @log_sample(ptr %walk)
  br label %done
done:
  ret i1 true
other:
  ret i1 false
}
