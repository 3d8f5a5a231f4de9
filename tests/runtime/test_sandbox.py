"""What submitted code cannot do. Each program also runs unconfined, to show that it would otherwise succeed."""

import os
import platform
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.types import I64
from lowerdeck.runtime import Sandbox, processes, sandbox_problem
from lowerdeck_api.models import Limits, Target

x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs make x86-64 system calls")

SYSCALL = """
define i64 @sys(i64 %n, i64 %a, i64 %b, i64 %c) {
  %r = call i64 asm sideeffect "syscall", "={rax},{rax},{rdi},{rsi},{rdx},~{rcx},~{r11},~{memory}"
                                (i64 %n, i64 %a, i64 %b, i64 %c)
  ret i64 %r
}
"""
READ, WRITE, OPEN, SOCKET, CONNECT, FORK, EXIT, OPENAT = 0, 1, 2, 41, 42, 57, 60, 257
ANSWER = "define i64 @main() { ret i64 42 }"
SPIN = "define void @main() { br label %a\na: br label %a }"


@pytest.fixture(scope="module")
def unconfined():
    with Sandbox(Limits(), unsafe_no_sandbox=True) as sandbox:
        yield sandbox


def constant(name, data):
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    return f'@{name} = constant [{len(data)} x i8] c"{escaped}"\n'


def assert_forbidden(outcome, number):
    assert outcome.status == "runtime_error"
    assert outcome.diagnostics[0].code == "forbidden_syscall"
    assert f"system call {number}," in outcome.diagnostics[0].message


def test_this_machine_can_confine():
    assert sandbox_problem() is None


@x86_64
@pytest.mark.parametrize(("number", "arguments"), [(OPEN, "i64 %path, i64 0"), (OPENAT, "i64 -100, i64 %path")])
def test_cannot_open_a_file(run, unconfined, tmp_path, number, arguments):
    scratch = tmp_path / "scratch"
    scratch.write_text("private")
    program = f"""{SYSCALL}{constant("path", bytes(scratch) + bytes(1))}
    define void @main() {{
      %buffer = alloca [7 x i8]
      %at = ptrtoint ptr %buffer to i64
      %path = ptrtoint ptr @path to i64
      %file = call i64 @sys(i64 {number}, {arguments}, i64 0)
      call i64 @sys(i64 {READ}, i64 %file, i64 %at, i64 7)
      call i64 @sys(i64 {WRITE}, i64 1, i64 %at, i64 7)
      ret void
    }}"""
    assert run(program, on=unconfined).execution.stdout == "private"
    outcome = run(program)
    assert_forbidden(outcome, number)
    assert outcome.execution.stdout == ""


@x86_64
def test_cannot_make_a_socket(run, unconfined):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = b"\2\0" + listener.getsockname()[1].to_bytes(2, "big") + socket.inet_aton("127.0.0.1") + bytes(8)
        program = f"""{SYSCALL}{constant("address", address)}
        define void @main() {{
          %socket = call i64 @sys(i64 {SOCKET}, i64 2, i64 1, i64 0)
          call i64 @sys(i64 {CONNECT}, i64 %socket, i64 ptrtoint (ptr @address to i64), i64 16)
          ret void
        }}"""
        assert_forbidden(run(program), SOCKET)
        with pytest.raises(BlockingIOError):
            listener.accept()
        run(program, on=unconfined)
        listener.accept()[0].close()


@x86_64
def test_cannot_fork(run, unconfined):
    program = f"""{SYSCALL}
    define i64 @main() {{
      %pid = call i64 @sys(i64 {FORK}, i64 0, i64 0, i64 0)
      %is_copy = icmp eq i64 %pid, 0
      br i1 %is_copy, label %copy, label %done
    copy:
      call i64 @sys(i64 {EXIT}, i64 0, i64 0, i64 0)
      br label %done
    done:
      ret i64 %pid
    }}"""
    assert run(program, outputs=[I64], on=unconfined).execution.results[0] > 0
    assert_forbidden(run(program, outputs=[I64]), FORK)


