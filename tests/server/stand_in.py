"""A stand-in engine whose `ir` is a command, such as `crash` or `sleep 0.5`.

As a script it runs a server or a worker.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from lowerdeck.workers.protocol import Catalog
from lowerdeck_api import CompileResponse, DialectInfo, Execution, OpInfo, PassInfo, SandboxInfo

hoard = []


def crash(_):
    os.kill(os.getpid(), signal.SIGSEGV)


def fail(text):
    raise RuntimeError(f"the stand-in failed at {text}")


def hang(marker):
    """Deaf to every signal that can be ignored, as native code may be. The marker file says that it has begun."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if marker:
        Path(marker).touch()
    time.sleep(120)


def await_file(path):
    """The file beside it gets a line for each run."""
    with open(f"{path}.waiting", "a") as runs:
        print(os.getpid(), file=runs)
    while not Path(path).exists():
        time.sleep(0.01)


ORDERS = {
    "pid": lambda _: None,
    "status": lambda _: os.urandom(8).hex(),
    "crash": crash,
    "fail": fail,
    "kill-parent": lambda _: os.kill(os.getppid(), signal.SIGKILL),
    "unique": lambda _: os.urandom(8).hex(),
    "fill": lambda size: "x" * int(size),
    "hang": hang,
    "await": await_file,
    "sleep": lambda seconds: time.sleep(float(seconds)),
    "leak": lambda mebibytes: hoard.append(b"x" * (int(mebibytes) << 20)),
    "echo": lambda text: text,
    "surrogate": lambda _: "a\udc80é",
    "environment": lambda _: json.dumps(dict(os.environ)),
    "child": lambda _: str(subprocess.Popen(["sleep", "120"]).pid),
}


class Engine:
    sandbox = SandboxInfo(state="seccomp")

    def __init__(self, limits, *, unsafe_no_sandbox):
        if any(Path(folder, "refuse-to-start").exists() for folder in sys.path):
            raise RuntimeError("told not to start")

    def warm_up(self):
        return Catalog(
            mlir_version="22",
            llvm_version="22.1.0",
            targets=["wasm32"],
            sandbox=self.sandbox,
            devices=[] if self.sandbox.state == "unavailable" else ["cpu"],
            passes=[PassInfo(name="cse", summary="Merges equal ops.")],
            dialects=[DialectInfo(name="ub", ops=[OpInfo(name="ub.poison")])],
        )

    def run(self, request, file=None):
        """`pipeline` carries the worker's process id, and `mlir` the order's answer."""
        order, _, argument = (file.read().decode() if file else request.ir).partition(" ")
        execution = request.execute and Execution(args=request.execute.args)
        return CompileResponse(
            status=argument if order == "status" else "ok",
            pipeline=str(os.getpid()),
            mlir=ORDERS[order](argument),
            execution=execution,
        )

    def prepare_next(self):
        pass

    def close(self):
        pass


class CudaEngine(Engine):
    def warm_up(self):
        return super().warm_up().model_copy(update={"devices": ["cpu", "cuda"]})


if __name__ == "__main__":
    from lowerdeck.settings import Settings

    if "worker" in sys.argv:
        from lowerdeck.fleet.consumer import work

        work(Settings(), sys.argv[-1], "stand_in:CudaEngine" if "cuda" in sys.argv else "stand_in:Engine")
    else:
        from lowerdeck.server.serve import serve

        serve(Settings(), "stand_in:Engine")
