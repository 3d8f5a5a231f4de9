; The thread pool. It is compiled with support.ll. threads.py starts the threads, and defines @relax and @futex_call.
;
; A job is a function and a count of tasks. Thread 0 is the program's own. It gives each thread a contiguous share of
; the tasks, which that thread takes from the front. A thread with none left steals from the backs of the other shares.
; A task is claimed before the job is read, and a job cannot end while one is claimed. So a thread that wakes late
; finds either nothing or the next job, and nobody waits for it.
;
; An idle thread can also be sent on an errand, which is how teams.ll runs OpenMP's teams and async's tasks. The others
; steal its share of any job meanwhile. One job runs at a time, and whichever thread starts it acts as thread 0.

declare i64 @syscall(i64, ...)
declare i32 @sigaltstack(ptr, ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @gettid()

; One for each thread, alone in its cache lines: its share, with the next task in the low half and the end in the high
; half; whether it sleeps; its id; the stack_t for its signal handlers; and what it is doing: 0 if it is idle, 1 in a
; job, or else the address of its errand. It is `_Seat` in threads.py.
%Seat = type {i64, i32, i32, [3 x i64], i64, [10 x i64]}
%Job = type {ptr, ptr, i32} ; the function, its data, and the count of threads

@lowerdeck.seats = global [256 x %Seat] zeroinitializer, align 128
@lowerdeck.thread_count = global i32 1 ; the most that this run may use
@lowerdeck.core_share = global ptr @lowerdeck.thread_count ; the most that the server's other jobs leave it
@unstarted = internal global i32 0
@job = internal global %Job zeroinitializer, align 128
@unfinished = internal global i32 0, align 128
@is_awaited = internal global i32 0
@in_job = internal global i32 0, align 128

; ---- Waiting. A thread spins for 200 microseconds, which spans the gap between two kernels, and then sleeps.

define internal void @sleep_while(ptr %word, i32 %value) uwtable {
  %number = load i64, ptr @futex_call
  %wide = zext i32 %value to i64
  call i64 (i64, ...) @syscall(i64 %number, ptr %word, i64 128, i64 %wide, ptr null)
  ret void
}

define internal void @wake(ptr %word) uwtable {
  %number = load i64, ptr @futex_call
  call i64 (i64, ...) @syscall(i64 %number, ptr %word, i64 129, i64 1)
  ret void
}

define internal i64 @nanoseconds() uwtable {
  %time_at = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time_at)
  %time = load [2 x i64], ptr %time_at
  %seconds = extractvalue [2 x i64] %time, 0
  %fraction = extractvalue [2 x i64] %time, 1
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; Whether the condition came to hold.
define internal i1 @spin_until(ptr %condition, ptr %word) alwaysinline {
entry:
  %start = call i64 @nanoseconds()
  br label %test
test:
  %holds = call i1 %condition(ptr %word)
  br i1 %holds, label %done, label %spin
spin:
  call void @relax()
  %now = call i64 @nanoseconds()
  %spent = sub i64 %now, %start
  %goes_on = icmp ult i64 %spent, 200000
  br i1 %goes_on, label %test, label %done
done:
  ret i1 %holds
}

define internal i1 @is_zero(ptr %count_at) alwaysinline {
  %count = load atomic i32, ptr %count_at seq_cst, align 4
  %result = icmp eq i32 %count, 0
  ret i1 %result
}

define internal i1 @has_tasks(ptr %seat) alwaysinline {
  %share = load atomic i64, ptr %seat seq_cst, align 8
  %next = and i64 %share, u0xFFFFFFFF
  %end = lshr i64 %share, 32
  %result = icmp ult i64 %next, %end
  ret i1 %result
}

define internal i1 @is_needed(ptr %seat) alwaysinline {
  %has_tasks = call i1 @has_tasks(ptr %seat)
  %doing_at = getelementptr %Seat, ptr %seat, i32 0, i32 4
  %doing = load atomic i64, ptr %doing_at seq_cst, align 8
  %has_errand = icmp ne i64 %doing, 0
  %result = or i1 %has_tasks, %has_errand
  ret i1 %result
}

; Returns once a count is zero. `count_down` is the other half.
define internal void @await_zero(ptr %count_at) uwtable {
entry:
  %is_done = call i1 @spin_until(ptr @is_zero, ptr %count_at)
  br i1 %is_done, label %done, label %announce
announce:
  store atomic i32 1, ptr @is_awaited seq_cst, align 4
  br label %test
test:
  %count = load atomic i32, ptr %count_at seq_cst, align 4
  %is_zero = icmp eq i32 %count, 0
  br i1 %is_zero, label %woken, label %sleep
sleep:
  call void @sleep_while(ptr %count_at, i32 %count)
  br label %test
woken:
  store atomic i32 0, ptr @is_awaited monotonic, align 4
  br label %done
done:
  ret void
}

define internal void @count_down(ptr %count_at, i32 %amount) uwtable {
  %before = atomicrmw sub ptr %count_at, i32 %amount seq_cst
  %is_last = icmp eq i32 %before, %amount
  %is_ignored = call i1 @is_zero(ptr @is_awaited)
  %must_wake = select i1 %is_ignored, i1 false, i1 %is_last
  br i1 %must_wake, label %wake, label %done
wake:
  call void @wake(ptr %count_at)
  br label %done
done:
  ret void
}

; ---- Tasks.

; The number of a task that is now this thread's, or -1.
define internal i64 @claim(ptr %seat, i1 %from_front) {
entry:
  br label %look
look:
  %share = load atomic i64, ptr %seat monotonic, align 8
  %next = and i64 %share, u0xFFFFFFFF
  %end = lshr i64 %share, 32
  %has_some = icmp ult i64 %next, %end
  br i1 %has_some, label %try, label %none
try:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %rest = add i64 %share, %change
  %outcome = cmpxchg ptr %seat, i64 %share, i64 %rest acquire monotonic
  %has_won = extractvalue {i64, i1} %outcome, 1
  br i1 %has_won, label %claimed, label %look
claimed:
  %last = sub i64 %end, 1
  %task = select i1 %from_front, i64 %next, i64 %last
  ret i64 %task
none:
  ret i64 -1
}

; Threads wake each other as a binary tree, so that the program's own makes two system calls at most.
define internal void @rouse(i32 %number, i32 %threads) uwtable {
  %takes_part = icmp ult i32 %number, %threads
  br i1 %takes_part, label %look, label %done
look:
  %sleeps_at = getelementptr %Seat, ptr @lowerdeck.seats, i32 %number, i32 1
  %is_awake = call i1 @is_zero(ptr %sleeps_at)
  br i1 %is_awake, label %done, label %wake
wake:
  store atomic i32 0, ptr %sleeps_at seq_cst, align 4
  call void @wake(ptr %sleeps_at)
  br label %done
done:
  ret void
}

; Runs tasks until none is unclaimed.
define internal void @work(i32 %own) uwtable {
entry:
  %threads = load atomic i32, ptr getelementptr (%Job, ptr @job, i32 0, i32 2) monotonic, align 4
  %twice = shl i32 %own, 1
  %left = add i32 %twice, 1
  %right = add i32 %twice, 2
  call void @rouse(i32 %left, i32 %threads)
  call void @rouse(i32 %right, i32 %threads)
  br label %take
take:
  %distance = phi i32 [0, %entry], [%distance, %run], [%further, %move_on]
  %finished = phi i32 [0, %entry], [%one_more, %run], [%finished, %move_on]
  %unwrapped = add i32 %own, %distance
  %number = urem i32 %unwrapped, %threads
  %seat = getelementptr %Seat, ptr @lowerdeck.seats, i32 %number
  %is_own = icmp eq i32 %distance, 0
  %task = call i64 @claim(ptr %seat, i1 %is_own)
  %has_task = icmp sge i64 %task, 0
  br i1 %has_task, label %run, label %move_on
run:
  %function = load ptr, ptr @job
  %data = load ptr, ptr getelementptr (%Job, ptr @job, i32 0, i32 1)
  call void %function(ptr %data, i64 %task)
  %one_more = add i32 %finished, 1
  br label %take
move_on:
  %further = add i32 %distance, 1
  %has_others = icmp ult i32 %further, %threads
  br i1 %has_others, label %take, label %drained
drained:
  %has_worked = icmp ne i32 %finished, 0
  br i1 %has_worked, label %report, label %done
report:
  call void @count_down(ptr @unfinished, i32 %finished)
  br label %done
done:
  ret void
}

define internal i32 @available_threads() {
  %allowed = load i32, ptr @lowerdeck.thread_count
  %share_at = load ptr, ptr @lowerdeck.core_share
  %cores = load volatile i32, ptr %share_at
  %available = call i32 @llvm.umin.i32(i32 %allowed, i32 %cores)
  ret i32 %available
}

; Calls `function(data, task)` for each task below the count. During another job, it runs them all on the same thread.
define void @lowerdeck.__run_tasks(ptr %function, ptr %data, i64 %count) uwtable {
entry:
  %available = call i32 @available_threads()
  %tasks = trunc i64 %count to i32
  %threads = call i32 @llvm.umin.i32(i32 %available, i32 %tasks)
  %is_alone = icmp ule i32 %threads, 1
  %overflows = icmp ugt i64 %count, u0x7FFFFFFF
  %is_serial = or i1 %is_alone, %overflows
  br i1 %is_serial, label %serial, label %take_pool
take_pool:
  %was_in_job = atomicrmw xchg ptr @in_job, i32 1 acquire
  %is_taken = icmp ne i32 %was_in_job, 0
  br i1 %is_taken, label %serial, label %parallel
serial:
  %task = phi i64 [0, %entry], [0, %take_pool], [%next_task, %run]
  %is_left = icmp slt i64 %task, %count
  br i1 %is_left, label %run, label %done
run:
  call void %function(ptr %data, i64 %task)
  %next_task = add i64 %task, 1
  br label %serial
parallel:
  store ptr %function, ptr @job
  store ptr %data, ptr getelementptr (%Job, ptr @job, i32 0, i32 1)
  store atomic i32 %threads, ptr getelementptr (%Job, ptr @job, i32 0, i32 2) monotonic, align 4
  store atomic i32 %tasks, ptr @unfinished monotonic, align 4
  %parts = zext i32 %threads to i64
  br label %deal
deal: ; Backwards, so that a thread which sees its share finds those of the threads that it wakes.
  %above = phi i64 [%parts, %parallel], [%number, %deal]
  %end = phi i64 [%count, %parallel], [%first, %deal]
  %number = sub i64 %above, 1
  %scaled = mul i64 %count, %number
  %first = udiv i64 %scaled, %parts
  %high = shl i64 %end, 32
  %share = or i64 %high, %first
  %seat = getelementptr %Seat, ptr @lowerdeck.seats, i64 %number
  store atomic i64 %share, ptr %seat release, align 8
  %is_dealt = icmp eq i64 %number, 0
  br i1 %is_dealt, label %join, label %deal
join:
  fence seq_cst
  call void @work(i32 0)
  call void @await_zero(ptr @unfinished)
  store atomic i32 0, ptr @in_job release, align 4
  br label %done
done:
  ret void
}

; Has an idle thread below `threads` call `function(errand, doing)`, where the errand starts with that function. It must
; store 0 in `doing` before it returns. False if no thread is idle.
define internal i1 @send(ptr %errand, i32 %threads) uwtable {
entry:
  %address = ptrtoint ptr %errand to i64
  br label %look
look:
  %number = phi i32 [1, %entry], [%next, %busy]
  %exists = icmp ult i32 %number, %threads
  br i1 %exists, label %try, label %none
try:
  %doing_at = getelementptr %Seat, ptr @lowerdeck.seats, i32 %number, i32 4
  %outcome = cmpxchg ptr %doing_at, i64 0, i64 %address seq_cst seq_cst
  %was_idle = extractvalue {i64, i1} %outcome, 1
  br i1 %was_idle, label %sent, label %busy
busy: ; A thread that is still leaving a finished job is as good as idle.
  %doing = extractvalue {i64, i1} %outcome, 0
  %was_in_job = icmp eq i64 %doing, 1
  %job_is_over = call i1 @is_zero(ptr @in_job)
  %is_leaving = and i1 %was_in_job, %job_is_over
  %advance = select i1 %is_leaving, i32 0, i32 1
  %next = add i32 %number, %advance
  br label %look
sent:
  call void @rouse(i32 %number, i32 %threads)
  ret i1 true
none:
  ret i1 false
}

; Returns once this many threads have set themselves up.
define void @lowerdeck.await_start(i32 %threads) {
  atomicrmw add ptr @unstarted, i32 %threads seq_cst
  call void @await_zero(ptr @unstarted)
  ret void
}

; The life of each thread but the first. Once it has counted down, it makes only calls that the sandbox allows.
define ptr @lowerdeck.serve(i64 %number) uwtable {
entry:
  %own = trunc i64 %number to i32
  %seat = getelementptr %Seat, ptr @lowerdeck.seats, i64 %number
  %sleeps_at = getelementptr %Seat, ptr %seat, i32 0, i32 1
  %id_at = getelementptr %Seat, ptr %seat, i32 0, i32 2
  %signal_stack = getelementptr %Seat, ptr %seat, i32 0, i32 3
  %doing_at = getelementptr %Seat, ptr %seat, i32 0, i32 4
  %id = call i32 @gettid()
  store i32 %id, ptr %id_at
  call i32 @sigaltstack(ptr %signal_stack, ptr null)
  call void @count_down(ptr @unstarted, i32 1)
  br label %announce
announce:
  store atomic i32 1, ptr %sleeps_at seq_cst, align 4
  %is_needed = call i1 @is_needed(ptr %seat)
  br i1 %is_needed, label %woken, label %sleep
sleep:
  call void @sleep_while(ptr %sleeps_at, i32 1)
  br label %woken
woken:
  store atomic i32 0, ptr %sleeps_at monotonic, align 4
  br label %spin
spin:
  %has_work = call i1 @spin_until(ptr @is_needed, ptr %seat)
  br i1 %has_work, label %choose, label %announce
choose:
  %outcome = cmpxchg ptr %doing_at, i64 0, i64 1 seq_cst seq_cst
  %is_job = extractvalue {i64, i1} %outcome, 1
  br i1 %is_job, label %work, label %run_errand
run_errand:
  %address = extractvalue {i64, i1} %outcome, 0
  %errand = inttoptr i64 %address to ptr
  %function = load ptr, ptr %errand
  call void %function(ptr %errand, ptr %doing_at)
  br label %spin
work:
  call void @work(i32 %own)
  store atomic i64 0, ptr %doing_at release, align 8
  br label %spin
}