@x86_64
def test_inherits_no_environment_and_no_descriptor(run, monkeypatch, tmp_path):
    # The kernel puts a process's environment and then its executable's path at the top of the stack.
    print_stack = f"""{SYSCALL}
    define void @main() {{
    entry:
      %local = alloca i8
      %start = ptrtoint ptr %local to i64
      br label %next
    next:
      %at = phi i64 [%start, %entry], [%after, %next]
      %written = call i64 @sys(i64 {WRITE}, i64 1, i64 %at, i64 1)
      %after = add i64 %at, 1
      %more = icmp eq i64 %written, 1
      br i1 %more, label %next, label %done
    done:
      ret void
    }}"""
    write_to = f"""{SYSCALL}{constant("byte", b"x")}
    define i64 @main(i64 %descriptor) {{
      %written = call i64 @sys(i64 {WRITE}, i64 %descriptor, i64 ptrtoint (ptr @byte to i64), i64 1)
      ret i64 %written
    }}"""
    monkeypatch.setenv("LOWERDECK_TEST_CANARY", "canary-value")
    with open(tmp_path / "scratch", "w") as scratch, Sandbox(Limits()) as fresh:
        os.set_inheritable(scratch.fileno(), True)
        stack = run(print_stack, on=fresh).execution.stdout
        for descriptor in {0, 5, 6, 7, 8, max(scratch.fileno(), 5)}:
            assert run(write_to, [I64], [I64], [descriptor], on=fresh).execution.results == [-9]  # EBADF
    assert stack.rstrip("\0").endswith(sys.executable)
    assert "canary" not in stack
    assert "PATH=" not in stack


def test_inline_assembly_cannot_include_a_file(run, tmp_path):
    (scratch := tmp_path / "scratch").write_text("private")
    program = f'define void @main() {{ call void asm sideeffect ".incbin \\22{scratch}\\22", ""()\nret void }}'
    with pytest.raises(CompileError, match="sandbox forbids"):
        run(program)


@x86_64
@pytest.mark.parametrize("junk", [b"\xff" * 64, b"\2\0\0\0\0\0\0\0[]", b'\x14\0\0\0\0\0\0\0{"event":"returned"}'])
def test_a_garbled_reply_is_a_runtime_error(run, junk):
    program = f"""{SYSCALL}{constant("junk", junk)}
    define void @main() {{
      call i64 @sys(i64 {WRITE}, i64 3, i64 ptrtoint (ptr @junk to i64), i64 {len(junk)})
      ret void
    }}"""
    outcome = run(program)
    assert (outcome.status, outcome.diagnostics[0].code) == ("runtime_error", "crashed")


def test_without_seccomp_only_execution_is_refused(run, monkeypatch, tmp_path):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('no libseccomp here')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "no libseccomp here" in processes.sandbox_problem.__wrapped__()
    with Sandbox(Limits()) as sandbox:
        with pytest.raises(CompileError, match=r"cannot confine.*no libseccomp here"):
            run(ANSWER, outputs=[I64], on=sandbox)
        assert "42" in sandbox.generate(ANSWER, Target(), optimized=False, assembly=True, timeout_s=30).assembly


def children_of(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        if (fields := process_fields(stat)) and int(fields[1]) == pid:
            found.append(int(stat.parent.name))
    return found


def process_fields(stat):
    try:
        return stat.read_text().rpartition(")")[2].split()
    except OSError:
        return None


def is_running(pid):
    fields = process_fields(Path(f"/proc/{pid}/stat"))
    return fields is not None and fields[0] != "Z"


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def test_an_interrupted_call_loses_only_its_child(run):
    class Interrupted(BaseException):
        pass

    def interrupt(*_):
        raise Interrupted

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in (0.0002, 0.001, 0.004, 0.1):
            with pytest.raises(Interrupted):
                signal.setitimer(signal.ITIMER_REAL, delay)
                run(SPIN)
            assert run(ANSWER, outputs=[I64]).execution.results == [42]
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_killed_spare_or_fork_server_is_replaced(run):
    before = set(children_of(os.getpid()))
    with Sandbox(Limits()) as sandbox:
        sandbox.start()
        (server,) = set(children_of(os.getpid())) - before
        (spare,) = eventually(lambda: [pid for pid in children_of(server) if is_forked(pid, server)])
        os.kill(spare, signal.SIGKILL)
        eventually(lambda: not is_running(spare))
        assert run(ANSWER, outputs=[I64], on=sandbox).execution.results == [42]
        (server,) = set(children_of(os.getpid())) - before
        os.kill(server, signal.SIGKILL)
        assert run(ANSWER, outputs=[I64], on=sandbox).execution.results == [42]
    assert set(children_of(os.getpid())) == before


def is_forked(pid, server):
    """As opposed to a program that the fork server runs while it starts."""
    try:
        return "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text() and (
            Path(f"/proc/{pid}/cmdline").read_bytes() == Path(f"/proc/{server}/cmdline").read_bytes()
        )
    except OSError:
        return False


def test_nothing_outlives_a_killed_worker():
    script = f"""
from lowerdeck.runtime import Entry, Program, Sandbox
from lowerdeck_api.models import ExecuteOptions, Limits, Target
Sandbox(Limits()).execute(Program({SPIN!r}, Entry("main")), ExecuteOptions(timeout_s=60), Target(), 30)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as worker:
        try:
            (server,) = eventually(lambda: children_of(worker.pid))
            (child,) = eventually(lambda: [pid for pid in children_of(server) if is_forked(pid, server)])
        finally:
            worker.kill()
    eventually(lambda: not is_running(server) and not is_running(child))
