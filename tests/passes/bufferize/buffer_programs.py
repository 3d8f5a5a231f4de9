"""Seeded random programs that pass memrefs through branches, loops, selects, views and calls, and free none."""

import random

T, STATE = "!t", "memref<2xi64>"
CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(4))


def types(count):
    return ", ".join([T] * count)


class Function:
    def __init__(self, rng, callees, writes):
        self.rng, self.callees, self.writes, self.lines, self.count = rng, callees, writes, [], 0

    def name(self, prefix="%v"):
        self.count += 1
        return f"{prefix}{self.count}"

    def value(self, text):
        return self.values(1, text)[0]

    def values(self, count, text):
        names = [self.name() for _ in range(count)]
        self.lines.append(f"{', '.join(names)} = {text}")
        return names

    def pick(self, pool, count=1):
        return [self.rng.choice(pool[-3:] if self.rng.random() < 0.6 else pool) for _ in range(count)]

    def passed(self, pool, count, *first):
        kinds = ["index"] * len(first) + [T] * count
        return f"{', '.join([*first, *self.pick(pool, count)])} : {', '.join(kinds)}"

    def number(self):
        return self.value(f"func.call @next(%state) : ({STATE}) -> i64")

    def condition(self):
        return self.value(f"arith.trunci {self.number()} : i64 to i1")

    def small(self):
        return self.value(f"arith.remui {self.value(f'arith.index_cast {self.number()} : i64 to index')}, %c3 : index")

    def body(self, pool, depth, *, blocks=False):
        pool = list(pool)
        simple = [self.alloc] * 3 + [self.read] * 2 + [self.select, self.view, self.call, self.other]
        nested = [self.choice, self.choice, self.counted, self.loop, self.region] * (depth > 0)
        kinds = simple + nested + [self.diamond, self.cycle] * 2 * (blocks and depth > 0)
        for _ in range(self.rng.randint(1, 2 + 2 * depth)):
            pool += self.rng.choice(kinds)(pool, depth - 1)
        return pool

    def alloc(self, pool, depth):
        new = self.value(f"memref.alloc() : {T}")
        self.lines.append(f"memref.store {self.number()}, {new}[%c0] : {T}")
        return [new]

    def other(self, pool, depth):
        if self.rng.random() < 0.5:
            return [self.value(f"memref.get_global @table : {T}")]
        return [self.value(f"bufferization.clone {self.pick(pool)[0]} : {T} to {T}")]

    def read(self, pool, depth):
        (buffer,) = self.pick(pool)
        self.mix(self.value(f"memref.load {buffer}[%c0] : {T}"))
        if self.writes:
            self.lines.append(f"memref.store {self.number()}, {buffer}[%c0] : {T}")
        return []

    def mix(self, number):
        self.lines.append(f"func.call @mix(%state, {number}) : ({STATE}, i64) -> ()")

    def select(self, pool, depth):
        return [self.value(f"arith.select {self.condition()}, {', '.join(self.pick(pool, 2))} : {T}")]

    def view(self, pool, depth):
        other = self.rng.choice(["memref<*xi64>", "memref<?xi64, strided<[?], offset: ?>>"])
        there = [self.value(f"memref.cast {each} : {T} to {other}") for each in self.pick(pool, 2)]
        if self.rng.random() < 0.5:
            there = [self.value(f"arith.select {self.condition()}, {', '.join(there)} : {other}")]
        return [self.value(f"memref.cast {there[0]} : {other} to {T}")]

    def call(self, pool, depth):
        if not self.callees:
            return []
        name, count = self.rng.choice(self.callees)
        arguments, type = ", ".join(self.pick(pool, 2)), f"({STATE}, {types(2)}) -> ({types(count)})"
        if self.rng.random() < 0.1:
            name = self.value(f"func.constant {name} : {type}")
        return self.values(count, f"func.call{'_indirect' * (name[0] == '%')} {name}(%state, {arguments}) : {type}")

    def yields(self, pool, depth, count, closing="}", **options):
        self.lines.append(f"scf.yield {self.passed(self.body(pool, depth, **options), count)}\n{closing}")

    def choice(self, pool, depth):
        count = self.rng.randint(1, 3)
        if self.rng.random() < 0.7:
            results = self.values(count, f"scf.if {self.condition()} -> ({types(count)}) {{")
            self.yields(pool, depth, count, "} else {")
        else:
            results = self.values(count, f"scf.index_switch {self.small()} -> {types(count)} case 0 {{")
            self.yields(pool, depth, count, "} default {")
        self.yields(pool, depth, count)
        return results

    def region(self, pool, depth):
        results = self.values(2, f"scf.execute_region -> ({types(2)}) {{")
        self.yields(pool, depth + (self.rng.random() < 0.3), 2, blocks=True)
        return results

    def carried(self, pool):
        names = [self.name() for _ in range(self.rng.randint(1, 3))]
        return names, ", ".join(f"{name} = {self.pick(pool)[0]}" for name in names)

    def counted(self, pool, depth):
        names, inits = self.carried(pool)
        trips = self.rng.choice(["%c0", "%c2", self.small()])
        head = f"scf.for {self.name()} = %c0 to {trips} step %c1 iter_args({inits}) -> ({types(len(names))}) {{"
        results = self.values(len(names), head)
        self.yields(pool + names, depth, len(names))
        return results

    def loop(self, pool, depth):
        (names, inits), after = self.carried(pool), [self.name() for _ in range(self.rng.randint(1, 2))]
        results = self.values(len(after), f"scf.while ({inits}) : ({types(len(names))}) -> ({types(len(after))}) {{")
        inner = self.body(pool + names, depth)
        self.lines.append(f"scf.condition({self.condition()}) {self.passed(inner, len(after))}\n}} do {{")
        self.label(self.name("^b"), after)
        self.yields(pool + after, depth, len(names))
        return results

    def label(self, block, names):
        self.lines.append(f"{block}({', '.join(f'{name}: {T}' for name in names)}):")

    def diamond(self, pool, depth):
        side, join, names, own = self.name("^b"), self.name("^b"), [self.name(), self.name()], self.name()
        self.lines.append(
            f"cf.cond_br {self.condition()}, {side}({self.passed(pool, 1)}), {join}({self.passed(pool, 2)})"
        )
        self.label(side, [own])
        self.lines.append(f"cf.br {join}({self.passed(self.body([*pool, own], depth, blocks=True), 2)})")
        self.label(join, names)
        return names

    def cycle(self, pool, depth):
        head, after, names, result = self.name("^b"), self.name("^b"), [self.name(), self.name()], self.name()
        self.lines.append(f"cf.br {head}({self.passed(pool, 2)})")
        self.label(head, names)
        inner = self.body(pool + names, depth, blocks=True)
        self.lines.append(
            f"cf.cond_br {self.condition()}, {head}({self.passed(inner, 2)}), {after}({self.passed(inner, 1)})"
        )
        self.label(after, [result])
        return [*inner[len(pool) :], result]


