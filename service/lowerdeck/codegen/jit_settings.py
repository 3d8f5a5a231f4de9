"""The code generation settings of a run that LLVM takes only as attributes, and that llvmlite's API cannot set."""

from __future__ import annotations

import re

# A definition's first line, up to where its attributes go.
_DEFINITION = re.compile(
    r"""^define\ (?:[^"@\n]++|"[^"]*+")*+ @(?:"[^"]*+"|[-\w$.]++)
        \( (?:[^()"]++|"[^"]*+"|\((?:[^()]++|\([^()]*+\))*+\))*+ \)
        (?:\ (?:local_)?unnamed_addr)? (?:\ addrspace\(\d+\))?""",
    re.MULTILINE | re.VERBOSE,
)
# nobuiltin: a function of the user's is not the libc function of the same name.
# probe-stack: a large frame hits the guard page instead of skipping over it.
# disable-tail-calls: a fault finds its caller on the stack, and endless recursion overflows at every level.
# null_pointer_is_valid: an access through a null pointer is made and faults, where LLVM would delete it.
# uwtable: a fault or a sample finds the callers of the function that it is in.
_ATTRIBUTES = ' uwtable nobuiltin null_pointer_is_valid "probe-stack"="inline-asm" "disable-tail-calls"="true"'
# The linker has no thread-local storage, and a loop that uses any is not threaded.
_THREAD_LOCAL = re.compile(r'^(@(?:"[^"]*+"|[-\w$.]++) = [a-z_ ]*?)thread_local(?:\(\w+\))? ', re.MULTILINE)


def with_jit_settings(llvm_ir: str) -> str:
    """Changes only the first lines of definitions, and no instruction."""
    return _DEFINITION.sub(rf"\g<0>{_ATTRIBUTES}", _THREAD_LOCAL.sub(r"\1", llvm_ir))
