"""convert-vector-to-gpu: moves each vector.contract, with the vectors around it, onto tensor cores.

    planning     finds the vectors that must move together, and the matrix that each one is
    targets      builds either gpu.subgroup_mma ops or nvgpu ops
    conversion   the pass, which rewrites what was planned

As upstream does, it reads the vector code as the work of a whole warp. That is legal when all 32 lanes run it with the
same operands, and when the matrices are aligned in memory. The pass assumes both, so it runs only when it is named.
"""
