"""convert-gpu-to-cpu: compiles an NVVM-level gpu.module to host code that runs its kernels one block at a time.

    conversion      the pass, which runs these stages in order
    intrinsics      nvvm ops and libdevice calls become host ops and two primitives, ReadId and Suspend
    tensor_cores    the same for the ops of tensor cores
    calls           functions that may suspend are inlined into each kernel
    reconvergence   loops that ask for the active lanes keep those lanes in the same trip
    storage         private and shared memory move to where they survive a suspension
    phases          a kernel becomes a step function, which runs one thread from one suspension to the next
    guards          bounds checks are skipped in the blocks where they hold for every thread
    grid            loops call the step, directly for each thread or through the scheduler in runtime/child/gpu.ll

It accepts any gpu.module in the llvm and nvvm dialects. A declared function whose name starts with "lowerdeck." is
bound to the support library, so that other passes may add calls to that library.
"""
