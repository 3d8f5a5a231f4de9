"""The greedy driver, with patterns made for the test."""

import cProfile
import pstats

import pytest

from lowerdeck.dialects import arith
from lowerdeck.passes.base import Context
from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.rewrite.greedy import GreedyPatterns, GreedyRewriter
from lowerdeck.syntax.printer import PrintOptions, print_module
from passes.rewrites import function
from support import parsed, transform


def rewritten(body, patterns):
    module = parsed(function(body))
    GreedyRewriter(module.children()[0], patterns).run()
    return print_module(module, PrintOptions())


def test_patterns_are_tried_in_order_and_new_ops_are_visited():
    patterns, tried = GreedyPatterns(), []

    @patterns.on(arith.MulIOp)
    def declines(op, rewriter):
        tried.append("declines")

    @patterns.on(arith.MulIOp)
    def doubles(op, rewriter):
        tried.append("doubles")
        return rewriter.like(arith.AddIOp, op.operands[0], op.operands[0])

    @patterns.on(arith.AddIOp)
    def shifts(op, rewriter):
        return rewriter.like(arith.ShLIOp, op.operands[0], arith.constant(rewriter, 1, op.results[0].type))

    after = "%c = arith.constant 1 : i32\n%r = arith.shli %a, %c : i32\nreturn %r : i32"
    assert rewritten("%r = arith.muli %a, %b : i32\nreturn %r : i32", patterns) == transform(function(after), "")
    assert tried == ["declines", "doubles"]


def test_an_edit_revisits_the_ops_that_it_touches():
    patterns = GreedyPatterns()

    @patterns.on(arith.XOrIOp)
    def bypasses(op, rewriter):
        if op.operands[0].op is not None:
            rewriter.set_operands(op, op.operands[0].op.operands)

    before = """
      %x = arith.muli %a, %b : i32
      %y = arith.addi %x, %b : i32
      %r = arith.xori %y, %a : i32
      return %r : i32"""
    # The xor walks up to the arguments, and the ops that it leaves unused are erased.
    assert rewritten(before, patterns) == transform(function("%r = arith.xori %a, %b : i32\nreturn %r : i32"), "")


def nest(depth):
    opening = "".join(
        f"%r{i} = scf.for %i{i} = %c0 to %n step %c1 iter_args(%v{i + 1} = %v{i}) -> index {{\n"
        f"%t{i} = arith.muli %v{i + 1}, %i{i} : index\n"
        for i in range(depth)
    )
    sums = "".join(f"%s{i + 1} = arith.addi %s{i}, %v{depth} : index\n" for i in range(depth))
    closing = "".join(f"}}\nscf.yield %r{i} : index\n" for i in range(depth - 1, 0, -1))
    return f"""func.func @f(%v0: index, %n: index, %s0: index, %m: memref<?xindex>) -> index {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %x = affine.load %m[%n] : memref<?xindex>
      {opening}{sums}scf.yield %v{depth} : index\n{closing}}}
      return %r0 : index }}"""


@pytest.mark.parametrize("name", ["canonicalize", "loop-invariant-code-motion"])
def test_work_on_a_nest_is_linear_in_its_depth(name):
    def calls(depth):
        module, profile = parsed(nest(depth)), cProfile.Profile()
        profile.runcall(PASSES[name]().run, module, Context())
        return pstats.Stats(profile).total_calls

    assert calls(80) < 4.3 * calls(20)
