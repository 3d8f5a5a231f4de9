"""The cpu device's compiler: from an NVVM-level gpu.module to host code that runs its kernels a block at a time.

    intrinsics   nvvm ops and libdevice calls become host ops, and the two primitives: ReadId and Suspend
    calls        each kernel gets the bodies of the functions that suspend
    uniformity   which values and branches are the same in every thread of a block
    storage      each thread's own memory, and the block's shared memory
    phases       the kernel becomes a step function, which runs one thread from one suspension to the next
    guards       a bounds check is left out in the blocks where it holds for every thread
    grid         loops that call the step: over the threads directly, or through the scheduler in child/gpu.ll

Any gpu.module in the llvm and nvvm dialects will do. A function that it declares with the prefix "lowerdeck." is
bound to the support library's function of that name, so that a pass may add calls to it.
"""

from lowerdeck.passes.conversion.gpu_to_cpu.module import emulate
from lowerdeck.passes.conversion.gpu_to_cpu.shapes import block_shapes

__all__ = ["block_shapes", "emulate"]
