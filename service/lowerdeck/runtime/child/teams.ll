; OpenMP's teams, by libgomp's ABI, and what async.ll needs of threads. It is compiled with threads.ll.
;
; A team is its caller and as many idle threads as it asks for and finds. So each member has a thread of its own, and a
; barrier never waits for a member that cannot run.

declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
declare i64 @pthread_self()

; The errand's function; the region and its data; the size; the numbers given out; the members at the barrier; the
; barriers passed; the helpers that have finished.
%Team = type {ptr, ptr, ptr, i32, i32, i32, i32, i32}
%Member = type {ptr, i32} ; its team and its number

@lowerdeck.member_key = global i32 0 ; of the calling thread's %Member; threads.py sets this and the next
@lowerdeck.first_thread = global i64 0
@default_team_size = internal global i32 0
@team_count = internal global i32 0
@team_of_one = internal constant %Team {ptr null, ptr null, ptr null, i32 1, i32 0, i32 0, i32 0, i32 0}
@lone_member = internal constant %Member {ptr @team_of_one, i32 0}

; ---- Waiting for a word to change.

define internal i1 @has_changed(ptr %watch_at) alwaysinline {
  %watch = load {ptr, i32}, ptr %watch_at
  %word = extractvalue {ptr, i32} %watch, 0
  %old = extractvalue {ptr, i32} %watch, 1
  %now = load atomic i32, ptr %word seq_cst, align 4
  %result = icmp ne i32 %now, %old
  ret i1 %result
}

define internal void @wait_while(ptr %word, i32 %value) uwtable {
entry:
  %watch_at = alloca {ptr, i32}
  %with_word = insertvalue {ptr, i32} poison, ptr %word, 0
  %watch = insertvalue {ptr, i32} %with_word, i32 %value, 1
  store {ptr, i32} %watch, ptr %watch_at
  %is_quick = call i1 @spin_until(ptr @has_changed, ptr %watch_at)
  br i1 %is_quick, label %done, label %sleep
sleep:
  call void @sleep_while(ptr %word, i32 %value)
  %is_over = call i1 @has_changed(ptr %watch_at)
  br i1 %is_over, label %done, label %sleep
done:
  ret void
}

; Adds to a word, and wakes all who wait for it to change.
define internal void @announce(ptr %word, i32 %amount) uwtable {
  atomicrmw add ptr %word, i32 %amount seq_cst
  %number = load i64, ptr @futex_call
  call i64 (i64, ...) @syscall(i64 %number, ptr %word, i64 129, i64 256)
  ret void
}

; ---- Locks. One is 0 if it is free, 1 if it is held, and 2 if a thread may be waiting for it.

define void @lowerdeck.GOMP_critical_name_start(ptr %lock) uwtable {
entry:
  %outcome = cmpxchg ptr %lock, i32 0, i32 1 acquire monotonic
  %was_free = extractvalue {i32, i1} %outcome, 1
  br i1 %was_free, label %done, label %contend
contend:
  %state = atomicrmw xchg ptr %lock, i32 2 acquire
  %is_ours = icmp eq i32 %state, 0
  br i1 %is_ours, label %done, label %wait
wait:
  call void @wait_while(ptr %lock, i32 2)
  br label %contend
done:
  ret void
}

define void @lowerdeck.GOMP_critical_name_end(ptr %lock) uwtable {
  %state = atomicrmw xchg ptr %lock, i32 0 release
  %is_wanted = icmp eq i32 %state, 2
  br i1 %is_wanted, label %wake, label %done
wake:
  call void @announce(ptr %lock, i32 0)
  br label %done
done:
  ret void
}

; ---- Teams.

define internal %Member @own_member() uwtable {
  %key = load i32, ptr @lowerdeck.member_key
  %found = call ptr @pthread_getspecific(i32 %key)
  %is_outside = icmp eq ptr %found, null
  %member_at = select i1 %is_outside, ptr @lone_member, ptr %found
  %member = load %Member, ptr %member_at
  ret %Member %member
}