class TensorFunction(Function):
    def alloc(self, pool, depth):
        return [self.value(f"tensor.splat {self.number()} : {T}")]

    def other(self, pool, depth):
        if self.rng.random() < 0.3:
            return [self.value(f"arith.constant dense<7> : {T}")]
        return [self.value(f"tensor.insert {self.number()} into {self.pick(pool)[0]}[%c0] : {T}")]

    def read(self, pool, depth):
        self.mix(self.value(f"tensor.extract {self.pick(pool)[0]}[%c0] : {T}"))
        return []

    def view(self, pool, depth):
        there = self.value(f"tensor.cast {self.pick(pool)[0]} : {T} to tensor<?xi64>")
        return [self.value(f"tensor.cast {there} : tensor<?xi64> to {T}")]


PRELUDE = f"""
memref.global "private" @table : {STATE} = dense<[7, 8]>
func.func private @next(%state: {STATE}) -> i64 {{
  %a = arith.constant 6364136223846793005 : i64
  %shift = arith.constant 33 : i64
  %old = affine.load %state[0] : {STATE}
  %product = arith.muli %old, %a : i64
  %new = arith.addi %product, %shift : i64
  affine.store %new, %state[0] : {STATE}
  %high = arith.shrui %new, %shift : i64
  return %high : i64
}}
func.func private @mix(%state: {STATE}, %x: i64) {{
  %k = arith.constant 31 : i64
  %sum = affine.load %state[1] : {STATE}
  %scaled = arith.muli %sum, %k : i64
  %new = arith.addi %scaled, %x : i64
  affine.store %new, %state[1] : {STATE}
  return
}}"""


def program(seed, *, writes=False, tensor_size=None):
    """@main takes a state and two memrefs, or tensors of `tensor_size`, and returns a hash of all that it reads.

    With `writes`, old buffers are overwritten, so the hash also tells which memrefs alias, and a clone changes it.
    """
    kind, type = (TensorFunction, f"tensor<{tensor_size}xi64>") if tensor_size else (Function, STATE)
    rng, callees, parts = random.Random(seed), [], [f"{T} = {type}", PRELUDE]
    parameters = f"%state: {STATE}, %a: {T}, %b: {T}"
    for number in range(2):
        function, count = kind(rng, list(callees), writes), rng.randint(1, 3)
        pool = function.body(["%a", "%b"], 1, blocks=True)
        if rng.random() < 0.2:
            results = function.values(count, f"scf.if {function.condition()} -> ({types(count)}) {{")
            function.callees = [(f"@f{number}", count)]
            function.lines.append(f"scf.yield {function.passed(pool + function.call(pool, 0), count)}\n}} else {{")
            function.lines.append(f"scf.yield {function.passed(pool, count)}\n}}")
            pool += results
        head = f"func.func {rng.choice(['private', ''])} @f{number}({parameters}) -> ({types(count)}) {{"
        parts += [head, CONSTANTS, *function.lines, f"return {function.passed(pool, count)}\n}}"]
        callees.append((f"@f{number}", count))
    main = kind(rng, callees, writes)
    pool = ["%a", "%b"]
    for _ in range(2):
        pool = main.body(pool, 2, blocks=True)
        main.read(pool, 0)
    parts += [f"func.func @main({parameters}) -> i64 {{", CONSTANTS, *main.lines]
    return "\n".join([*parts, f"%hash = memref.load %state[%c1] : {STATE}\nreturn %hash : i64\n}}"])
