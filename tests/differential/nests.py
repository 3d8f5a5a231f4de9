"""Seeded random loop nests on buffers, whose results depend on the order of every conflicting pair of accesses."""

import random
from typing import NamedTuple

SIZE = 24
GRID = f"memref<{SIZE}x{SIZE}xi32>"
VIEW = f"memref<20x20xi32, strided<[{SIZE}, 1], offset: {SIZE + 1}>>"
SIGNATURE = f"({GRID}, {GRID}, index) -> i32"
MAX_N = 7


class Variable(NamedTuple):
    name: str
    high: int  # it lies in 0..high


class Nests:
    """Writes one function. It repeats its own bounds and subscripts, so that many transforms are legal."""

    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0
        self.buffers = ["%a", "%b", "%t", "%u"] + ["%view"] * (rng.random() < 0.15)
        self.tame = rng.choice([0.6, 0.85, 0.95])
        self.usual_bound = rng.choice([("4", 3), ("6", 5), ("7", 6), ("%n", MAX_N - 1)])

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def define(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def is_tame(self):
        return self.rng.random() < self.tame

    def subscript(self, variables, usual):
        if not variables:
            return str(self.rng.randrange(3))
        if self.is_tame():
            return usual.name
        one, other = self.rng.choice(variables), self.rng.choice(variables)
        forms = [
            *(one.name, f"{one.name} + 1", f"{one.name} + 2", f"-{one.name} + {one.high}", f"{one.name} * 2"),
            *(f"{one.name} + {other.name}", f"{one.name} floordiv 2", f"{one.name} mod 3", "0", "1"),
            *(f"{one.name} + symbol(%n)", f"({one.name} * symbol(%n)) mod 5", f"{one.name} ceildiv 3"),
        ]
        return self.rng.choice(forms)

    def place(self, variables, buffer):
        usual = [variables[0], variables[min(1, len(variables) - 1)]] if variables else [None, None]
        if not self.is_tame():
            usual.reverse()
        first, second = (self.subscript(variables, each) for each in usual)
        type = VIEW if buffer == "%view" else GRID
        return f"{buffer}[{first}, {second}] : {type}"

    def mix(self, one, other):
        return self.define(f"arith.addi {self.define(f'arith.muli {one}, %c3 : i32')}, {other} : i32")

    def statement(self, variables, values, target):
        rng = self.rng
        value = rng.choice(values)
        if variables and rng.random() < 0.5:
            value = self.mix(value, self.define(f"arith.index_cast {rng.choice(variables).name} : index to i32"))
        for _ in range(rng.choice([0, 1, 1, 2])):
            value = self.mix(value, self.define(f"affine.load {self.place(variables, rng.choice(self.buffers))}"))
        if rng.random() < 0.04:
            place = self.place(variables, target)
            vector = self.define(f"vector.broadcast {value} : i32 to vector<2xi32>")
            self.lines.append(f"affine.vector_store {vector}, {place}, vector<2xi32>")
        elif rng.random() < 0.03:
            self.lines.append(f"func.call @bump({rng.choice(self.buffers[:4])}) : ({GRID}) -> ()")
        else:
            self.lines.append(f"affine.store {value}, {self.place(variables, target)}")
        values.append(value)

    def bounds(self, variables):
        upper, high = self.usual_bound
        if self.is_tame():
            return f"0 to {upper}", high
        choices = [
            ("1 to 6", 5),
            ("0 to 8 step 2", 7),
            ("1 to %n step 3", 6),
            ("0 to 1", 0),
            ("3 to 3", 2),
            ("2 to 8", 7),
        ]
        choices += [
            ("0 to 3", 2),
            ("max affine_map<()[s] -> (1, s - 3)>()[%n] to min affine_map<()[s] -> (s, 5)>()[%n]", 4),
        ]
        for outer in variables[-1:]:
            choices += [
                (f"affine_map<(d) -> (d)>({outer.name}) to 6", 5),
                (f"0 to affine_map<(d) -> (d)>({outer.name})", 7),
            ]
        return self.rng.choice(choices)

    def loop(self, variables, values, target, depth):
        rng, (bounds, high) = self.rng, self.bounds(variables)
        inner = [*variables, Variable(self.name(), high)]
        head = f"affine.for {inner[-1].name} = {bounds}"
        if rng.random() < 0.85:
            self.lines.append(f"{head} {{")
            self.body(inner, list(values), target, depth - 1)
        else:
            carried = self.name()
            result = self.define(f"{head} iter_args({carried} = {rng.choice(values)}) -> i32 {{")
            visible = [*values, carried] if rng.random() < 0.3 else list(values)
            self.body(inner, visible, target, depth - 1)
            last = visible[-1]
            new = self.define(f"arith.addi {carried}, {last} : i32") if rng.random() < 0.7 else self.mix(carried, last)
            self.lines.append(f"affine.yield {new} : i32")
            values.append(result)
        self.lines.append("}")

    def body(self, variables, values, target, depth):
        rng = self.rng
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            target = target if self.is_tame() else rng.choice(self.buffers)
            if depth and rng.random() < 0.85:
                self.loop(variables, values, target, depth)
            elif rng.random() < 0.1:
                relation = rng.choice([">=", "=="])
                self.lines.append(f"affine.if affine_set<(d) : (d - 2 {relation} 0)>({rng.choice(variables).name}) {{")
                self.statement(variables, list(values), target)
                self.lines.append("} else {")
                self.statement(variables, list(values), rng.choice(self.buffers))
                self.lines.append("}")
            else:
                self.statement(variables, values, target)

    def rectangle(self, uppers):
        variables = [Variable(self.name(), MAX_N - 1 if upper == "%n" else upper - 1) for upper in uppers]
        self.lines += [
            f"affine.for {each.name} = 0 to {upper} {{" for each, upper in zip(variables, uppers, strict=True)
        ]
        return variables

    def producer_and_consumer(self, values):
        """The consumer reads a transpose, a reshape, a part or a stencil of what the producer writes."""
        rng, rows, columns = self.rng, *self.rng.choices([2, 3, 4, 6], k=2)
        is_temporary = rng.random() < 0.5
        buffer = self.define(f"memref.alloca() : {GRID}") if is_temporary else rng.choice(self.buffers[:4])
        i, j = variables = self.rectangle([rows, columns])
        seed = self.mix(*(self.define(f"arith.index_cast {each.name} : index to i32") for each in variables))
        value = self.mix(seed, self.define(f"affine.load {self.place(variables, rng.choice(self.buffers))}"))
        self.lines.append(f"affine.store {value}, {buffer}[{i.name}, {j.name}] : {GRID}")
        if not self.is_tame():
            self.statement(variables, [value], rng.choice(self.buffers))
        self.lines.append("}}")
        shapes = [
            ([columns, rows], ["{1}, {0}"]),
            ([rows * columns], [f"{{0}} floordiv {columns}, {{0}} mod {columns}"]),
            ([rows * columns], [f"{{0}} mod {rows}, {{0}} floordiv {rows}"]),
            ([rows, columns], [f"-{{0}} + {rows - 1}, {{1}}"]),
            ([rows - 1, columns], ["{0} + 1, {1}"]),
            ([rows - 1, columns - 1], ["{0}, {1} + 1", "{0} + 1, {1}"]),
            ([rows // 2, columns], ["{0} * 2, {1}", "{0} * 2 + 1, {1}"]),
            ([rows * 2, columns], ["{0} floordiv 2, {1}"]),
            (["%n", rows, columns], ["{1}, {2}"]),
        ]
        uppers, reads = rng.choice(shapes)
        variables = self.rectangle(uppers)
        value = rng.choice(values)
        for read in reads:
            subscripts = read.format(*(each.name for each in variables))
            value = self.mix(value, self.define(f"affine.load {buffer}[{subscripts}] : {GRID}"))
        first, last = variables[0].name, variables[-1].name
        self.lines.append(
            f"affine.store {value}, {rng.choice(self.buffers[:4])}[{first} mod 16, {last} mod 9] : {GRID}"
        )
        self.lines.append("}" * len(uppers))

    def function(self, name):
        rng, values = self.rng, ["%c3"]
        for _ in range(rng.randint(2, 4)):
            if rng.random() < 0.25:
                self.producer_and_consumer(values)
            else:
                self.loop([], values, rng.choice(self.buffers), rng.choice([1, 2, 2, 2, 3]))
            if rng.random() < 0.15:
                self.statement([], values, rng.choice(self.buffers))
        total = values[0]
        for value in [*values[1:], *(self.define(f"func.call @hash({b}) : ({GRID}) -> i32") for b in ("%t", "%u"))]:
            total = self.mix(total, value)
        return f"""func.func @{name}(%a: {GRID}, %b: {GRID}, %n: index) -> i32 {{
            %c3 = arith.constant 3 : i32
            %t = memref.alloca() : {GRID}
            %u = memref.alloca() : {GRID}
            memref.copy %a, %t : {GRID} to {GRID}
            memref.copy %b, %u : {GRID} to {GRID}
            %view = memref.subview %t[1, 1] [20, 20] [1, 1] : {GRID} to {VIEW}
            {chr(10).join(self.lines)}
            return {total} : i32
        }}"""


FLAT = f"memref<{SIZE * SIZE}xi32>"
_EACH_ELEMENT = f"""
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = arith.constant {SIZE * SIZE} : index
  %odd = arith.constant 1103515245 : i32
  %flat = memref.collapse_shape %m [[0, 1]] : {GRID} into {FLAT}
  %r = scf.for %i = %c0 to %end step %c1 iter_args(%s = %odd) -> i32"""
SUPPORT = f"""
func.func @fill(%m: {GRID}) {{ {_EACH_ELEMENT} {{
    %next = arith.muli %s, %odd : i32
    memref.store %next, %flat[%i] : {FLAT}
    scf.yield %next : i32
  }}
  return
}}
func.func @hash(%m: {GRID}) -> i32 {{ {_EACH_ELEMENT} {{
    %scaled = arith.muli %s, %odd : i32
    %x = memref.load %flat[%i] : {FLAT}
    %next = arith.addi %scaled, %x : i32
    scf.yield %next : i32
  }}
  return %r : i32
}}
func.func @bump(%m: {GRID}) {{
  %x = affine.load %m[1, 1] : {GRID}
  %y = arith.addi %x, %x : i32
  affine.store %y, %m[2, 2] : {GRID}
  return
}}
"""


def program(seed, functions):
    """A module whose @main prints a line of hashes for each call. Some calls pass one buffer twice."""
    rng, calls = random.Random(seed), []
    bodies = [Nests(rng).function(f"f{number}") for number in range(functions)]
    for number in range(functions):
        second = "%a" if rng.random() < 0.15 else "%b"
        for n in (rng.randrange(3), rng.randint(4, MAX_N)):
            tag = f"{number}_{n}"
            calls.append(f"""
              func.call @fill(%a) : ({GRID}) -> ()
              func.call @fill(%b) : ({GRID}) -> ()
              func.call @bump(%b) : ({GRID}) -> ()
              %n{tag} = arith.constant {n} : index
              %r{tag} = func.call @f{number}(%a, {second}, %n{tag}) : {SIGNATURE}
              %a{tag} = func.call @hash(%a) : ({GRID}) -> i32
              %b{tag} = func.call @hash(%b) : ({GRID}) -> i32
              %all{tag} = vector.from_elements %r{tag}, %a{tag}, %b{tag} : vector<3xi32>
              vector.print %all{tag} : vector<3xi32>""")
    grids = [f"{name} = memref.alloca() : {GRID}" for name in ("%a", "%b")]
    return "\n".join([SUPPORT, *bodies, "func.func @main() {", *grids, *calls, "return", "}"])
