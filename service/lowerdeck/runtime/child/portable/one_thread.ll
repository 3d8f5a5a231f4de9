; What ../teams.ll defines, for code that leaves the sandbox and has one thread.

declare ptr @calloc(SIZE, SIZE)

define void @GOMP_parallel(ptr %region, ptr %data, i32 %requested, i32 %flags) {
  call void %region(ptr %data)
  ret void
}

define void @GOMP_barrier() { ret void }
define void @GOMP_critical_name_start(ptr %lock) { ret void }
define void @GOMP_critical_name_end(ptr %lock) { ret void }
define i32 @omp_get_thread_num() { ret i32 0 }
define i32 @omp_get_num_threads() { ret i32 1 }
define i32 @omp_get_max_threads() { ret i32 1 }
define void @omp_set_num_threads(i32 %requested) { ret void }

define internal void @lock_tasks() { ret void }
define internal void @unlock_tasks() { ret void }
define internal i1 @send_helper() { ret i1 false }
define internal i64 @own_thread() { ret i64 0 }
define internal i1 @has_only_tasks() { ret i1 true }
define internal i32 @available_threads() { ret i32 1 }
define internal void @wait_while(ptr %word, i32 %value) { unreachable }
define internal void @announce(ptr %word, i32 %amount) { unreachable }

define internal ptr @zeroed(i64 %bytes) {
  %size = call SIZE @to_size(i64 %bytes)
  %memory = call ptr @calloc(SIZE %size, SIZE 1)
  ret ptr %memory
}

define internal void @report_deadlock() noreturn {
  say true "deadlock: no task is left to make an awaited value available\0A"
  call void @lowerdeck.abort()
  unreachable
}
