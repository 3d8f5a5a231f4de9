"""Upstream's passes that make one math op of two, or a cheaper one of a power."""

from __future__ import annotations

from lowerdeck.dialects import arith, math
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, PatternPass
from lowerdeck.passes.numerics.approximate import has_fixed_shape, replace_by_products, splat_number
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

_MAX_INTEGER_FACTORS = 3


def _uplift(op: arith.AddFOp, rewriter: Rewriter) -> Replacement:
    for product, addend in (op.operands, op.operands[::-1]):
        if isinstance(mul := product.op, arith.MulFOp) and "contract" in (flags := op.fastmath & mul.fastmath):
            fused = rewriter.build(math.FmaOp, a=mul.lhs, b=mul.rhs, c=addend, fastmath=flags)
            op.replace(fused.results)
            if not product.uses:
                mul.erase()
            break
    return None


class UpliftToFma(PatternPass, name="math-uplift-to-fma"):
    """Makes a math.fma of a product and a sum that both have the flag `contract`."""

    patterns = Patterns[Rewriter]({arith.AddFOp: _uplift})


class FuseSinCos(Pass, name="math-sincos-fusion"):
    """Makes a math.sincos of the sine and the cosine of one value, in one block and with the same flags."""

    def run(self, root: Operation, context: Context) -> None:
        waiting: dict[object, Operation] = {}
        for op in root.walk():
            if isinstance(op, math.SinOp | math.CosOp):
                key = op.parent, op.operand, op.fastmath
                if type(first := waiting.setdefault(key, op)) is not type(op):
                    both = Builder.ahead_of(first).build(math.SincosOp, operand=op.operand, fastmath=op.fastmath)
                    for each in (waiting.pop(key), op):
                        each.replace([both.sin if isinstance(each, math.SinOp) else both.cos])


class SimplifyPowers(Pass, name="test-math-algebraic-simplification"):
    """Rewrites powers with a small constant exponent as products and square roots."""

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if isinstance(op, math.PowFOp | math.FPowIOp) and has_fixed_shape(op):
                replace_by_products(op)
            elif isinstance(op, math.IPowIOp) and has_fixed_shape(op):
                _multiply_out(op)


def _multiply_out(op: math.IPowIOp) -> None:
    count = splat_number(op.rhs)
    if isinstance(count, int) and 0 <= count <= _MAX_INTEGER_FACTORS:
        e = FormulaEmitter(Builder.ahead_of(op))
        product = op.lhs if count else e.beside(op.lhs, 1)
        for _ in range(count - 1):
            product = e.apply(arith.MulIOp, product, op.lhs)
        op.replace([product])
