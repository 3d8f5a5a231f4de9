"""The convert-*-to-spirv passes for one dialect each. They share their patterns with convert-gpu-to-spirv."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lowerdeck.dialects import arith, cf, complex, func, spirv, tensor
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.dialects.spirv.attributes import FUNCTION_CONTROL
from lowerdeck.ir.attributes import ArrayAttr, TypeAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.symbols import symbol_references
from lowerdeck.ir.types import I32, I64, INDEX, FunctionType, TensorType, VectorType, ranked_shape
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_spirv.in_place import InPlace, InPlaceWriter, cast
from lowerdeck.passes.conversion.to_spirv.memory import updated_in_words
from lowerdeck.passes.conversion.to_spirv.regions import write_op
from lowerdeck.passes.conversion.to_spirv.writer import PATTERNS, RULES
from lowerdeck.rewrite.walk import Patterns, Replacement

# For values that only these passes hold, each as one SPIR-V composite.
_COMPOSITES = Patterns[Any]()
_TABLES = (PATTERNS, RULES, _COMPOSITES)


@_COMPOSITES.on(complex.CreateOp)
def _create(op: complex.CreateOp, w: InPlaceWriter) -> Replacement:
    type = op.results[0].type
    return w.wrap(w.make("CompositeConstruct", *map(w.raw, op.operands), type=w.converted(type)), type)


@_COMPOSITES.on(complex.ReOp, complex.ImOp)
def _part(op: Operation, w: InPlaceWriter) -> Replacement:
    type = op.results[0].type
    return w.wrap(w.member(w.raw(op.operands[0]), int(isinstance(op, complex.ImOp)), w.converted(type)), type)


@_COMPOSITES.on(complex.ConstantOp)
def _complex_constant(op: complex.ConstantOp, w: InPlaceWriter) -> Replacement:
    pair = w.converted(op.result.type)
    assert isinstance(pair, VectorType)
    parts: Any = op.value.items
    value = DenseElementsAttr.of(pair, [w.carried(part) for part in parts])
    return w.wrap(w.make("Constant", type=pair, attrs={"value": value}), op.result.type)


@_COMPOSITES.on(arith.ConstantOp)
def _tensor_constant(op: arith.ConstantOp, w: InPlaceWriter) -> Replacement:
    value, type = op.value, op.result.type
    if not (isinstance(value, DenseElementsAttr) and isinstance(type, TensorType)):
        return None
    array = w.converted(type)
    items = ArrayAttr(tuple(w.carried(value.at(index)) for index in range(value.size)))
    return w.wrap(w.make("Constant", type=array, attrs={"value": items}), type)


@_COMPOSITES.on(tensor.ExtractOp)
def _extract(op: tensor.ExtractOp, w: InPlaceWriter) -> Replacement:
    """Only an array in memory takes a dynamic index."""
    array, position = w.raw(op.tensor), w.constant(0, INDEX)
    for size, index in zip(ranked_shape(op.tensor.type_as(TensorType)), op.indices, strict=True):
        position = w.apply(arith.AddIOp, w.apply(arith.MulIOp, position, size or 0), index)
    variable = w.variable(array.type)
    w.store(variable, array)
    pointer = spirv.PointerType(w.converted(op.result.type), "Function")
    return w.wrap(w.load(w.make("AccessChain", variable, w.raw(position), type=pointer)), op.result.type)


def _write(w: InPlaceWriter, op: Operation) -> Sequence[Value]:
    if type(op) in _COMPOSITES and isinstance(result := _COMPOSITES[type(op)](op, w), Value):
        return (result,)
    if updated_in_words([op], w.target) - {I32, I64}:
        raise w.refuse("needs a buffer of words, which changes every access to it", "use convert-gpu-to-spirv")
    return write_op(w, op)


def _convert_ops(conversion: InPlace, dialects: Sequence[str]) -> None:
    """A view has no op of its own: each access computes it, and then it is dead."""
    views, work = [], conversion.root.walk()[:0:-1]
    while work:
        op = work.pop()
        if op.dialect not in dialects or op.is_terminator or not any(type(op) in each for each in _TABLES):
            continue
        if isinstance(op, ViewLike) and len(op.views()) == len(op.results):
            views.append(op)
            continue
        block, before, following, inner = op.parent, op.prev, op.next, len(op.walk()) - 1
        if conversion.convert(op, _write) and inner:  # the ops in its regions are copies now
            assert block is not None
            del work[-inner:]
            made = following.prev if following else block.last
            while made is not None and made is not before:
                work += made.walk()[::-1]
                made = made.prev
    for view in reversed(views):
        if not any(result.uses for result in view.results):
            view.erase()


def _convert_functions(conversion: InPlace) -> None:
    """A function whose address is taken stays, and so do the calls of one that stays."""
    ops, symbols = conversion.root.walk(), conversion.context.symbols
    calls = [(op, symbols.lookup(op, op.callee)) for op in ops if isinstance(op, func.CallOp)]
    others = (op for op in ops if not isinstance(op, func.CallOp))
    named = {symbols.lookup(op, reference) for op in others for reference in symbol_references(op)}
    converted: dict[Operation | None, FunctionType] = {}
    for op in ops[1:]:
        if not isinstance(op, func.FuncOp):
            continue
        if op in named or len(op.type.results) > 1:
            conversion.decline(op, "SPIR-V has no function pointers" if op in named else "it has several results")
        elif type := conversion.attempt(op, _signature):
            converted[op] = type
            _convert_function(conversion, op, type)
    for call, callee in calls:
        if type := converted.get(callee):
            builder = Builder.ahead_of(call)
            operands = _cast_all(builder, call.operands, type.inputs)
            new = builder.insert(
                spirv.FunctionCallOp(call.loc, operands, type.results, {"callee": call.attrs["callee"]})
            )
            call.replace(_cast_all(builder, new.results, call.result_types))


def _cast_all(builder: Builder, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    return [cast(builder, value, type) for value, type in zip(values, types, strict=True)]


def _signature(w: InPlaceWriter) -> FunctionType:
    assert isinstance(w.op, func.FuncOp)
    return FunctionType(tuple(map(w.converted, w.op.type.inputs)), tuple(map(w.converted, w.op.type.results)))


def _convert_function(conversion: InPlace, function: func.FuncOp, type: FunctionType) -> None:
    if not function.is_declaration:
        conversion.retype_arguments(function.body.entry, type.inputs, function)
    for end in [block.terminator for block in function.body.blocks]:
        if isinstance(end, func.ReturnOp):
            builder = Builder.ahead_of(end)
            results = _cast_all(builder, end.operands, type.results)
            builder.insert((spirv.ReturnValueOp if results else spirv.ReturnOp)(end.loc, results))
            end.erase()
    attrs = {"function_type": TypeAttr(type), "function_control": FUNCTION_CONTROL.wrap(frozenset())}
    new = spirv.FuncOp(function.loc, attrs={**function.attrs, **attrs}, regions=[function.body.take()])
    Builder.ahead_of(function).insert(new)
    function.erase()


def _convert_branches(conversion: InPlace, region: Region) -> None:
    """All of a region's or none, since they share the arguments of its blocks."""
    branches = [end for block in region.blocks if (end := block.last) and end.successors]
    if not any(end.dialect == "cf" for end in branches):
        return
    if other := next((end for end in branches if not isinstance(end, cf.BranchOp | cf.CondBranchOp)), None):
        conversion.decline(other, "only cf.br and cf.cond_br are, so the other branches of its region stay too")
        return
    blocks = region.blocks[1:]
    types = conversion.attempt(branches[0], lambda w: [list(map(w.converted, block.arg_types)) for block in blocks])
    if types is None:
        return
    for block, converted in zip(blocks, types, strict=True):
        conversion.retype_arguments(block, converted, block.terminator)
    for end in branches:
        assert isinstance(end, BranchLike)
        builder = Builder.ahead_of(end)
        edges = [Edge(block, _cast_all(builder, values, block.arg_types)) for block, values in end.edges]
        if isinstance(end, cf.CondBranchOp):
            builder.insert(spirv.BranchConditionalOp.on(end.loc, end.condition, *edges))
        else:
            builder.insert(spirv.BranchOp.to(end.loc, *edges[0]))
        end.erase()


