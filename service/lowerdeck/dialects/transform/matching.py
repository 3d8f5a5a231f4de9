"""Predicates for matchers. One that does not hold is a silenceable failure."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.transform.base import SIGNATURE, QueryOp, SemiFunctionType
from lowerdeck.dialects.transform.control import FAILURE_MODE, verify_steps
from lowerdeck.dialects.transform.handles import Positions, PositionsOp
from lowerdeck.dialects.transform.types import HANDLE_OR_PARAM, OP_HANDLE, PARAM, VALUE_HANDLE
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, OptionalResult, Result, Results
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32
from lowerdeck.syntax.formats import FormatSpec
from lowerdeck.syntax.kinds import FLAG, I64_ARRAY, I64_ATTR, STRING, ArrayOf, Cases
from lowerdeck.syntax.op import Op


class _Predicate(QueryOp):
    target = Operand(OP_HANDLE)
    format: ClassVar[FormatSpec] = "$target attr-dict : type($target)"


class MatchEmptyOp(_Predicate, name="transform.match.operation_empty"):
    """Holds if the handle has no op."""


class MatchNameOp(_Predicate, name="transform.match.operation_name"):
    """Holds if the op has one of the names."""

    op_names = Attr(ArrayOf(STRING))
    format = "$target $op_names attr-dict : type($target)"


class MatchParamCmpIOp(QueryOp, name="transform.match.param.cmpi"):
    """Holds if each integer of a parameter compares so with that of another."""

    param = Operand(PARAM)
    reference = Operand(same_as("param"))
    predicate = Attr(Cases(("eq", "ne", "lt", "le", "gt", "ge"), I32))
    format = "$predicate $param , $reference attr-dict : type($param)"


class MatchStructuredYieldOp(Op, name="transform.match.structured.yield"):
    """Ends the region of transform.match.structured, and gives its results."""

    values = Operands(HANDLE_OR_PARAM)
    format = "$values attr-dict (? : type($values) ?)"
    is_terminator = True
    parents = ("transform.match.structured",)


class MatchStructuredOp(_Predicate, name="transform.match.structured"):
    """Holds for a linalg op for which the predicates in its region hold."""

    failure_propagation_mode = OptionalAttr(FAILURE_MODE)
    outputs = Results(HANDLE_OR_PARAM)
    body = Body("one", MatchStructuredYieldOp.name)
    format = (
        "(? failures ( $failure_propagation_mode ) ?) $target :",
        SemiFunctionType(),
        "attr-dict-with-keyword $body",
    )

    def verify_regions(self) -> None:
        verify_steps(self, self.body.entry, None, self.result_types)
        if len(self.body.entry.args) != 1:
            raise self.error("needs a block with one argument")


class _OnStructured(QueryOp):
    """A predicate on the op of the transform.match.structured around it."""

    parents = (MatchStructuredOp.name,)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        if self.parent is not None and self.operands[0] not in self.parent.args:
            raise self.error(f"must apply to the argument of its {MatchStructuredOp.name}")


class MatchBodyOp(_OnStructured, _Predicate, name="transform.match.structured.body"):
    """Holds if the body is a reduction, a copy, elementwise, or a contraction with two given ops."""

    reduction_position = OptionalAttr(I64_ATTR)
    passthrough = Attr(FLAG, default=False)
    elementwise = Attr(FLAG, default=False)
    contraction = OptionalAttr(ArrayOf(STRING))

    def verify(self) -> None:
        if len(self.attrs.keys() & self.signature.attrs.keys()) != 1:
            raise self.error(f"needs exactly one of {', '.join(self.signature.attrs)}")
        if self.contraction is not None and len(self.contraction) != 2:
            raise self.error('needs two names for a contraction, as in ["arith.mulf", "arith.addf"]')


class _Measure(_Predicate):
    found = Result(PARAM)
    format = f"$target {SIGNATURE}"


class MatchRankOp(_OnStructured, _Measure, name="transform.match.structured.rank"):
    """The number of loops."""


class MatchNumInputsOp(_OnStructured, _Measure, name="transform.match.structured.num_inputs"):
    """The number of inputs."""


class MatchNumInitsOp(_OnStructured, _Measure, name="transform.match.structured.num_inits"):
    """The number of outputs."""


class MatchBitwidthOp(_Measure, name="transform.match.structured.elemental_bitwidth"):
    """The width of a value's elements."""

    target = Operand(VALUE_HANDLE)


class MatchContractionDimsOp(_OnStructured, _Predicate, name="transform.match.structured.classify_contraction_dims"):
    """The batch, m, n and k loops of a contraction."""

    batch = Result(PARAM)
    m = Result(PARAM)
    n = Result(PARAM)
    k = Result(PARAM)
    format = f"$target {SIGNATURE}"


class MatchDimOp(_OnStructured, PositionsOp, name="transform.match.structured.dim"):
    """Holds if some loops are all parallel, or all reductions. It may give their sizes."""

    listed = Attr(I64_ARRAY, key="raw_dim_list")
    parallel = Attr(FLAG, default=False)
    reduction = Attr(FLAG, default=False)
    found = OptionalResult(PARAM)
    format = ("$target", Positions("raw_dim_list"), "attr-dict :", SemiFunctionType())


class MatchOperandOp(_OnStructured, PositionsOp):
    """By its type, the result has the operands, the ops that define them, or their maps."""

    permutation = Attr(FLAG, default=False)
    projected_permutation = Attr(FLAG, default=False)
    found = OptionalResult(HANDLE_OR_PARAM)
    format = ("$target", Positions("raw_position_list"), "attr-dict :", SemiFunctionType())


class MatchInputOp(MatchOperandOp, name="transform.match.structured.input"):
    """Holds if the maps of some inputs are of a kind."""


class MatchInitOp(MatchOperandOp, name="transform.match.structured.init"):
    """Holds if the maps of some outputs are of a kind."""


class MatchResultOp(_OnStructured, _Predicate, name="transform.match.structured.result"):
    """One result, or an op that uses it: `any` of them, or the `single` one."""

    position = Attr(I64_ATTR)
    any = Attr(FLAG, default=False)
    single = Attr(FLAG, default=False)
    found = Result(OP_HANDLE | VALUE_HANDLE)
    format = f"$target [ $position ] (? any $any ?) (? single $single ?) {SIGNATURE}"

    def verify(self) -> None:
        if self.any + self.single != OP_HANDLE.accepts(self.found.type):
            raise self.error("needs either `any` or `single` if it gives a handle to ops, and neither otherwise")
