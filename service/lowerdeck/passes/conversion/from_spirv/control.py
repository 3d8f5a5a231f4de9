"""Functions, calls and control flow."""

from __future__ import annotations

from lowerdeck.dialects import llvm, spirv
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.spirv.constants import SpecConstantOperationOp
from lowerdeck.dialects.spirv.control import Construct, UnreachableOp
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import FunctionType
from lowerdeck.passes.conversion.from_spirv.converter import SpirvConverter, Table
from lowerdeck.passes.conversion.to_llvm.calls import convert_entry_block, give_results, pass_arguments, take_results
from lowerdeck.rewrite.walk import Replacement
from lowerdeck.syntax.kinds import I32_ARRAY

PATTERNS = Table()

_MAX_WEIGHT = 2**31 - 1


def flatten_regions(root: Operation) -> None:
    """Inline the regions of selections and loops. It goes backwards, so that each op moves only once."""
    for op in reversed(root.walk()):
        if isinstance(op, Construct):
            _flatten(op)
        elif isinstance(op, SpecConstantOperationOp):
            assert op.parent is not None
            end = op.body.entry.terminator
            op.body.entry.move_ops(op.parent, op)
            end.erase()
            op.replace(end.operands)


def _flatten(construct: Construct) -> None:
    block, owner = construct.parent, construct.parent_op
    assert block is not None and block.parent is not None and owner is not None
    if construct.body.is_empty:
        construct.erase()
        return
    if owner.is_symbol_table:
        raise construct.error("is outside any function", hint="put it in one")
    if any(field.blocks != "any" for field in owner.signature.regions):
        message = f"'{construct.name}' is lowered to branches, which the region of {owner.full_name} cannot hold"
        hint = "run lower-affine and convert-scf-to-cf before convert-spirv-to-llvm"
        raise CompileError("pass_order", message, construct.loc, hint=hint)
    following, blocks = block.split(construct.next), construct.body.blocks
    for inner in blocks:
        if isinstance(merge := inner.terminator, spirv.MergeOp):
            inner.insert(spirv.BranchOp.to(merge.loc, following, merge.operands))
            merge.erase()
    construct.body.move_blocks(block.parent, following)
    construct.replace([following.add_argument(type) for type in construct.result_types])
    block.insert(spirv.BranchOp.to(construct.loc, blocks[0]))


@PATTERNS.on(spirv.FuncOp)
def _function(op: spirv.FuncOp, cv: SpirvConverter) -> Replacement:
    control, linkage = op.function_control, op.linkage_attributes
    is_shared = linkage is not None and linkage.linkage_type == "LinkOnceODR" and not op.is_declaration
    lowered = cv.build(
        llvm.FuncOp,
        sym_name=op.sym_name,
        function_type=cv.types.signature(op.type, bare=False),
        linkage="linkonce_odr" if is_shared else "external",
        no_inline="DontInline" in control,
        always_inline="Inline" in control and "DontInline" not in control,
        body=op.body.take(),
    )
    if not cv.table.add(lowered).is_declaration:
        convert_entry_block(cv, lowered.body.entry, bare=False)
    return ()


@PATTERNS.on(spirv.FunctionCallOp)
def _call(op: spirv.FunctionCallOp, cv: SpirvConverter) -> Replacement:
    type = cv.types.signature(FunctionType(op.operand_types, op.result_types), bare=False)
    call = cv.insert(llvm.CallOp.to(cv.loc, op.callee, type, pass_arguments(cv, op.arguments, bare=False)))
    return take_results(cv, op.results, call.results, bare=False)


@PATTERNS.on(spirv.ReturnOp, spirv.ReturnValueOp)
def _return(op: Operation, cv: SpirvConverter) -> Replacement:
    cv.insert(llvm.ReturnOp(cv.loc, give_results(cv, op.operands, bare=False)))
    return ()


@PATTERNS.on(UnreachableOp)
def _unreachable(op: UnreachableOp, cv: SpirvConverter) -> Replacement:
    cv.insert(llvm.UnreachableOp(cv.loc))
    return ()


def _converted(cv: SpirvConverter, edge: Edge) -> Edge:
    cv.convert_block(edge.block)
    return Edge(edge.block, cv.get_all(edge.values))


@PATTERNS.on(spirv.BranchOp)
def _branch(op: spirv.BranchOp, cv: SpirvConverter) -> Replacement:
    cv.insert(llvm.BrOp.to(cv.loc, *_converted(cv, op.edges[0])))
    return ()


@PATTERNS.on(spirv.BranchConditionalOp)
def _conditional_branch(op: spirv.BranchConditionalOp, cv: SpirvConverter) -> Replacement:
    if_true, if_false = (_converted(cv, edge) for edge in op.edges)
    weights = [weight if weight >= 0 else _MAX_WEIGHT for weight in op.branch_weights or ()]
    attrs = {"branch_weights": I32_ARRAY.wrap(weights)} if weights else {}
    cv.insert(llvm.CondBrOp.on(cv.loc, cv.get(op.condition), if_true, if_false, attrs))
    return ()


@PATTERNS.on(spirv.SwitchOp)
def _switch(op: spirv.SwitchOp, cv: SpirvConverter) -> Replacement:
    cases = [(number, _converted(cv, edge)) for number, edge in op.cases]
    cv.insert(llvm.SwitchOp.on(cv.loc, cv.get(op.flag), _converted(cv, op.edges[0]), cases))
    return ()