class _ToSpirv(Pass):
    dialects: ClassVar[tuple[str, ...]] = ()

    def run(self, root: Operation, context: Context) -> None:
        conversion = InPlace(root, context, index_width=self.index_width(), widens=self.widens())
        self.convert(conversion)
        conversion.finish()

    def convert(self, conversion: InPlace) -> None:
        _convert_ops(conversion, self.dialects)

    def index_width(self) -> int:
        return 32

    def widens(self) -> bool:
        return True


class _Emulating(_ToSpirv):
    emulate_lt_32_bit_scalar_types: bool = option(default=True, help="widen the integers that the target lacks")

    ignored_options = ("emulate-unsupported-float-types",)

    def widens(self) -> bool:
        return self.emulate_lt_32_bit_scalar_types


class _Indexing(_ToSpirv):
    use_64bit_index: bool = option(default=False, help="give an index 64 bits, and not 32")

    def index_width(self) -> int:
        return 64 if self.use_64bit_index else 32


class ConvertArithToSpirv(_Emulating, name="convert-arith-to-spirv"):
    """Converts the arith dialect to SPIR-V."""

    dialects = ("arith",)


class ConvertMathToSpirv(_ToSpirv, name="convert-math-to-spirv"):
    """Converts the math dialect to the GL or the CL instructions of SPIR-V."""

    dialects = ("math",)


