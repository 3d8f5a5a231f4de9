"""Random kernels with barriers under uniform control flow, each with a NumPy model of all its threads at once."""

import math
from itertools import count

import numpy as np

SHARED = "memref<128xi32, #gpu.address_space<workgroup>>"
PRIVATE = "memref<4xi32, #gpu.address_space<private>>"
CLAUSES = f"workgroup(%shared: {SHARED}) private(%private: {PRIVATE})"
PRELUDE = f"""
func.func @exchange(%shared: {SHARED}, %mine: index, %other: index, %value: i32) -> i32 {{
  memref.store %value, %shared[%mine] : {SHARED}
  gpu.barrier
  %got = memref.load %shared[%other] : {SHARED}
  gpu.barrier
  return %got : i32
}}"""
_OPERATIONS = {"addi": np.add, "subi": np.subtract, "muli": np.multiply, "xori": np.bitwise_xor}


class RandomKernel:
    """A scope maps each i32 value's name to whether it is uniform. A model is a list of functions of (values, mask)."""

    def __init__(self, rng, grid, block):
        self.rng, self.numbers, self.lines = rng, count(), []
        self.blocks, self.threads = math.prod(grid), math.prod(block)
        self.lines.append("%bi = arith.index_cast %b : index to i32\n%ni = arith.index_cast %n : index to i32")
        self.lines += [f"memref.store %gi, %private[%c{slot}] : {PRIVATE}" for slot in range(4)]
        scope = {"%ti": False, "%gi": False, "%bi": True, "%i3": True, "%i5": True}
        self.model = []
        self.loop(scope, self.model, depth=3, together=True)  # Its results are uniform, or not, and cannot be hoisted.
        self.model += self.statements(scope, depth=0, together=True, size=8)
        self.result = "%ti"
        for name in list(scope):
            mixed = self.binary("muli", self.result, "%i5", self.model)
            self.result = self.binary("addi", mixed, name, self.model)
        self.body = "\n".join(self.lines)

    def expected(self):
        ids = np.arange(self.blocks * self.threads, dtype=np.uint32).reshape(self.blocks, self.threads)
        values = {"%gi": ids, "%ti": ids % self.threads, "%bi": ids // self.threads, "%i3": ids * 0 + 3}
        values |= {"%i5": ids * 0 + 5, "private": np.stack([ids] * 4)}
        _run(self.model, values, np.ones(ids.shape, bool))
        return values[self.result].view(np.int32).ravel().tolist()

    def emit(self, text):
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def binary(self, operation, a, b, model):
        name = self.emit(f"arith.{operation} {a}, {b} : i32")
        model.append(lambda v, _: v.update({name: _OPERATIONS[operation](v[a], v[b])}))
        return name

    def pick(self, scope, uniform=False):
        names = [name for name, is_uniform in scope.items() if is_uniform or not uniform]
        return self.rng.choice(names[-4:] if self.rng.random() < 0.5 else names)

    def index(self, value, modulus):
        return self.emit(f"arith.index_cast {self.emit(f'arith.remui {value}, {modulus} : i32')} : i32 to index")

    def statements(self, scope, depth, together, size):
        model = []
        kinds = [self.arithmetic] * 4 + [self.private] + [self.exchange, self.barrier, self.barrier] * together
        for _ in range(size):
            if depth < 2 and self.rng.random() < 0.3:
                self.rng.choice([self.loop, self.branch])(scope, model, depth + 1, together)
            else:
                self.rng.choice(kinds)(scope, model)
        return model

    def arithmetic(self, scope, model):
        a, b = (self.pick(scope, self.rng.random() < 0.4) for _ in range(2))
        scope[self.binary(self.rng.choice(list(_OPERATIONS)), a, b, model)] = scope[a] and scope[b]

    def barrier(self, scope, model):
        self.lines.append("gpu.barrier")

    def private(self, scope, model):
        where, new = self.pick(scope), self.pick(scope)
        slot = self.index(where, "%i4")
        old = self.emit(f"memref.load %private[{slot}] : {PRIVATE}")
        self.lines.append(f"memref.store {new}, %private[{slot}] : {PRIVATE}")
        scope[old] = False

        def swap(v, mask):
            slots = (v[where] % 4)[None]
            v[old] = np.take_along_axis(v["private"], slots, 0)[0]
            np.put_along_axis(v["private"], slots, np.where(mask, v[new], v[old])[None], 0)

        model.append(swap)

    def exchange(self, scope, model):
        source, value = self.pick(scope), self.pick(scope)
        other = self.index(source, "%ni")
        if self.rng.random() < 0.5:
            got = self.emit(
                f"func.call @exchange(%shared, %t, {other}, {value}) : ({SHARED}, index, index, i32) -> i32"
            )
        else:
            self.lines += [f"memref.store {value}, %shared[%t] : {SHARED}", "gpu.barrier"]
            got = self.emit(f"memref.load %shared[{other}] : {SHARED}")
            self.lines.append("gpu.barrier")
        scope[got] = False
        model.append(lambda v, _: v.update({got: np.take_along_axis(v[value], v[source] % self.threads, 1)}))

    def nested(self, scope, depth, together):
        """A region that yields a value which is uniform if the control is, and any other."""
        model = self.statements(scope, depth, together, size=3)
        yielded = self.pick(scope, uniform=True), self.pick(scope)
        self.lines.append(f"scf.yield {', '.join(yielded)} : i32, i32")
        return model, yielded

    def results(self, scope, stem, is_uniform):
        scope.update({f"{stem}#0": is_uniform, f"{stem}#1": False})
        return f"{stem}#0", f"{stem}#1"

    def branch(self, scope, model, depth, together):
        a, b = (self.pick(scope, uniform=self.rng.random() < 0.7) for _ in range(2))
        is_uniform, stem = scope[a] and scope[b], f"%r{next(self.numbers)}"
        self.lines.append(f"{stem}:2 = scf.if {self.emit(f'arith.cmpi ule, {a}, {b} : i32')} -> (i32, i32) {{")
        first, if_true = self.nested(dict(scope), depth, together and is_uniform)
        self.lines.append("} else {")
        second, if_false = self.nested(dict(scope), depth, together and is_uniform)
        self.lines.append("}")
        results = self.results(scope, stem, is_uniform and together)

        def choose(v, mask):
            holds = v[a] <= v[b]
            _run(first, v, mask & holds)
            _run(second, v, mask & ~holds)
            v.update({r: np.where(holds, v[x], v[y]) for r, x, y in zip(results, if_true, if_false, strict=True)})

        model.append(choose)

    def loop(self, scope, model, depth, together):
        bound, initial = self.pick(scope, self.rng.random() < 0.7), (self.pick(scope, True), self.pick(scope))
        is_uniform, stem = scope[bound], f"%r{next(self.numbers)}"
        trips, counter, carried = self.emit(f"arith.remui {bound}, %i4 : i32"), f"{stem}i", (f"{stem}u", f"{stem}v")
        arguments = ", ".join(map(" = ".join, zip(carried, initial, strict=True)))
        self.lines.append(f"{stem}:2 = scf.for {counter} = %i0 to {trips} step %i1 iter_args({arguments})")
        self.lines.append("-> (i32, i32) : i32 {")
        together = together and is_uniform
        body, yielded = self.nested(
            {**scope, counter: together, carried[0]: together, carried[1]: False}, depth, together
        )
        self.lines.append("}")
        results = self.results(scope, stem, together)

        def repeat(v, mask):
            current = [v[name] for name in initial]
            for trip in range(3):
                going = trip < v[bound] % 4
                v.update({counter: v[bound] * 0 + trip, **dict(zip(carried, current, strict=True))})
                _run(body, v, mask & going)
                current = [np.where(going, v[name], old) for name, old in zip(yielded, current, strict=True)]
            v.update(zip(results, current, strict=True))

        model.append(repeat)


def _run(model, values, mask):
    for step in model:
        step(values, mask)