define internal void @run_member(ptr %team, i32 %number) uwtable {
  %member_at = alloca %Member
  %with_team = insertvalue %Member poison, ptr %team, 0
  %member = insertvalue %Member %with_team, i32 %number, 1
  store %Member %member, ptr %member_at
  %key = load i32, ptr @lowerdeck.member_key
  %outer = call ptr @pthread_getspecific(i32 %key)
  call i32 @pthread_setspecific(i32 %key, ptr %member_at)
  %head = load [3 x ptr], ptr %team
  %region = extractvalue [3 x ptr] %head, 1
  %data = extractvalue [3 x ptr] %head, 2
  call void %region(ptr %data)
  call i32 @pthread_setspecific(i32 %key, ptr %outer)
  ret void
}

; A helper is idle again before it reports, so that the next team finds it.
define internal void @help_team(ptr %team, ptr %doing_at) uwtable {
  %size_at = getelementptr %Team, ptr %team, i32 0, i32 3
  %given_at = getelementptr %Team, ptr %team, i32 0, i32 4
  %finished_at = getelementptr %Team, ptr %team, i32 0, i32 7
  call void @wait_while(ptr %size_at, i32 0)
  %number = atomicrmw add ptr %given_at, i32 1 monotonic
  call void @run_member(ptr %team, i32 %number)
  store atomic i64 0, ptr %doing_at seq_cst, align 8
  call void @announce(ptr %finished_at, i32 1)
  ret void
}

; A size that the program asks for does not shrink with the server's load, as the default does.
define internal i32 @team_size_for(i32 %requested) {
  %is_default = icmp eq i32 %requested, 0
  %available = call i32 @available_threads()
  %allowed = load i32, ptr @lowerdeck.thread_count
  %granted = call i32 @llvm.umin.i32(i32 %requested, i32 %allowed)
  %size = select i1 %is_default, i32 %available, i32 %granted
  ret i32 %size
}

define void @lowerdeck.GOMP_parallel(ptr %region, ptr %data, i32 %requested, i32 %flags) uwtable {
entry:
  %team = alloca %Team
  %size_at = getelementptr %Team, ptr %team, i32 0, i32 3
  %finished_at = getelementptr %Team, ptr %team, i32 0, i32 7
  %with_region = insertvalue %Team {ptr @help_team, ptr null, ptr null, i32 0, i32 1, i32 0, i32 0, i32 0}, ptr %region, 1
  %whole = insertvalue %Team %with_region, ptr %data, 2
  store %Team %whole, ptr %team
  atomicrmw add ptr @team_count, i32 1 seq_cst
  %default = load atomic i32, ptr @default_team_size monotonic, align 4
  %is_default = icmp eq i32 %requested, 0
  %asked = select i1 %is_default, i32 %default, i32 %requested
  %wanted = call i32 @team_size_for(i32 %asked)
  %threads = load i32, ptr @lowerdeck.thread_count
  br label %gather
gather:
  %size = phi i32 [1, %entry], [%larger, %recruit]
  %is_short = icmp ult i32 %size, %wanted
  br i1 %is_short, label %recruit, label %run
recruit:
  %larger = add i32 %size, 1
  %has_joined = call i1 @send(ptr %team, i32 %threads)
  br i1 %has_joined, label %gather, label %run
run:
  call void @announce(ptr %size_at, i32 %size)
  call void @run_member(ptr %team, i32 0)
  %helpers = sub i32 %size, 1
  br label %join
join:
  %finished = load atomic i32, ptr %finished_at seq_cst, align 4
  %is_over = icmp eq i32 %finished, %helpers
  br i1 %is_over, label %done, label %wait
wait:
  call void @wait_while(ptr %finished_at, i32 %finished)
  br label %join
done:
  atomicrmw sub ptr @team_count, i32 1 seq_cst
  ret void
}

