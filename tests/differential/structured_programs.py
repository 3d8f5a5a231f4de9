"""Seeded random programs with every kind of control flow. They end, and have no undefined behaviour."""

import copy
import itertools
import random
from dataclasses import dataclass, field

BUFFER = "memref<4xi32>"
SIGNATURE = f"(i32, i32, index, {BUFFER}) -> i32"
CARRIED = "i32, i32, i32"
ARITHMETIC = ("addi", "subi", "muli", "andi", "ori", "xori", "minsi", "maxui")
AFFINE_OPERATORS = ("+", "-", "-", "*", "mod", "floordiv", "ceildiv")
REDUCTIONS = ("addi", "muli", "andi", "ori")  # upstream takes the others only on types that it cannot lower


@dataclass
class Scope:
    """The values in sight. `dims` and `symbols` are the indices that affine ops accept."""

    ints: list
    indices: list
    buffers: list
    dims: list = field(default_factory=list)
    symbols: list = field(default_factory=list)
    depth: int = 0

    def inner(self, ints=(), indices=(), dims=()):
        scope = copy.deepcopy(self)
        scope.ints += ints
        scope.indices += [*indices, *dims]
        scope.dims += dims
        scope.depth += 1
        return scope


def structured_program(seed):
    """A module whose `main` prints a trace of what its functions compute."""
    return _Writer(seed).module()


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.functions = []
        self.counter = itertools.count()

    def module(self):
        for number in range(4):
            self.function(f"@f{number}", opaque=number == 3)
        self.emit("func.func @main() {")
        buffer = self.fill(self.value(f"memref.alloc() : {BUFFER}"), self.constant(7))
        for first, second, size in ((0, 1, 0), (5, -3, 2), (2, 2, 3)):
            arguments = f"{self.constant(first)}, {self.constant(second)}, {self.constant(size, 'index')}, {buffer}"
            self.emit(f"vector.print {self.value(f'call @f3({arguments}) : {SIGNATURE}')} : i32")
        for position in range(4):
            self.emit(f"vector.print {self.value(f'affine.load {buffer}[{position}] : {BUFFER}')} : i32")
        self.emit("return }")
        return "\n".join(self.lines)

    def function(self, name, opaque):
        attributes = "attributes {no_inline}" if opaque else ""
        self.emit(f"func.func private {name}(%a: i32, %b: i32, %n: index, %m: {BUFFER}) -> i32 {attributes} {{")
        scope = Scope(["%a", "%b"], ["%n"], ["%m"], symbols=["%n"])
        self.statements(scope, self.random.randint(4, 9) if opaque else self.random.randint(0, 4))
        for value in scope.ints[2:] if opaque else ():
            if self.random.random() < 0.7:
                self.emit(f"vector.print {value} : i32")
        if self.random.random() < 0.35:
            self.graph(scope, "return")
        else:
            self.emit(f"return {self.int(scope)} : i32")
        self.emit("}")
        self.functions.append(name)

    # Values.

    def emit(self, line):
        self.lines.append(line)

    def names(self, count, sigil="%v"):
        return [f"{sigil}{next(self.counter)}" for _ in range(count)]

    def value(self, text):
        [name] = self.names(1)
        self.emit(f"{name} = {text}")
        return name

    def constant(self, number, type="i32"):
        return self.value(f"arith.constant {number} : {type}")

    def int(self, scope):
        if self.random.random() < 0.2:
            return self.constant(self.random.choice((0, 0, 1, 1, 2, -1, 9)))
        return self.random.choice(self.random.choice((scope.ints, scope.ints[-3:])))

    def ints(self, scope, count):
        return ", ".join([self.int(scope) for _ in range(count)])

    def index(self, scope):
        """From 0 to 3, as all indices here are."""
        if self.random.random() < 0.5:
            return self.constant(self.random.randint(0, 3), "index")
        return self.random.choice(scope.indices)

    def condition(self, scope):
        if self.random.random() < 0.3:
            return self.constant(self.random.randint(0, 1), "i1")
        return self.value(f"arith.cmpi {self.random.choice(('eq', 'ne', 'slt', 'uge'))}, {self.ints(scope, 2)} : i32")

    def dim(self, scope):
        return self.random.choice(scope.dims + scope.symbols)

    def fill(self, buffer, value):
        [variable] = self.names(1)
        self.emit(f"affine.for {variable} = 0 to 4 {{ affine.store {value}, {buffer}[{variable}] : {BUFFER} }}")
        return buffer

    # Statements.

    def statements(self, scope, count):
        simple = [self.arithmetic] * 4 + [self.load, self.store, self.affine_access, self.new_index] * 2
        simple += [self.trace, self.call, self.call, self.allocate, self.affine_arithmetic]
        nested = [self.scf_if, self.scf_for, self.scf_while, self.index_switch, self.execute_region]
        nested += [self.affine_for, self.affine_for, self.affine_if, self.guarded_division]
        nested += [self.scf_parallel, self.scf_forall, self.affine_parallel]
        for _ in range(count):
            self.random.choice(nested if self.random.random() < 0.45 - 0.15 * scope.depth else simple)(scope)

    def arithmetic(self, scope):
        text = f"arith.{self.random.choice(ARITHMETIC)} {self.ints(scope, 2)} : i32"
        scope.ints += [self.value(text) for _ in range(self.random.randint(1, 2))]

    def guarded_division(self, scope):
        """The loop makes no trip when the divisor is zero."""
        dividend, [variable, carried] = self.int(scope), self.names(2)
        divisor = self.value(f"arith.andi {self.int(scope)}, {self.constant(3)} : i32")
        bounds = f"{self.constant(0)} to {divisor} step {self.constant(1)}"
        result = self.value(f"scf.for {variable} = {bounds} iter_args({carried} = {dividend}) -> (i32) : i32 {{")
        self.emit(f"scf.yield {self.value(f'arith.divui {dividend}, {divisor} : i32')} : i32 }}")
        scope.ints.append(result)

    def new_index(self, scope):
        kind = self.random.randrange(4)
        if kind == 0:
            masked = self.value(f"arith.andi {self.int(scope)}, {self.constant(3)} : i32")
            index = self.value(f"arith.index_cast {masked} : i32 to index")
        elif kind == 1:
            index = self.value(f"affine.apply affine_map<(d0) -> (3 - d0)>({self.dim(scope)})")
            scope.dims.append(index)
        elif kind == 2:
            symbol = self.value(f"arith.addi {self.index(scope)}, {self.constant(0, 'index')} : index")
            index = self.value(f"affine.apply affine_map<()[s0] -> (3 - s0)>()[{symbol}]")
        else:
            index = self.index(scope)
        scope.indices.append(index)
        scope.symbols += [index] * (scope.depth == 0)
        scope.ints.append(self.value(f"arith.index_cast {index} : index to i32"))

    def affine_expression(self, depth):
        if depth == 0:
            return self.random.choice(("d0", "d1", "s0"))
        left, operator = self.affine_expression(depth - 1), self.random.choice(AFFINE_OPERATORS)
        if operator in "+-":
            return f"({left} {operator} {self.affine_expression(depth - 1)} - {self.random.randint(0, 9)})"
        return f"({left} {operator} {self.random.choice((1, 2, 3, 4, 7))})"

    def affine_arithmetic(self, scope):
        kind = self.random.choice(("apply", "min", "max"))
        results = ", ".join(self.affine_expression(3) for _ in range(1 if kind == "apply" else 2))
        inputs = f"({self.index(scope)}, {self.dim(scope)})[{self.random.choice(scope.symbols)}]"
        index = self.value(f"affine.{kind} affine_map<(d0, d1)[s0] -> ({results})>{inputs}")
        if self.random.random() < 0.3:
            parts = self.names(3)
            self.emit(f"{', '.join(parts)} = affine.delinearize_index {index} into (3, 2) : index, index, index")
            index = self.value(f"affine.linearize_index [{', '.join(parts)}] by (5, 7) : index")
        scope.ints.append(self.value(f"arith.index_cast {index} : index to i32"))

    def load(self, scope):
        place = f"{self.random.choice(scope.buffers)}[{self.index(scope)}] : {BUFFER}"
        scope.ints.append(self.value(f"memref.load {place}"))
        self.statements(scope, self.random.randint(0, 1))
        scope.ints.append(self.value(f"memref.load {place}"))

    def store(self, scope):
        self.emit(
            f"memref.store {self.int(scope)}, {self.random.choice(scope.buffers)}[{self.index(scope)}] : {BUFFER}"
        )

    def affine_access(self, scope):
        place = f"{self.random.choice(scope.buffers)}[{self.dim(scope)}] : {BUFFER}"
        if self.random.random() < 0.5:
            scope.ints.append(self.value(f"affine.load {place}"))
        else:
            self.emit(f"affine.store {self.int(scope)}, {place}")

    def allocate(self, scope):
        kind = self.random.choice(("alloc", "alloca", "dynamic"))
        if kind == "dynamic":
            buffer = self.value(f"memref.alloca({self.constant(4, 'index')}) : memref<?xi32>")
            buffer = self.value(f"memref.cast {buffer} : memref<?xi32> to {BUFFER}")
        else:
            buffer = self.value(f"memref.{kind}() : {BUFFER}")
        scope.buffers.append(self.fill(buffer, self.int(scope)))

    def trace(self, scope):
        self.emit(f"vector.print {self.int(scope)} : i32")

    def call(self, scope):
        if not self.functions or scope.depth > 1:
            return
        callee = self.random.choice(self.functions)
        arguments = f"({self.ints(scope, 2)}, {self.index(scope)}, {self.random.choice(scope.buffers)}) : {SIGNATURE}"
        if self.random.random() < 0.25:
            scope.ints.append(
                self.value(f"func.call_indirect {self.value(f'func.constant {callee} : {SIGNATURE}')}{arguments}")
            )
        else:
            scope.ints.append(self.value(f"func.call {callee}{arguments}"))

    # Ops with regions. Most have two results.

    def open(self, scope, text):
        """Returns the scope that the op's regions see."""
        outside, results = copy.deepcopy(scope), self.names(2)
        self.emit(f"{', '.join(results)} = {text}")
        scope.ints += results
        return outside

    def body(self, scope, terminator, closing="}"):
        self.statements(scope, self.random.randint(0, 3))
        self.emit(f"{terminator} {self.ints(scope, 2)} : i32, i32 {closing}")

    def branches(self, scope, head, terminator):
        outside = self.open(scope, f"{head} -> (i32, i32) {{")
        self.body(outside.inner(), terminator, "} else {")
        self.body(outside.inner(), terminator)

    def scf_if(self, scope):
        self.branches(scope, f"scf.if {self.condition(scope)}", "scf.yield")

    def affine_if(self, scope):
        constraint = self.random.choice(("d0 - s0 >= 0", "d0 - 1 == 0", "s0 - 2 >= 0, d0 >= 0"))
        symbol = self.random.choice([*scope.symbols, self.constant(1, "index")])
        self.branches(
            scope, f"affine.if affine_set<(d0)[s0] : ({constraint})>({self.dim(scope)})[{symbol}]", "affine.yield"
        )

    def index_switch(self, scope):
        outside = self.open(scope, f"scf.index_switch {self.index(scope)} -> i32, i32")
        for case in ("case 0", "case 2", "default"):
            self.emit(f"{case} {{")
            self.body(outside.inner(), "scf.yield")

    def carried(self, scope, names):
        return f"iter_args({names[0]} = {self.int(scope)}, {names[1]} = {self.int(scope)}) -> (i32, i32) {{"

    def scf_for(self, scope):
        variable, *names = self.names(3)
        bounds = f"{self.index(scope)} to {self.index(scope)} step {self.constant(self.random.randint(1, 2), 'index')}"
        outside = self.open(scope, f"scf.for {variable} = {bounds} {self.carried(scope, names)}")
        self.body(outside.inner(names, indices=[variable]), "scf.yield")

    def affine_for(self, scope):
        variable, *names = self.names(3)
        bounds = f"{self.random.randint(0, 1)} to {self.random.choice((0, 1, 2, 4, *scope.symbols))}"
        outside = self.open(scope, f"affine.for {variable} = {bounds} {self.carried(scope, names)}")
        self.body(outside.inner(names, dims=[variable]), "affine.yield")

    # Both compilers run the trips of a parallel loop in order, so its body may do anything.

    def scf_parallel(self, scope):
        variables = self.names(2)
        steps = ", ".join(self.constant(self.random.randint(1, 2), "index") for _ in variables)
        zero = self.constant(0, "index")
        bounds = f"({zero}, {self.index(scope)}) to ({self.index(scope)}, {self.constant(3, 'index')}) step ({steps})"
        head = f"scf.parallel ({', '.join(variables)}) = {bounds} init ({self.ints(scope, 2)}) -> (i32, i32) {{"
        inner = self.open(scope, head).inner(indices=variables)
        self.statements(inner, self.random.randint(0, 2))
        self.emit(f"scf.reduce({self.ints(inner, 2)} : i32, i32)")
        for closing in ("},", "} }"):
            left, right = self.names(2)
            self.emit(f"{{ ^merge({left}: i32, {right}: i32):")
            merged = self.value(f"arith.{self.random.choice(ARITHMETIC)} {left}, {right} : i32")
            self.emit(f"scf.reduce.return {merged} : i32 {closing}")

    def scf_forall(self, scope):
        variables = self.names(2)
        self.emit(f"scf.forall ({', '.join(variables)}) = (0, 1) to ({self.index(scope)}, 4) step (1, 2) {{")
        self.statements(scope.inner(indices=variables), self.random.randint(1, 3))
        self.emit("}")

    def affine_parallel(self, scope):
        variables = self.names(2)
        bounds = f"(0, max({self.dim(scope)}, 1)) to (min(symbol({self.random.choice(scope.symbols)}), 2), 4)"
        kinds = ", ".join(f'"{kind}"' for kind in self.random.sample(REDUCTIONS, 2))
        head = f"affine.parallel ({', '.join(variables)}) = {bounds} step (1, 2) reduce ({kinds}) -> (i32, i32) {{"
        self.body(self.open(scope, head).inner(dims=variables), "affine.yield")

    def scf_while(self, scope):
        fuel, first, left, second = self.names(4)
        inits = f"{fuel} = {self.constant(self.random.randint(0, 2))}, {first} = {self.int(scope)}"
        outside = self.open(scope, f"scf.while ({inits}) : (i32, i32) -> (i32, i32) {{")
        before = outside.inner([first])
        self.statements(before, self.random.randint(0, 2))
        goes_on = self.value(f"arith.andi {self.is_positive(fuel)}, {self.condition(before)} : i1")
        self.emit(f"scf.condition({goes_on}) {fuel}, {self.int(before)} : i32, i32")
        self.emit(f"}} do {{ ^body({left}: i32, {second}: i32):")
        after = outside.inner([second])
        self.statements(after, self.random.randint(0, 2))
        self.emit(f"scf.yield {self.less(left)}, {self.int(after)} : i32, i32 }}")

    def is_positive(self, fuel):
        return self.value(f"arith.cmpi sgt, {fuel}, {self.constant(0)} : i32")

    def less(self, fuel):
        return self.value(f"arith.subi {fuel}, {self.constant(1)} : i32")

    def execute_region(self, scope):
        result = self.value("scf.execute_region -> i32 {")
        self.graph(scope.inner(), "scf.yield")
        self.emit("}")
        scope.ints.append(result)

    def graph(self, scope, terminator):
        """Blocks with any edges, irreducible ones too. An edge that goes back uses up fuel."""
        labels = self.names(self.random.randint(1, 6), "^b")

        def edge(inner, fuel, targets):
            return f"{self.random.choice(targets)}({fuel}, {self.ints(inner, 2)} : {CARRIED})"

        def leave(inner, fuel, position):
            ahead, behind, kind = labels[position:][:3], labels[:position], self.random.randrange(10)
            if not ahead or kind == 0:
                self.emit(f"{terminator} {self.int(inner)} : i32")
            elif kind < 3 and behind:
                edges = f"{edge(inner, self.less(fuel), behind)}, {edge(inner, fuel, ahead)}"
                self.emit(f"cf.cond_br {self.is_positive(fuel)}, {edges}")
            elif kind < 6:
                self.emit(f"cf.cond_br {self.condition(inner)}, {edge(inner, fuel, ahead)}, {edge(inner, fuel, ahead)}")
            elif kind < 7:
                cases = ", ".join(f"{case}: {edge(inner, fuel, ahead)}" for case in ("default", 0, -1))
                self.emit(f"cf.switch {self.int(inner)} : i32, [{cases}]")
            else:
                self.emit(f"cf.br {edge(inner, fuel, ahead)}")

        leave(scope, self.constant(2), 0)
        for position, label in enumerate(labels, start=1):
            fuel, *names = self.names(3)
            self.emit(f"{label}({fuel}: i32, {names[0]}: i32, {names[1]}: i32):")
            inner = scope.inner(names)
            self.statements(inner, self.random.choice((0, 0, 1, 2)))
            leave(inner, fuel, position)
