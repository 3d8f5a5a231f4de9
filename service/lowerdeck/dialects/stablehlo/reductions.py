"""map, reduce and the batch normalizations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowerdeck.dialects.stablehlo.base import HloOp, RegionOp, ReturnOp, body
from lowerdeck.dialects.stablehlo.elementwise import BinaryOp
from lowerdeck.dialects.stablehlo.syntax import INTEGER_LIST, function_type
from lowerdeck.dialects.stablehlo.types import (
    FLOAT_TENSOR,
    SCALAR_TENSOR,
    TENSOR,
    element_of,
    rank_of,
    scalar_tensor,
    shape_of,
    tensor_of,
)
from lowerdeck.ir.attributes import FloatAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result, Results
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import F32, FunctionType, scalar_of
from lowerdeck.syntax.kinds import I64_ATTR, Instance
from lowerdeck.syntax.registry import OPS

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Argument, OperandRef, Parser
    from lowerdeck.syntax.printer import Printer

_FEATURES = tensor_of("float", rank=1)


class MapOp(RegionOp, name="stablehlo.map"):
    """Applies a region to each position of its inputs."""

    inputs = Operands(TENSOR)
    dimensions = Attr(INTEGER_LIST)
    result = Result(TENSOR)
    computation = body()

    def verify(self) -> None:
        self.require(self.inputs, "C2", "needs at least one input")
        self.require_same_shape("C1", *self.inputs, self.result)
        every = list(range(rank_of(self.result)))
        self.require(list(self.dimensions) == every, "C3", f"needs 'dimensions' to be {every}")

    def verify_regions(self) -> None:
        *inputs, result = (scalar_tensor(element_of(value)) for value in (*self.inputs, self.result))
        self.require_region("C4", "computation", self.computation, inputs, [result])


class ReduceOp(RegionOp, name="stablehlo.reduce"):
    """Combines the elements along some dimensions, of one or more tensors at once."""

    values = Operands(TENSOR)
    dimensions = Attr(INTEGER_LIST)
    outputs = Results(TENSOR)
    body = body()

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.values[: len(self.values) // 2]

    @property
    def init_values(self) -> tuple[Value, ...]:
        return self.values[len(self.values) // 2 :]

    @property
    def applied(self) -> BinaryOp | None:
        """The op that makes up the whole body, if that is one commutative op on the two arguments."""
        block = self.body.entry
        op = block.first
        if not (isinstance(op, BinaryOp) and op.is_commutative and op.next is block.last and not op.attrs):
            return None
        return op if list(op.operands) == block.args and block.terminator.operands == op.results else None

    def verify(self) -> None:
        if not self.outputs or len(self.values) != 2 * len(self.outputs):
            has = f"{count(len(self.values), 'operand')} and {count(len(self.outputs), 'result')}"
            raise self.broken("C3", f"needs an input and an initial value for each result, but has {has}")
        self.require_same_shape("C1", *self.inputs)
        for input, init in zip(self.inputs, self.init_values, strict=True):
            self.require(SCALAR_TENSOR.accepts(init.type), "I2", f"needs initial values of rank 0, not {init.type}")
            self.require_same_element("C2", input, init)
        self.require_in_range("C4", "dimensions", self.dimensions, rank_of(self.inputs[0]))
        self.require_unique("C5", "dimensions", self.dimensions)
        kept = [size for i, size in enumerate(shape_of(self.inputs[0])) if i not in self.dimensions]
        for output in self.outputs:
            self.require_shape("C7", output, kept)

    def verify_regions(self) -> None:
        accumulators = self.require_reducer("C6", "body", self.body, list(map(element_of, self.inputs)))
        for output, element in zip(self.outputs, accumulators, strict=True):
            self.require_element("C8", output, element)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        def pair() -> tuple[OperandRef, OperandRef]:
            parser.expect("(")
            input = parser.operand()
            parser.expect("init")
            parser.expect(":")
            init = parser.operand()
            parser.expect(")")
            return input, init

        inputs, inits = zip(*parser.separated(pair), strict=True)
        applied = _parse_applied(parser) if parser.accept("applies") else None
        for word in ("across", "dimensions", "="):
            parser.expect(word)
        attrs = {"dimensions": INTEGER_LIST.parse(parser), **parser.attr_dict()}
        type = function_type(parser)
        operands = parser.resolve_all(inputs + inits, type.inputs, loc)
        region = _parse_reducer(parser) if applied is None else _applying(applied, type, loc)
        return cls(loc, operands, type.results, attrs, (region,))

    def print(self, printer: Printer) -> str:
        pairs = zip(self.inputs, self.init_values, strict=True)
        head = ", ".join(f"({printer.name(input)} init: {printer.name(init)})" for input, init in pairs)
        type = FunctionType(self.operand_types, self.result_types)
        tail = f"across dimensions = {list(self.dimensions)}{printer.attr_dict(self, ('dimensions',))} : {type}"
        if (op := self.applied) is not None and element_of(op.result) is element_of(self.inputs[0]):
            return f"{head} applies {op.name} {tail}"
        arguments, half = self.body.entry.args, len(self.outputs)
        reducer = " ".join(f"({printer.arguments(arguments[i::half])})" for i in range(half))
        return f"{head} {tail}\n{printer.indent} reducer{reducer} {printer.region(self.body, arguments=False)}"


def _parse_applied(parser: Parser) -> type[Operation]:
    definition = OPS.get(parser.token)
    if definition is None or not issubclass(definition, BinaryOp):
        raise parser.expected("a binary op such as stablehlo.add", follows=False)
    parser.advance()
    return definition


def _applying(definition: type[Operation], type: FunctionType, loc: Location) -> Region:
    element = scalar_tensor(scalar_of(type.inputs[0]))
    builder = Builder(loc, Block((element, element)))
    builder.insert(ReturnOp(loc, (builder.like(definition, *builder.block.args),)))
    return Region(builder.block)


def _parse_reducer(parser: Parser) -> Region:
    """`reducer(%a0: t0, %b0: t0) (%a1: t1, %b1: t1) {...}`. The block takes all the a's, and then all the b's."""
    firsts: list[Argument] = []
    seconds: list[Argument] = []
    parser.expect("reducer")
    while parser.accept("("):
        firsts.append(parser.argument())
        parser.expect(",")
        seconds.append(parser.argument())
        parser.expect(")")
    return parser.region(firsts + seconds)


class BatchNormOp(HloOp):
    operand = Operand(FLOAT_TENSOR)
    scale = Operand(_FEATURES)
    epsilon = Attr(Instance(FloatAttr, "an f32", lambda attr: attr.type is F32))
    feature_index = Attr(I64_ATTR)

    def require_features(self, **constraints: str) -> None:
        """Checks the first two constraints, and that the named values have one element for each feature."""
        self.require_in_range("C1", "feature_index", [self.feature_index], rank_of(self.operand))
        self.require_same_element("C2", *self.operands, *self.results)
        features = shape_of(self.operand)[self.feature_index]
        for name, constraint in constraints.items():
            self.require_shape(constraint, getattr(self, name), [features], f"'{name}'")


class BatchNormInferenceOp(BatchNormOp, name="stablehlo.batch_norm_inference"):
    """Normalizes each feature with a given mean and variance."""

    offset = Operand(_FEATURES)
    mean = Operand(_FEATURES)
    variance = Operand(_FEATURES)
    result = Result(FLOAT_TENSOR)

    def verify(self) -> None:
        self.require_features(scale="C3", offset="C4", mean="C5", variance="C6")
        self.require_same_type("C7", self.operand, self.result)


class BatchNormTrainingOp(BatchNormOp, name="stablehlo.batch_norm_training"):
    """Normalizes each feature with its own mean and variance, and gives those too."""

    offset = Operand(_FEATURES)
    output = Result(FLOAT_TENSOR)
    batch_mean = Result(_FEATURES)
    batch_var = Result(_FEATURES)

    def verify(self) -> None:
        self.require_features(scale="C3", offset="C4", batch_mean="C5", batch_var="C6")
        self.require_same_type("C7", self.operand, self.output)


class BatchNormGradOp(BatchNormOp, name="stablehlo.batch_norm_grad"):
    """The gradients of batch_norm_training."""

    mean = Operand(_FEATURES)
    variance = Operand(_FEATURES)
    grad_output = Operand(FLOAT_TENSOR)
    grad_operand = Result(FLOAT_TENSOR)
    grad_scale = Result(_FEATURES)
    grad_offset = Result(_FEATURES)

    def verify(self) -> None:
        self.require_features(scale="C5", mean="C4", variance="C4", grad_scale="C4", grad_offset="C4")
        self.require_same_shape("C3", self.operand, self.grad_output, self.grad_operand)
