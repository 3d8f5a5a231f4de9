; The runtime of the async dialect, by upstream's ABI. It is compiled into the sandbox's library and into object files.
;
; A new task goes to a thread that has nothing to do. If there is none, its creator runs it at once, which is the order
; of a sequential program. So a task never waits in a queue behind a thread that is blocked on it. A task that resumes
; does go through the queue, since whoever woke it has more results to make available first.
;
; teams.ll, or portable/one_thread.ll, defines what concerns threads:
;   @lock_tasks, @unlock_tasks   one lock for all the state here
;   @send_helper                 has an idle thread call @serve_queue, if there is one
;   @own_thread                  an id, which is 0 on the program's own thread
;   @has_only_tasks              whether no parallel loop or team is running
;   @available_threads, @wait_while, @announce, @zeroed, @report_deadlock

; A token, a value or a group: its references; the events that it still waits for; how many of those failed; the tokens
; added to it; and its waiters, newest first. A value's storage follows.
%Future = type {i64, i64, i64, i64, ptr}
; The next one; a function and its coroutine, or null and a group.
%Waiter = type {ptr, ptr, ptr}

@queue_head = internal global ptr null
@queue_tail = internal global ptr @queue_head ; the link to fill next
@running = internal global ptr null ; a %Waiter for each call of @run_task, with a function if it is to go on
@helpers = internal global i32 0 ; the threads that are serving the queue
@blocked = internal global i32 0 ; the threads that have seen every change, and wait for the next
@changes = internal global i32 0
@own_depth = internal global i32 0 ; the tasks on the stack of the program's own thread
@is_own_idle = internal global i1 false ; it is blocked outside any task, and so can take one

; ---- The functions of this part are called with the lock held.

define internal void @increase(ptr %count_at, i32 %amount) {
  %count = load i32, ptr %count_at
  %sum = add i32 %count, %amount
  store i32 %sum, ptr %count_at
  ret void
}

define internal void @wake_blocked() uwtable {
  %blocked = load i32, ptr @blocked
  %is_anyone = icmp ne i32 %blocked, 0
  br i1 %is_anyone, label %wake, label %done
wake:
  store i32 0, ptr @blocked
  store i1 false, ptr @is_own_idle
  call void @announce(ptr @changes, i32 1)
  br label %done
done:
  ret void
}

; Whether a thread will now come for one more task in the queue.
define internal i1 @find_taker() uwtable {
  %is_sent = call i1 @send_helper()
  br i1 %is_sent, label %helper, label %own
helper:
  call void @increase(ptr @helpers, i32 1)
  ret i1 true
own:
  %is_idle = load i1, ptr @is_own_idle
  br i1 %is_idle, label %wake, label %none
wake:
  call void @wake_blocked()
  ret i1 true
none:
  ret i1 false
}

define internal void @enqueue(ptr %waiter) {
  %link = load ptr, ptr @queue_tail
  store ptr null, ptr %waiter
  store ptr %waiter, ptr %link
  store ptr %waiter, ptr @queue_tail
  ret void
}

; The lock is released while the task runs.
define internal void @run_task(ptr %function, ptr %coroutine) uwtable {
entry:
  %frame = alloca %Waiter
  %again_at = getelementptr %Waiter, ptr %frame, i32 0, i32 1
  %older = load ptr, ptr @running
  %linked = insertvalue %Waiter zeroinitializer, ptr %older, 0
  %whole = insertvalue %Waiter %linked, ptr %coroutine, 2
  store %Waiter %whole, ptr %frame
  store ptr %frame, ptr @running
  %thread = call i64 @own_thread()
  %is_own = icmp eq i64 %thread, 0
  %deeper = zext i1 %is_own to i32
  %back = sext i1 %is_own to i32
  call void @increase(ptr @own_depth, i32 %deeper)
  br label %run
run:
  %resume = phi ptr [%function, %entry], [%again, %run]
  store ptr null, ptr %again_at
  call void @unlock_tasks()
  call void %resume(ptr %coroutine)
  call void @lock_tasks()
  %again = load ptr, ptr %again_at
  %is_over = icmp eq ptr %again, null
  br i1 %is_over, label %find, label %run
find:
  %link = phi ptr [@running, %run], [%linked_to, %find]
  %linked_to = load ptr, ptr %link
  %is_found = icmp eq ptr %linked_to, %frame
  br i1 %is_found, label %unlink, label %find
unlink:
  %next = load ptr, ptr %frame
  store ptr %next, ptr %link
  call void @increase(ptr @own_depth, i32 %back)
  ret void
}

