"""The gpu dialect: kernels, their launches, and device memory."""

from lowerdeck.dialects.gpu.attributes import (
    AXES,
    GLOBAL,
    PRIVATE,
    TOKEN,
    WORKGROUP,
    KernelMetadata,
    LoopMapping,
    ObjectAttr,
    TargetAttr,
    TokenType,
)
from lowerdeck.dialects.gpu.device import (
    AllReduceOp,
    AxisQuery,
    BarrierOp,
    BlockDimOp,
    BlockIdOp,
    DeviceOp,
    DynamicSharedMemoryOp,
    GlobalIdOp,
    GridDimOp,
    LaneIdOp,
    NumSubgroupsOp,
    PrintfOp,
    Query,
    RotateOp,
    ShuffleOp,
    SubgroupBroadcastOp,
    SubgroupIdOp,
    SubgroupReduceOp,
    SubgroupSizeOp,
    ThreadIdOp,
    YieldOp,
)
from lowerdeck.dialects.gpu.host import (
    AllocOp,
    AsyncOp,
    DeallocOp,
    HostRegisterOp,
    HostUnregisterOp,
    MemcpyOp,
    MemsetOp,
    SetDefaultDeviceOp,
    WaitOp,
)
from lowerdeck.dialects.gpu.launches import NO_CLUSTERS, LaunchFuncOp, LaunchOp, TerminatorOp
from lowerdeck.dialects.gpu.matrices import (
    MMAMatrixType,
    SubgroupMmaComputeOp,
    SubgroupMmaConstantMatrixOp,
    SubgroupMmaElementwiseOp,
    SubgroupMmaExtractThreadLocalOp,
    SubgroupMmaInsertThreadLocalOp,
    SubgroupMmaLoadMatrixOp,
    SubgroupMmaStoreMatrixOp,
)
from lowerdeck.dialects.gpu.modules import CONTAINER_MODULE, KERNEL, BinaryOp, FuncOp, ModuleOp, ReturnOp
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "AXES",
    "CONTAINER_MODULE",
    "GLOBAL",
    "KERNEL",
    "PRIVATE",
    "TOKEN",
    "WORKGROUP",
    "AllReduceOp",
    "AllocOp",
    "AsyncOp",
    "AxisQuery",
    "BarrierOp",
    "BinaryOp",
    "BlockDimOp",
    "BlockIdOp",
    "DeallocOp",
    "DeviceOp",
    "DynamicSharedMemoryOp",
    "FuncOp",
    "GlobalIdOp",
    "GridDimOp",
    "HostRegisterOp",
    "HostUnregisterOp",
    "KernelMetadata",
    "LaneIdOp",
    "LaunchFuncOp",
    "LaunchOp",
    "LoopMapping",
    "MMAMatrixType",
    "MemcpyOp",
    "MemsetOp",
    "ModuleOp",
    "NumSubgroupsOp",
    "ObjectAttr",
    "PrintfOp",
    "Query",
    "ReturnOp",
    "RotateOp",
    "SetDefaultDeviceOp",
    "ShuffleOp",
    "SubgroupBroadcastOp",
    "SubgroupIdOp",
    "SubgroupMmaComputeOp",
    "SubgroupMmaConstantMatrixOp",
    "SubgroupMmaElementwiseOp",
    "SubgroupMmaExtractThreadLocalOp",
    "SubgroupMmaInsertThreadLocalOp",
    "SubgroupMmaLoadMatrixOp",
    "SubgroupMmaStoreMatrixOp",
    "SubgroupReduceOp",
    "SubgroupSizeOp",
    "TargetAttr",
    "TerminatorOp",
    "ThreadIdOp",
    "TokenType",
    "WaitOp",
    "YieldOp",
]

_CLUSTERS = "cluster_dim cluster_dim_blocks cluster_id cluster_block_id"
_SPARSE = (
    "sparse create_dn_tensor destroy_dn_tensor create_coo create_coo_aos create_csr create_csc create_bsr"
    " create_2to4_spmat destroy_sp_mat spmv spmv_buffer_size spmm spmm_buffer_size sddmm sddmm_buffer_size spgemm_copy"
    " spgemm_create_descr spgemm_destroy_descr spgemm_work_estimation_or_compute spmat_get_size set_csr_pointers"
)
for _names, _advice in (
    (_CLUSTERS, NO_CLUSTERS),
    (_SPARSE, "the sparse libraries are not supported: write the product as a kernel"),
    ("warp_execute_on_lane_0", "test gpu.lane_id in an scf.if, and share values with gpu.shuffle"),
):
    UNSUPPORTED.update({f"gpu.{name}": _advice for name in _names.split()})
