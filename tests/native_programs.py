"""Links an object and its header into a C program, and runs that."""

import subprocess

from support import lower

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


def build(folder, ir, name="model", **fields):
    """Writes NAME.o and NAME.h."""
    response = lower(ir, emit=["object", "header"], filename=f"{name}.mlir", **fields)
    (folder / f"{name}.o").write_bytes(response.object_bytes)
    (folder / f"{name}.h").write_text(response.header)
    return response


def tool(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr[:2000]
    return done.stdout


def run_c(folder, body, *, prelude="", check=True):
    """Runs `body` as main, with every object and header in the folder. libgcc is left out, so it cannot fill a gap."""
    headers = ["<stdio.h>", "<stdlib.h>", "<math.h>", *(f'"{path.name}"' for path in sorted(folder.glob("*.h")))]
    includes = "".join(f"#include {header}\n" for header in headers)
    (folder / "main.c").write_text(f"{includes}{prelude}\nint main(void) {{\n{body}\nreturn 0;\n}}\n")
    objects = sorted(path.name for path in folder.glob("*.o"))
    link = ("-pie", "-Wl,-z,text,--fatal-warnings", "-nodefaultlibs", "-lm", "-lc")
    tool("gcc", "-std=c99", *STRICT, "-fPIE", "main.c", *objects, *link, "-o", "main", folder=folder)
    done = subprocess.run([folder / "main"], capture_output=True, text=True, timeout=120, check=False)
    assert not check or done.returncode == 0, done.stderr
    return done