; False if the queue is empty.
define internal i1 @run_next() uwtable {
  %first = load ptr, ptr @queue_head
  %is_empty = icmp eq ptr %first, null
  br i1 %is_empty, label %none, label %run
run:
  %waiter = load %Waiter, ptr %first
  %next = extractvalue %Waiter %waiter, 0
  %function = extractvalue %Waiter %waiter, 1
  %coroutine = extractvalue %Waiter %waiter, 2
  %was_last = icmp eq ptr %next, null
  %tail = load ptr, ptr @queue_tail
  %link = select i1 %was_last, ptr @queue_head, ptr %tail
  store ptr %next, ptr @queue_head
  store ptr %link, ptr @queue_tail
  call void @free(ptr %first)
  call void @run_task(ptr %function, ptr %coroutine)
  ret i1 true
none:
  ret i1 false
}

define internal void @serve_queue() uwtable {
entry:
  br label %serve
serve:
  %has_run = call i1 @run_next()
  br i1 %has_run, label %serve, label %done
done:
  call void @increase(ptr @helpers, i32 -1)
  call void @wake_blocked()
  ret void
}

; Whether this is the program's own thread, outside any task. No task can be waiting for what is on its stack.
define internal i1 @is_outermost() uwtable {
  %thread = call i64 @own_thread()
  %depth = load i32, ptr @own_depth
  %is_own = icmp eq i64 %thread, 0
  %is_outside = icmp eq i32 %depth, 0
  %result = and i1 %is_own, %is_outside
  ret i1 %result
}

; Releases the lock. The outermost level first runs what no other thread came for, since nothing else may.
define internal void @leave() uwtable {
entry:
  br label %look
look:
  %helpers = load i32, ptr @helpers
  %is_alone = icmp eq i32 %helpers, 0
  %is_outermost = call i1 @is_outermost()
  %serves = and i1 %is_alone, %is_outermost
  br i1 %serves, label %serve, label %done
serve:
  %has_run = call i1 @run_next()
  br i1 %has_run, label %look, label %done
done:
  call void @unlock_tasks()
  ret void
}

; Runs a task or sleeps, until something may have changed. Inside a task it runs another only if all threads are
; blocked, because the one on top might wait for the one below.
define internal void @make_progress() uwtable {
entry:
  %is_outermost = call i1 @is_outermost()
  %blocked = load i32, ptr @blocked
  %helpers = load i32, ptr @helpers
  %is_last = icmp uge i32 %blocked, %helpers
  %serves = or i1 %is_outermost, %is_last
  br i1 %serves, label %serve, label %sleep
serve:
  %has_run = call i1 @run_next()
  br i1 %has_run, label %done, label %idle
idle:
  %has_only_tasks = call i1 @has_only_tasks()
  %is_stuck = and i1 %is_last, %has_only_tasks
  br i1 %is_stuck, label %deadlock, label %sleep
deadlock:
  call void @report_deadlock()
  unreachable
sleep:
  %was_idle = load i1, ptr @is_own_idle
  %is_idle = or i1 %was_idle, %is_outermost
  store i1 %is_idle, ptr @is_own_idle
  call void @increase(ptr @blocked, i32 1)
  %changes = load i32, ptr @changes
  call void @unlock_tasks()
  call void @wait_while(ptr @changes, i32 %changes)
  call void @lock_tasks()
  br label %done
done:
  ret void
}

define internal i1 @is_pending(ptr %future) {
  %pending_at = getelementptr %Future, ptr %future, i32 0, i32 1
  %pending = load i64, ptr %pending_at
  %result = icmp sgt i64 %pending, 0
  ret i1 %result
}

define internal i1 @has_failed(ptr %future) {
  %errors_at = getelementptr %Future, ptr %future, i32 0, i32 2
  %errors = load i64, ptr %errors_at
  %result = icmp ne i64 %errors, 0
  ret i1 %result
}

define internal ptr @new_waiter(ptr %function, ptr %data) uwtable {
  %waiter = call ptr @zeroed(i64 24)
  %with_function = insertvalue %Waiter zeroinitializer, ptr %function, 1
  %whole = insertvalue %Waiter %with_function, ptr %data, 2
  store %Waiter %whole, ptr %waiter
  ret ptr %waiter
}

; Lets a waiter go on, now that what it waits for is ready.
define internal void @notify(ptr %waiter, i1 %has_failed) uwtable {
  %whole = load %Waiter, ptr %waiter
  %function = extractvalue %Waiter %whole, 1
  %group = extractvalue %Waiter %whole, 2
  %is_group = icmp eq ptr %function, null
  br i1 %is_group, label %count, label %resume
count:
  call void @free(ptr %waiter)
  call void @count_event(ptr %group, i1 %has_failed)
  ret void
resume:
  call void @enqueue(ptr %waiter)
  call i1 @find_taker()
  ret void
}

