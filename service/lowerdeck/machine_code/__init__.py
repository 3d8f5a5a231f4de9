"""From a lowered module to the outputs that LLVM makes: optimised IR, assembly, remarks, object and header."""

from lowerdeck.machine_code.outputs import HOST_CODE, MachineCode

__all__ = ["HOST_CODE", "MachineCode"]