define void @lowerdeck.GOMP_barrier() uwtable {
entry:
  %member = call %Member @own_member()
  %team = extractvalue %Member %member, 0
  %size_at = getelementptr %Team, ptr %team, i32 0, i32 3
  %arrived_at = getelementptr %Team, ptr %team, i32 0, i32 5
  %passed_at = getelementptr %Team, ptr %team, i32 0, i32 6
  %size = load i32, ptr %size_at
  %is_alone = icmp eq i32 %size, 1
  br i1 %is_alone, label %done, label %arrive
arrive:
  %passed = load atomic i32, ptr %passed_at seq_cst, align 4
  %earlier = atomicrmw add ptr %arrived_at, i32 1 seq_cst
  %arrived = add i32 %earlier, 1
  %is_last = icmp eq i32 %arrived, %size
  br i1 %is_last, label %open, label %wait
open:
  store atomic i32 0, ptr %arrived_at monotonic, align 4
  call void @announce(ptr %passed_at, i32 1)
  br label %done
wait:
  call void @wait_while(ptr %passed_at, i32 %passed)
  br label %done
done:
  ret void
}

define i32 @lowerdeck.omp_get_thread_num() uwtable {
  %member = call %Member @own_member()
  %number = extractvalue %Member %member, 1
  ret i32 %number
}

define i32 @lowerdeck.omp_get_num_threads() uwtable {
  %member = call %Member @own_member()
  %team = extractvalue %Member %member, 0
  %size_at = getelementptr %Team, ptr %team, i32 0, i32 3
  %size = load i32, ptr %size_at
  ret i32 %size
}

; No later team is larger, whatever the server's load, so that a program may size its arrays by it.
define i32 @lowerdeck.omp_get_max_threads() {
  %default = load atomic i32, ptr @default_team_size monotonic, align 4
  %is_unset = icmp eq i32 %default, 0
  %requested = select i1 %is_unset, i32 -1, i32 %default
  %size = call i32 @team_size_for(i32 %requested)
  ret i32 %size
}

define void @lowerdeck.omp_set_num_threads(i32 %requested) {
  %size = call i32 @llvm.smax.i32(i32 %requested, i32 1)
  store atomic i32 %size, ptr @default_team_size monotonic, align 4
  ret void
}

; ---- For async.ll, whose header says what these do.

@task_lock = internal global i32 0
@task_errand = internal constant ptr @help_with_tasks

define internal void @lock_tasks() uwtable {
  call void @lowerdeck.GOMP_critical_name_start(ptr @task_lock)
  ret void
}

define internal void @unlock_tasks() uwtable {
  call void @lowerdeck.GOMP_critical_name_end(ptr @task_lock)
  ret void
}

define internal void @help_with_tasks(ptr %errand, ptr %doing_at) uwtable {
  call void @lock_tasks()
  call void @serve_queue()
  store atomic i64 0, ptr %doing_at seq_cst, align 8
  call void @unlock_tasks()
  ret void
}

define internal i1 @send_helper() uwtable {
  %threads = call i32 @available_threads()
  %is_sent = call i1 @send(ptr @task_errand, i32 %threads)
  ret i1 %is_sent
}

define internal i64 @own_thread() uwtable {
  %own = call i64 @pthread_self()
  %first = load i64, ptr @lowerdeck.first_thread
  %id = xor i64 %own, %first
  ret i64 %id
}

define internal i1 @has_only_tasks() {
  %no_job = call i1 @is_zero(ptr @in_job)
  %no_team = call i1 @is_zero(ptr @team_count)
  %result = and i1 %no_job, %no_team
  ret i1 %result
}

define internal ptr @zeroed(i64 %bytes) uwtable {
  %memory = call ptr @lowerdeck.calloc(i64 %bytes, i64 1)
  ret ptr %memory
}

define internal void @report_deadlock() noreturn uwtable {
  call void @lowerdeck.stop(i64 105, i64 0, ptr @empty, i64 0)
  unreachable
}