define internal void @add_waiter(ptr %future, ptr %function, ptr %data) uwtable {
  %waiter = call ptr @new_waiter(ptr %function, ptr %data)
  %is_pending = call i1 @is_pending(ptr %future)
  br i1 %is_pending, label %wait, label %ready
wait:
  %waiters_at = getelementptr %Future, ptr %future, i32 0, i32 4
  %older = load ptr, ptr %waiters_at
  store ptr %older, ptr %waiter
  store ptr %waiter, ptr %waiters_at
  ret void
ready:
  %has_failed = call i1 @has_failed(ptr %future)
  call void @notify(ptr %waiter, i1 %has_failed)
  ret void
}

; One of the events that the future waits for has happened. That event held a reference.
define internal void @count_event(ptr %future, i1 %is_error) uwtable {
entry:
  %pending_at = getelementptr %Future, ptr %future, i32 0, i32 1
  %errors_at = getelementptr %Future, ptr %future, i32 0, i32 2
  %waiters_at = getelementptr %Future, ptr %future, i32 0, i32 4
  %errors = load i64, ptr %errors_at
  %error = zext i1 %is_error to i64
  %more_errors = add i64 %errors, %error
  store i64 %more_errors, ptr %errors_at
  %pending = load i64, ptr %pending_at
  %fewer = sub i64 %pending, 1
  store i64 %fewer, ptr %pending_at
  %is_ready = icmp eq i64 %fewer, 0
  br i1 %is_ready, label %ready, label %done
ready:
  %has_failed = icmp ne i64 %more_errors, 0
  %newest = load ptr, ptr %waiters_at
  br label %reverse
reverse:
  %rest = phi ptr [%newest, %ready], [%older, %turn]
  %reversed = phi ptr [null, %ready], [%rest, %turn]
  %is_reversed = icmp eq ptr %rest, null
  br i1 %is_reversed, label %each, label %turn
turn:
  %older = load ptr, ptr %rest
  store ptr %reversed, ptr %rest
  br label %reverse
each:
  %waiter = phi ptr [%reversed, %reverse], [%newer, %tell]
  %is_end = icmp eq ptr %waiter, null
  br i1 %is_end, label %wake, label %tell
tell:
  %newer = load ptr, ptr %waiter
  call void @notify(ptr %waiter, i1 %has_failed)
  br label %each
wake:
  call void @wake_blocked()
  br label %done
done:
  call void @drop_references(ptr %future, i64 1)
  ret void
}

define internal i64 @count_in(ptr %count_at, i64 %amount) {
  %count = load i64, ptr %count_at
  %sum = add i64 %count, %amount
  store i64 %sum, ptr %count_at
  ret i64 %count
}

define internal void @drop_references(ptr %future, i64 %count) uwtable {
  %change = sub i64 0, %count
  %before = call i64 @count_in(ptr %future, i64 %change)
  %is_last = icmp eq i64 %before, %count
  br i1 %is_last, label %free, label %done
free:
  call void @free(ptr %future)
  br label %done
done:
  ret void
}

; ---- The ABI. Tokens, values and groups share these functions, through the aliases in symbols.py.

define internal ptr @new_future(i64 %references, i64 %pending, i64 %storage) uwtable {
  %bytes = call i64 @llvm.uadd.sat.i64(i64 %storage, i64 48)
  %future = call ptr @zeroed(i64 %bytes)
  %pending_at = getelementptr %Future, ptr %future, i32 0, i32 1
  store i64 %references, ptr %future
  store i64 %pending, ptr %pending_at
  ret ptr %future
}

define ptr @lowerdeck.mlirAsyncRuntimeCreateToken() uwtable {
  %future = call ptr @new_future(i64 2, i64 1, i64 0)
  ret ptr %future
}

define ptr @lowerdeck.mlirAsyncRuntimeCreateValue(i64 %bytes) uwtable {
  %future = call ptr @new_future(i64 2, i64 1, i64 %bytes)
  ret ptr %future
}

define ptr @lowerdeck.mlirAsyncRuntimeCreateGroup(i64 %size) uwtable {
  %future = call ptr @new_future(i64 1, i64 %size, i64 0)
  ret ptr %future
}

define ptr @lowerdeck.mlirAsyncRuntimeGetValueStorage(ptr %future) {
  %storage = getelementptr i8, ptr %future, i32 48
  ret ptr %storage
}

define void @lowerdeck.mlirAsyncRuntimeAddRef(ptr %future, i64 %count) uwtable {
  call void @lock_tasks()
  call i64 @count_in(ptr %future, i64 %count)
  call void @unlock_tasks()
  ret void
}

