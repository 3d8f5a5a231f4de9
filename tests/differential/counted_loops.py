"""Seeded random counted loops. Each function hashes the values that its loops' variables take, in order."""

import random

from support import run

LOWEST, HIGHEST = -(2**63), 2**63 - 1
SMALL = [(0, 0), (0, 7), (1, 9), (3, 2), (-5, 6), (4, -9), (-7, -2), (2, 14)]
EXTREME = [(HIGHEST - 9, HIGHEST), (LOWEST, LOWEST + 10), (1, LOWEST), (HIGHEST, LOWEST + 1), (HIGHEST, -3)]


class Function:
    """Its bounds come from `%a` and `%b`. If `is_plain`, they are just those, so that any value is valid for them."""

    def __init__(self, rng, kinds, is_plain):
        self.rng, self.kinds, self.is_plain, self.lines, self.count = rng, kinds, is_plain, [], 0
        self.result = self.loop("%one", [], [], 1 if is_plain else rng.randint(1, 3), rng.choice(kinds), None)

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def constant(self, number, type="index"):
        name = self.name()
        self.lines.insert(0, f"{name} = arith.constant {number} : {type}")
        return name

    def affine_bound(self, dims, is_lower):
        rng = self.rng
        if self.is_plain:
            return "%a" if is_lower else "%b"
        shift = 0 if is_lower else 5
        forms = [str(shift), str(rng.randint(-3, 4) + shift), "s0" if is_lower else "s1", f"s0 + {shift}"]
        forms += [f"d{i} + {rng.randint(-1, 1) + shift}" for i in range(len(dims))]
        results = rng.sample(forms, rng.choice([1, 1, 1, 2]))
        map = f"affine_map<({', '.join(f'd{i}' for i in range(len(dims)))})[s0, s1] -> ({', '.join(results)})>"
        return f"{'max' if is_lower else 'min'} {map}({', '.join(dims)})[%a, %b]"

    def scf_range(self, type, is_unsigned=False):
        rng = self.rng

        def cast(value):
            if type == "index":
                return value
            self.lines.insert(0, f"{(name := self.name())} = arith.index_cast {value} : index to {type}")
            return name

        lower, upper = cast("%a"), cast("%b")
        if is_unsigned and (type != "i8" or not self.is_plain):
            lower, upper = self.constant(rng.randint(0, 3), type), self.constant(rng.randint(0, 11), type)
        elif not self.is_plain:
            lower = rng.choice([lower, self.constant(rng.choice([0, 0, -3, 2]), type)])
            upper = rng.choice([upper, self.constant(rng.randint(-1, 11), type)])
        elif type == "i8" and rng.random() < 0.4:
            lower, upper = self.constant(rng.randint(-128, -100), type), self.constant(rng.randint(100, 127), type)
        steps = [1, 1, 2, 3, 4, 50] if type == "i8" else [1, 1, 2, 3, 4]
        return lower, upper, cast("%s") if rng.random() < 0.3 else self.constant(rng.choice(steps), type)

    def loop(self, state, variables, dims, depth, kind, carries):
        """Returns the new state. A loop that carries none stores it."""
        rng, variable, argument, result = self.rng, self.name(), self.name(), self.name()
        carries = rng.random() < 0.6 if carries is None else carries
        type = rng.choice(["index", "index", "i8", "i64"]) if kind == "scf" else "index"
        carried = f"iter_args({argument} = {state}) -> (i64)" if carries else ""
        if kind == "affine":
            head = f"affine.for {variable} = {self.affine_bound(dims, True)} to {self.affine_bound(dims, False)}"
            head += f" step {rng.choice([1, 1, 1, 2, 3])} {carried}"
        else:
            is_unsigned = rng.random() < 0.2
            lower, upper, step = self.scf_range(type, is_unsigned)
            head = f"scf.for {'unsigned' * is_unsigned} {variable} = {lower} to {upper} step {step} {carried} : {type}"
        self.lines.append(f"{f'{result} = ' * carries}{head} {{")
        variables, dims = [*variables, (variable, type)], [*dims, variable] if kind == "affine" else dims
        inner = argument if carries else state
        is_perfect = depth > 1 and rng.random() < 0.6
        if not is_perfect:
            inner = self.visit(inner, variables)
        if depth > 1:
            following = kind if is_perfect else rng.choice(self.kinds)
            inner = self.loop(inner, variables, dims, depth - 1, following, carries if is_perfect else None)
        self.lines.append(f"{kind}.yield {inner} : i64\n}}" if carries else "}")
        return result if carries else state

    def visit(self, state, variables):
        for variable, type in variables:
            if type != "i64":
                variable = self.emit(f"arith.{'index_cast' if type == 'index' else 'extsi'} {variable} : {type} to i64")
            state = self.emit(f"arith.addi {self.emit(f'arith.muli {state}, %prime : i64')}, {variable} : i64")
        old = self.emit(f"arith.muli {self.emit('memref.load %m[] : memref<i64>')}, %prime : i64")
        self.lines.append(f"memref.store {self.emit(f'arith.addi {old}, {state} : i64')}, %m[] : memref<i64>")
        return state

    def text(self, name):
        body = "\n".join(self.lines)
        return f"""
        func.func @{name}(%a: index, %b: index, %s: index, %m: memref<i64>) -> i64 {{
          %one = arith.constant 1 : i64
          %prime = arith.constant 1000003 : i64
          {body}
          return {self.result} : i64
        }}"""


def program(seed, kinds, size=16):
    """`@main` prints two lines for each function: the hashes of its results and of what it stored."""
    rng, parts, calls = random.Random(seed), [], []
    for number in range(size):
        is_plain = number % 3 == 0
        parts.append(Function(rng, kinds, is_plain).text(f"f{number}"))
        calls.append(f"""
          %f{number} = func.constant @f{number} : !function
          %n{number} = arith.constant {len(SMALL) + len(EXTREME) * is_plain} : index
          call @sweep(%f{number}, %n{number}) : (!function, index) -> ()""")
    rows = [[a, b, 1 + (a + b) % 5] for a, b in SMALL] + [[a, b, 3] for a, b in EXTREME]
    rows[0][2], rows[1][2] = 100, 45
    table = f"memref<{len(rows)}x3xindex>"
    return f"""
    !function = (index, index, index, memref<i64>) -> i64
    memref.global constant @bounds : {table} = dense<{rows}>
    {"".join(parts)}
    func.func @sweep(%f: !function, %n: index) {{
      %m = memref.alloca() : memref<i64>
      %zero = arith.constant 0 : i64
      memref.store %zero, %m[] : memref<i64>
      %bounds = memref.get_global @bounds : {table}
      %sum = affine.parallel (%i) = (0) to (%n) reduce ("addi") -> i64 {{
        %a = affine.load %bounds[%i, 0] : {table}
        %b = affine.load %bounds[%i, 1] : {table}
        %s = affine.load %bounds[%i, 2] : {table}
        %r = func.call_indirect %f(%a, %b, %s, %m) : !function
        affine.yield %r : i64
      }}
      %stored = memref.load %m[] : memref<i64>
      vector.print %sum : i64
      vector.print %stored : i64
      return
    }}
    func.func @main() {{ {"".join(calls)}
      return
    }}"""


def printed(ir, pipeline=""):
    return run(ir, pipeline=f"{pipeline},auto".lstrip(","), opt_level=0).stdout.split()