class ConvertIndexToSpirv(_Indexing, name="convert-index-to-spirv"):
    """Converts the index dialect to SPIR-V."""

    dialects = ("index",)


class ConvertUBToSpirv(_ToSpirv, name="convert-ub-to-spirv"):
    """Converts ub.poison to spirv.Undef."""

    dialects = ("ub",)


class ConvertComplexToSpirv(_ToSpirv, name="convert-complex-to-spirv"):
    """Converts complex constants, and the ops that join and split the parts, to SPIR-V's vectors of two."""

    dialects = ("complex",)


class ConvertVectorToSpirv(_ToSpirv, name="convert-vector-to-spirv"):
    """Converts the vector dialect to SPIR-V. A vector of a shape that SPIR-V lacks becomes an array."""

    dialects = ("vector",)


class ConvertTensorToSpirv(_Emulating, name="convert-tensor-to-spirv"):
    """Converts tensor.extract on small tensors to SPIR-V's arrays, and the arith dialect."""

    dialects = ("tensor", "arith")


class ConvertMemRefToSpirv(_Indexing, name="convert-memref-to-spirv"):
    """Converts the ops on memrefs that have a SPIR-V storage class."""

    bool_num_bits: int = option(default=8, help="the bits of a boolean in memory; only 8")

    dialects = ("memref",)

    def convert(self, conversion: InPlace) -> None:
        if self.bool_num_bits != 8:
            raise CompileError("invalid_option", f"a boolean takes 8 bits in memory, not {self.bool_num_bits}")
        super().convert(conversion)


class ConvertFuncToSpirv(_Emulating, name="convert-func-to-spirv"):
    """Converts functions of at most one result, and their calls, to SPIR-V."""

    needs_symbol_table = True

    def convert(self, conversion: InPlace) -> None:
        _convert_functions(conversion)


class ConvertCFToSpirv(_Emulating, name="convert-cf-to-spirv"):
    """Converts cf.br and cf.cond_br to SPIR-V's branches."""

    def convert(self, conversion: InPlace) -> None:
        for op in conversion.root.walk():
            for region in op.regions:
                _convert_branches(conversion, region)


class ConvertSCFToSpirv(_ToSpirv, name="convert-scf-to-spirv"):
    """Converts the scf dialect to SPIR-V's selections and loops, and with it arith, index, memref and func."""

    dialects = ("scf", "arith", "index", "memref")

    def convert(self, conversion: InPlace) -> None:
        super().convert(conversion)
        if conversion.root.is_symbol_table:
            _convert_functions(conversion)
