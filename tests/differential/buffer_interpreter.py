"""Runs a bufferized tensor program with NumPy arrays as its buffers. It is many times quicker than compiling it.

It knows only the ops that the random tensor programs lower to. Constants, and arguments if asked, are read-only.
"""

import operator

import numpy as np

from lowerdeck.dialects import linalg
from lowerdeck.dialects.branches import BranchLike
from lowerdeck.ir.symbols import SymbolTable
from support import wrapped

GARBAGE = -7777
ARITHMETIC = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "remui": operator.mod}
COMPARISONS = {"eq": operator.eq, "ult": operator.lt}


class Interpreter:
    def __init__(self, module):
        self.symbols = SymbolTable(module)

    def call(self, name, *arguments):
        return self.region(self.symbols.get(name).body, {}, arguments)

    def region(self, region, env, arguments=()):
        block = region.entry
        while True:
            env.update(zip(block.args, arguments, strict=True))
            for op in block.ops[:-1]:
                results = self.op(op, env, *(env[operand] for operand in op.operands))
                if op.results:
                    env.update(zip(op.results, results if isinstance(results, list) else [results], strict=True))
            end = block.terminator
            if not isinstance(end, BranchLike):
                return [env[operand] for operand in end.operands]
            block, passed = end.edges[len(end.edges) > 1 and not env[end.operands[0]]]
            arguments = [env[value] for value in passed]

    def op(self, op, env, *operands):
        dialect, name = op.name.split(".")
        if isinstance(op, linalg.Structured):
            return self.structured(op, env, operands)
        if name in ARITHMETIC:
            return wrapped(ARITHMETIC[name](*operands))
        return getattr(self, f"{dialect}_{name}")(op, env, *operands)

    def structured(self, op, env, operands):
        maps = op.maps()
        for trip in np.ndindex(operands[-1].shape):
            places = [tuple(map.apply(trip)) for map in maps]
            elements = [each.item(at) if at else each for each, at in zip(operands, places, strict=True)]
            for output, element in zip(operands[op.input_count :], self.region(op.body, env, elements), strict=True):
                output[trip] = element

    def arith_constant(self, op, env):
        return op.value.value

    def arith_cmpi(self, op, env, lhs, rhs):
        return COMPARISONS[op.predicate](lhs, rhs)

    def arith_select(self, op, env, condition, if_true, if_false):
        return if_true if condition else if_false

    def func_call(self, op, env, *arguments):
        return self.call(op.callee, *arguments)

    def memref_alloc(self, op, env, *sizes):
        given = iter(sizes)
        return np.full([next(given) if size is None else size for size in op.type.shape], GARBAGE, np.int32)

    def memref_get_global(self, op, env):
        array = np.array(self.symbols.get(op.global_name).initial_value.array)
        array.flags.writeable = False
        return array

    def memref_load(self, op, env, buffer, *indices):
        return buffer.item(indices)

    def memref_store(self, op, env, element, buffer, *indices):
        buffer[indices] = element

    def memref_dim(self, op, env, buffer, dimension):
        return buffer.shape[dimension]

    def memref_copy(self, op, env, source, target):
        assert source.__array_interface__ == target.__array_interface__ or not np.shares_memory(source, target)
        target[...] = source

    def memref_subview(self, op, env, source, *_):
        lists = (
            [env.get(item, item) for item in each] for each in (op.mixed_offsets, op.mixed_sizes, op.mixed_strides)
        )
        part = source[tuple(slice(at, at + size * step, step) for at, size, step in zip(*lists, strict=True))]
        return self.view(part.reshape([part.shape[dimension] for dimension in op.kept_dimensions], copy=False), op)

    def memref_cast(self, op, env, source):
        return self.view(source, op)

    def memref_expand_shape(self, op, env, source):
        return self.view(source.reshape(op.type.shape, copy=False), op)

    memref_collapse_shape = memref_expand_shape

    def view(self, array, op):
        """What the type claims of the layout must be so."""
        type = op.results[0].type
        start = array.ctypes.data - (array if array.base is None else array.base).ctypes.data
        claimed = (type.strided.offset, *type.strided.strides)
        assert all(due in (None, actual // 4) for due, actual in zip(claimed, (start, *array.strides), strict=True))
        return array

    def vector_transfer_read(self, op, env, buffer, start, padding):
        return buffer[start : start + 4].copy()

    def vector_transfer_write(self, op, env, lanes, buffer, start):
        buffer[start : start + 4] = lanes

    def scf_if(self, op, env, condition):
        return self.region(op.regions[not condition], env)

    def scf_for(self, op, env, *_):
        (each,), values = op.ranges(), [env[carried.init.value] for carried in op.carried()]
        for trip in range(env.get(each.upper, each.upper)):
            values = self.region(op.body, env, [trip, *values])
        return values

    affine_for = scf_forall = scf_for

    def scf_while(self, op, env, *values):
        while True:
            goes_on, *values = self.region(op.before, env, values)
            if not goes_on:
                return values
            values = self.region(op.after, env, values)