define void @lowerdeck.mlirAsyncRuntimeDropRef(ptr %future, i64 %count) uwtable {
  call void @lock_tasks()
  call void @drop_references(ptr %future, i64 %count)
  call void @unlock_tasks()
  ret void
}

define void @lowerdeck.mlirAsyncRuntimeEmplaceToken(ptr %future) uwtable {
  call void @lock_tasks()
  call void @count_event(ptr %future, i1 false)
  call void @leave()
  ret void
}

define void @lowerdeck.mlirAsyncRuntimeSetTokenError(ptr %future) uwtable {
  call void @lock_tasks()
  call void @count_event(ptr %future, i1 true)
  call void @leave()
  ret void
}

define i1 @lowerdeck.mlirAsyncRuntimeIsTokenError(ptr %future) uwtable {
  call void @lock_tasks()
  %result = call i1 @has_failed(ptr %future)
  call void @unlock_tasks()
  ret i1 %result
}

define i64 @lowerdeck.mlirAsyncRuntimeAddTokenToGroup(ptr %future, ptr %group) uwtable {
  call void @lock_tasks()
  %added_at = getelementptr %Future, ptr %group, i32 0, i32 3
  %rank = call i64 @count_in(ptr %added_at, i64 1)
  call i64 @count_in(ptr %group, i64 1)
  call void @add_waiter(ptr %future, ptr null, ptr %group)
  call void @leave()
  ret i64 %rank
}

define void @lowerdeck.mlirAsyncRuntimeAwaitToken(ptr %future) uwtable {
entry:
  call void @lock_tasks()
  br label %look
look:
  %is_pending = call i1 @is_pending(ptr %future)
  br i1 %is_pending, label %wait, label %done
wait:
  call void @make_progress()
  br label %look
done:
  call void @leave()
  ret void
}

define void @lowerdeck.mlirAsyncRuntimeExecute(ptr %coroutine, ptr %function) uwtable {
  call void @lock_tasks()
  %has_taker = call i1 @find_taker()
  br i1 %has_taker, label %hand_over, label %run
hand_over:
  %waiter = call ptr @new_waiter(ptr %function, ptr %coroutine)
  call void @enqueue(ptr %waiter)
  br label %done
run:
  call void @run_task(ptr %function, ptr %coroutine)
  br label %done
done:
  call void @leave()
  ret void
}

; With nothing to wait for, the coroutine goes on at once. If @run_task is running it already, that call resumes it, so
; that a loop of awaits does not fill the stack.
define void @lowerdeck.mlirAsyncRuntimeAwaitTokenAndExecute(ptr %future, ptr %coroutine, ptr %function) uwtable {
entry:
  call void @lock_tasks()
  %is_pending = call i1 @is_pending(ptr %future)
  br i1 %is_pending, label %wait, label %find
find:
  %link = phi ptr [@running, %entry], [%frame, %compare]
  %frame = load ptr, ptr %link
  %is_missing = icmp eq ptr %frame, null
  br i1 %is_missing, label %run, label %compare
compare:
  %running_at = getelementptr %Waiter, ptr %frame, i32 0, i32 2
  %running = load ptr, ptr %running_at
  %is_found = icmp eq ptr %running, %coroutine
  br i1 %is_found, label %go_on, label %find
go_on:
  %again_at = getelementptr %Waiter, ptr %frame, i32 0, i32 1
  store ptr %function, ptr %again_at
  br label %done
wait:
  call void @add_waiter(ptr %future, ptr %function, ptr %coroutine)
  br label %done
run:
  call void @run_task(ptr %function, ptr %coroutine)
  br label %done
done:
  call void @leave()
  ret void
}

; The name is upstream's, misspelling included.
define i64 @lowerdeck.mlirAsyncRuntimGetNumWorkerThreads() {
  %threads = call i32 @available_threads()
  %wide = zext i32 %threads to i64
  ret i64 %wide
}

@thread_id_format = private constant [25 x i8] c"Current thread id: %llu\0A\00"

define void @lowerdeck.mlirAsyncRuntimePrintCurrentThreadId() uwtable {
  %thread = call i64 @own_thread()
  call i32 (ptr, ...) @printf(ptr @thread_id_format, i64 %thread)
  ret void
}

; A call of the entry ends when its tasks have, awaited or not.
define void @lowerdeck.finish_tasks() uwtable {
entry:
  call void @lock_tasks()
  br label %look
look:
  %helpers = load i32, ptr @helpers
  %is_running = icmp ne i32 %helpers, 0
  br i1 %is_running, label %wait, label %done
wait:
  call void @make_progress()
  br label %look
done:
  call void @leave()
  ret void
}
