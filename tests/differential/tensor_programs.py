"""Seeded random tensor programs, each with a NumPy model in which no array is ever changed.

They stress bufferization: any value in scope may be read again after it was a destination, slices overlap, and loops,
branches and calls pass the same tensor more than once.
"""

import itertools
import random

import numpy as np

LONG, ROW, SIZED = "tensor<8xi32>", "tensor<4xi32>", "tensor<?xi32>"
WIDE, SQUARE = "tensor<2x4xi32>", "tensor<2x2xi32>"
SHAPES = {LONG: (8,), ROW: (4,), SIZED: (4,), WIDE: (2, 4), SQUARE: (2, 2)}
PARAMETERS = (LONG, ROW, WIDE)
NUMBERS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(6)) + "%k = arith.constant 3 : i32\n"


def joined(items):
    return ", ".join(items)


def replaced(array, where, part):
    result = array.copy()
    result[where] = part
    return result


class Block:
    """Ops under construction. Each has a step, which computes its results in an environment of values by name."""

    def __init__(self, program, outer=None):
        self.program, self.rng = program, program.rng
        self.depth = outer.depth + 1 if outer else 0
        self.values = dict(outer.values) if outer else {}
        self.empties = dict(outer.empties) if outer else {}
        self.lines, self.steps = [], []

    def fresh(self, type):
        name = f"%v{next(self.program.numbers)}"
        self.values[name] = type
        return name

    def add(self, types, text, compute):
        names = [self.fresh(type) for type in types]
        self.lines.append(f"{joined(names)} = {text}")
        self.steps.append(lambda env: env.update(zip(names, compute(env), strict=True)))
        return names

    def one(self, type, text, compute):
        return self.add([type], text, lambda env: [compute(env)])[0]

    def run(self, env, results):
        for step in self.steps:
            step(env)
        return [env[name] for name in results]

    def text(self, terminator, results):
        operands = f"{joined(results)} : {joined(self.values[name] for name in results)}"
        return "\n".join([*self.lines, f"{terminator} {operands}"])

    # Picking values.

    def pick(self, type):
        known = [name for name, other in self.values.items() if other == type]
        if known and self.rng.random() < 0.93:
            return self.rng.choice(known if self.rng.random() < 0.5 else known[-2:])
        return self.element() if type == "i32" else self.rng.choice([self.constant, self.fill])(type)

    def any_type(self):
        return self.rng.choice([LONG, LONG, ROW, ROW, ROW, WIDE, SQUARE, SIZED])

    def index(self, bound):
        """A value below `bound`."""
        source = self.rng.choice([name for name, type in self.values.items() if type == "index"])
        if self.rng.random() < 0.3:
            return f"%c{self.rng.randrange(bound)}"
        return self.one("index", f"arith.remui {source}, %c{bound} : index", lambda env: env[source] % bound)

    def condition(self):
        bit = self.index(2)
        return self.one("i1", f"arith.cmpi eq, {bit}, %c1 : index", lambda env: env[bit] == 1)

    def destination(self, type):
        """For an op that does not read it: an empty tensor, perhaps one that was used before, or any tensor."""
        if self.rng.random() < 0.5 and type in self.values.values():
            return self.pick(type)
        if type not in self.empties or self.rng.random() < 0.3:
            self.empties[type] = f"%e{next(self.program.numbers)}"
            self.lines.append(f"{self.empties[type]} = tensor.empty({'%c4' * (type == SIZED)}) : {type}")
        return self.empties[type]

    def grow(self, count):
        simple = [self.insert, self.element, self.combine, self.combine, self.view, self.view, self.paste, self.update]
        simple += [self.rare, self.update]
        nested = [self.for_loop, self.for_loop, self.while_loop, self.branch, self.forall, self.blocks, self.call]
        for _ in range(count):
            self.rng.choice(nested if self.depth < 3 and self.rng.random() < 0.3 - 0.07 * self.depth else simple)()
        return self

    # Plain ops.

    def constant(self, type):
        if type == SIZED:
            return self.reshape(self.constant(ROW), f"tensor.cast {{}} : {ROW} to {SIZED}", SIZED)
        array = np.int32([self.rng.randrange(9) for _ in range(8)])[: np.prod(SHAPES[type])].reshape(SHAPES[type])
        array = array if self.rng.random() < 0.7 else np.full_like(array, 5)
        return self.one(type, f"arith.constant dense<{array.tolist()}> : {type}", lambda env: array)

    def fill(self, type):
        number = self.rng.choice([name for name, other in self.values.items() if other == "i32"])
        text = f"linalg.fill ins({number} : i32) outs({self.destination(type)} : {type}) -> {type}"
        return self.one(type, text, lambda env: np.full(SHAPES[type], env[number], np.int32))

    def position(self, type):
        indices = [self.index(min(size, 5)) for size in SHAPES[type]]
        return joined(indices), lambda env: tuple(env[index] for index in indices)

    def element(self):
        source = self.pick(type := self.any_type())
        text, at = self.position(type)
        return self.one("i32", f"tensor.extract {source}[{text}] : {type}", lambda env: env[source][at(env)])

    def insert(self, dest=None):
        type = self.values[dest] if dest else self.any_type()
        dest, number, (text, at) = dest or self.pick(type), self.pick("i32"), self.position(type)
        text = f"tensor.insert {number} into {dest}[{text}] : {type}"
        return self.one(type, text, lambda env: replaced(env[dest], at(env), env[number]))

    def combine(self, dest=None):
        """3 * a + b, where a may be read out of order, b may be the output, and there may be two outputs."""
        type = self.values[dest] if dest else self.any_type()
        shape, accumulates, first = SHAPES[type], self.rng.random() < 0.5, self.pick(type)
        loops = "(i)" if len(shape) == 1 else "(i, j)"
        order, rearrange = loops, lambda array: array
        if type != SIZED and self.rng.random() < 0.35:
            order, rearrange = {SQUARE: ("(j, i)", np.transpose), WIDE: ("(1 - i, j)", np.flipud)}.get(
                type, (f"({shape[0] - 1} - i)", np.flip)
            )
        second = self.pick(type)
        outs = [dest or (self.pick(type) if accumulates else self.destination(type))]
        outs += [self.destination(type)] if self.rng.random() < 0.15 else []
        captured = self.pick(ROW) if self.rng.random() < 0.15 else None
        maps = joined(f"affine_map<{loops} -> {each}>" for each in [order, loops, *[loops] * len(outs)])
        n, types = next(self.program.numbers), joined([type] * len(outs))
        added = f"%x{n}" if captured else f"%o{n}_0" if accumulates else f"%b{n}"
        text = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{joined(['"parallel"'] * len(shape))}]}}
          ins({first}, {second} : {type}, {type}) outs({joined(outs)} : {types}) {{
        ^bb0(%a{n}: i32, %b{n}: i32, {joined(f"%o{n}_{i}: i32" for i in range(len(outs)))}):
          {f"%x{n} = tensor.extract {captured}[%c1] : {ROW}" if captured else ""}
          %p{n} = arith.muli %a{n}, %k : i32
          %s{n} = arith.addi %p{n}, {added} : i32
          linalg.yield {joined([f"%s{n}", f"%p{n}"][: len(outs)])} : {joined(["i32"] * len(outs))}
        }} -> ({types})"""

        def compute(env):
            product = rearrange(env[first]) * 3
            other = env[captured][1] if captured else env[outs[0] if accumulates else second]
            return [product + other, product][: len(outs)]

        return self.add([type] * len(outs), text, compute)[0]

    def window(self):
        """The whole's type, the part's, the lists of a slice op, and its NumPy subscripts."""
        kind = self.rng.randrange(6)
        bound = (5, 5, 2, 2, 3, 5)[kind]
        offset = self.index(bound) if self.rng.random() < 0.6 else self.rng.choice([0, bound - 1])

        def at(env):
            return env.get(offset, offset)

        if kind == 2:
            return LONG, ROW, f"[{offset}] [4] [2]", lambda env: slice(at(env), None, 2)
        if kind == 3:
            return WIDE, ROW, f"[{offset}, 0] [1, 4] [1, 1]", at
        if kind == 4:
            return WIDE, SQUARE, f"[0, {offset}] [2, 2] [1, 1]", lambda env: np.s_[:, at(env) : at(env) + 2]
        part, size = (SIZED, "%c4") if kind == 5 else (ROW, 4)
        return LONG, part, f"[{offset}] [{size}] [1]", lambda env: slice(at(env), at(env) + 4)

    def cut(self, window, source):
        whole, part, lists, where = window
        text = f"tensor.extract_slice {source}{lists} : {whole} to {part}"
        return self.one(part, text, lambda env: env[source][where(env)])

    def paste(self, window=None, source=None, dest=None):
        whole, part, lists, where = window or self.window()
        source, dest = source or self.pick(part), dest or self.pick(whole)
        text = f"tensor.insert_slice {source} into {dest}{lists} : {part} into {whole}"
        return self.one(whole, text, lambda env: replaced(env[dest], where(env), env[source]))

    def change(self, value):
        return self.rng.choice([self.insert, self.combine, self.combine, self.for_loop])(value)

    def update(self):
        """The pattern of a tiled loop, with other ops in between."""
        window = self.window()
        dest = self.pick(window[0])
        changed = self.change(self.cut(window, dest))
        self.grow(self.rng.random() < 0.3)
        self.paste(window, changed, dest if self.rng.random() < 0.8 else None)

    def reshape(self, source, text, type):
        return self.one(type, text.format(source), lambda env: env[source].reshape(SHAPES[type]))

    def view(self):
        if self.rng.random() < 0.5:
            window = self.window()
            return self.cut(window, self.pick(window[0]))
        flat, split = self.rng.choice([(LONG, WIDE), (ROW, SQUARE)])
        source, text, type = self.rng.choice(
            [
                (flat, f"tensor.expand_shape {{}} [[0, 1]] output_shape {list(SHAPES[split])} : {flat} into ", split),
                (split, f"tensor.collapse_shape {{}} [[0, 1]] : {split} into ", flat),
                (ROW, f"tensor.cast {{}} : {ROW} to ", SIZED),
                (SIZED, f"tensor.cast {{}} : {SIZED} to ", ROW),
            ]
        )
        return self.reshape(self.pick(source), text + type, type)

    def rare(self):
        a, b, kind = self.pick(ROW), self.pick(ROW), self.rng.randrange(7)
        if kind == 0:
            text = f"tensor.concat dim(0) {a}, {b} : ({ROW}, {ROW}) -> {LONG}"
            self.one(LONG, text, lambda env: np.concatenate([env[a], env[b]]))
        elif kind == 1:
            body = f"{{\n^bb0(%i{next(self.program.numbers)}: index):\ntensor.yield %k : i32\n}}"
            text = f"tensor.pad {a} low[1] high[3] {body} : {ROW} to {LONG}"
            self.one(LONG, text, lambda env: np.pad(env[a], (1, 3), constant_values=3))
        elif kind == 2:
            test = self.condition()
            self.one(ROW, f"arith.select {test}, {a}, {b} : {ROW}", lambda env: env[a if env[test] else b])
        elif kind == 3:
            self.one(
                ROW,
                f"bufferization.materialize_in_destination {a} in {b} : ({ROW}, {ROW}) -> {ROW}",
                lambda env: env[a],
            )
        elif kind == 4:
            self.one(ROW, f"arith.subi {a}, {b} : {ROW}", lambda env: env[a] - env[b])
        elif kind == 5:
            self.fill(self.any_type())
        else:
            lanes = self.one("vector", f"vector.transfer_read {a}[%c0], %k : {ROW}, vector<4xi32>", lambda env: env[a])
            type = self.rng.choice([ROW, LONG])
            dest, start = self.pick(type), self.index(5 if type == LONG else 1)
            text = f"vector.transfer_write {lanes}, {dest}[{start}] : vector<4xi32>, {type}"
            self.one(type, text, lambda env: replaced(env[dest], slice(env[start], env[start] + 4), env[lanes]))

    # Control flow.

    def some_types(self):
        first = self.any_type()
        return [first, *(self.rng.choice([first, self.any_type()]) for _ in range(self.rng.randrange(3)))]

    def body(self, types, carried=()):
        """A nested block, and what it yields: often an update of what it was given, and else anything."""
        self.grow(self.rng.randrange(4))
        given = dict(enumerate(carried))
        return [
            self.change(given[i]) if i in given and self.depth < 3 and self.rng.random() < 0.4 else self.pick(type)
            for i, type in enumerate(types)
        ]

    def loop(self, first=None):
        """What every kind of loop needs: the types, the initial values, the body, and the model of `trips` trips."""
        types = self.some_types()
        types[0] = self.values[first] if first else types[0]
        inits = [first or self.pick(types[0]), *map(self.pick, types[1:])]
        trips, body = self.rng.choice(["%c2", "%c3", self.index(4)]), Block(self.program, self)
        counter, carried = body.fresh("index"), [body.fresh(type) for type in types]
        results = body.body(types, carried)

        def compute(env):
            values = [env[init] for init in inits]
            for trip in range(env[trips]):
                values = body.run({**env, counter: trip, **dict(zip(carried, values, strict=True))}, results)
            return values

        return types, inits, trips, body, counter, carried, results, compute

    def for_loop(self, first=None):
        types, inits, trips, body, counter, carried, results, compute = self.loop(first)
        pairs = joined(map("{} = {}".format, carried, inits))
        is_affine = trips.startswith("%c") and self.rng.random() < 0.2
        head = (
            f"affine.for {counter} = 0 to {trips[2:]}" if is_affine else f"scf.for {counter} = %c0 to {trips} step %c1"
        )
        end = "affine.yield" if is_affine else "scf.yield"
        return self.add(
            types, f"{head} iter_args({pairs}) -> ({joined(types)}) {{\n{body.text(end, results)}\n}}", compute
        )[0]

    def while_loop(self):
        types, inits, trips, body, counter, carried, results, compute = self.loop()
        n, all_types = next(self.program.numbers), joined(["index", *types])
        before = [f"%w{n}_{i}" for i in range(len(types) + 1)]
        following = body.one("index", f"arith.addi {counter}, %c1 : index", lambda env: env[counter] + 1)
        text = f"""scf.while ({joined(map("{} = {}".format, before, ["%c0", *inits]))})
            : ({all_types}) -> ({all_types}) {{
          %t{n} = arith.cmpi ult, {before[0]}, {trips} : index
          scf.condition(%t{n}) {joined(before)} : {all_types}
        }} do {{
        ^bb0({joined(map("{}: {}".format, [counter, *carried], ["index", *types]))}):
        {body.text("scf.yield", [following, *results])}\n}}"""
        self.add(["index", *types], text, lambda env: [env[trips], *compute(env)])

    def sides(self):
        types, test, blocks = self.some_types(), self.condition(), []
        for _ in range(2):
            block = Block(self.program, self)
            blocks.append((block, block.body(types, [name for name in [self.known(types[0])] if name])))

        def compute(env):
            block, results = blocks[not env[test]]
            return block.run(dict(env), results)

        return types, test, blocks, compute

    def known(self, type):
        return self.rng.choice([name for name, other in self.values.items() if other == type] or [None])

    def branch(self):
        types, test, blocks, compute = self.sides()
        regions = " else ".join(f"{{\n{block.text('scf.yield', results)}\n}}" for block, results in blocks)
        self.add(types, f"scf.if {test} -> ({joined(types)}) {regions}", compute)

    def blocks(self):
        """A loop or a diamond of cf branches."""
        if self.depth:  # the regions of loops and branches have one block
            return self.branch()
        n = next(self.program.numbers)
        if self.rng.random() < 0.5:
            types, test, sides, compute = self.sides()
            self.lines.append(f"cf.cond_br {test}, ^then{n}, ^else{n}")
            for label, (block, results) in zip(("then", "else"), sides, strict=True):
                self.lines.append(f"^{label}{n}:\n{block.text(f'cf.br ^after{n}(', results)})")
        else:
            types, inits, trips, body, counter, carried, results, compute = self.loop()
            following = body.one("index", f"arith.addi {counter}, %c1 : index", lambda env: env[counter] + 1)
            self.lines.append(f"""cf.br ^head{n}({joined(["%c0", *inits])} : {joined(["index", *types])})
            ^head{n}({joined(map("{}: {}".format, [counter, *carried], ["index", *types]))}):
              %t{n} = arith.cmpi ult, {counter}, {trips} : index
              cf.cond_br %t{n}, ^body{n}, ^after{n}({joined(carried)} : {joined(types)})
            ^body{n}:
              {body.text(f"cf.br ^head{n}(", [following, *results])})""")
        names = self.add(types, "", compute)
        self.lines[-1] = f"^after{n}({joined(map('{}: {}'.format, names, types))}):"
        return None

    def forall(self):
        init, body = self.pick(WIDE), Block(self.program, self)
        row, shared = body.fresh("index"), body.fresh(WIDE)
        lists = f"[{row}, 0] [1, 4] [1, 1]"
        own = body.cut((WIDE, ROW, lists, lambda env: env[row]), shared)
        (result,) = body.body([ROW], [own])
        insertion = f"tensor.parallel_insert_slice {result} into {shared}{lists} : {ROW} into {WIDE}"
        text = "\n".join([*body.lines, f"scf.forall.in_parallel {{ {insertion} }}"])

        def compute(env):
            return np.stack([body.run({**env, row: trip, shared: env[init]}, [result])[0] for trip in range(2)])

        self.one(WIDE, f"scf.forall ({row}) in (2) shared_outs({shared} = {init}) -> ({WIDE}) {{\n{text}\n}}", compute)

    def call(self):
        program = self.program
        if not program.callees or (self.rng.random() < 0.4 and program.may_define):
            if not program.may_define:
                return self.branch()
            program.define()
        name, types, result_types, model = self.rng.choice(program.callees)
        return self.invoke(name, self.index(3), types, result_types, model)

    def invoke(self, name, count, types, result_types, model):
        arguments = [count, *map(self.pick, types)]
        text = f"func.call @{name}({joined(arguments)}) : ({joined(['index', *types])}) -> ({joined(result_types)})"
        return self.add(result_types, text, lambda env: model(*(env[each] for each in arguments)))


class Program:
    """`text` defines the public function `name`, of an index and PARAMETERS. `model` computes its results."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.name, self.text, self.callees, self.may_define = f"seed{seed}", "", [], True
        self.result_types, self.model = self._function(self.name, PARAMETERS, 2 + seed % 7, "")

    def define(self):
        name, types = f"{self.name}_{next(self.numbers)}", Block(self).some_types()
        self.may_define, outer = len(self.callees) < 1 and self.rng.random() < 0.3 and self.may_define, self.may_define
        result_types, model = self._function(name, types, 2, "private", is_recursive=self.rng.random() < 0.25)
        self.callees.append((name, types, result_types, model))
        self.may_define = outer

    def _function(self, name, types, size, visibility, is_recursive=False):
        block = Block(self)
        block.values["%k"] = "i32"
        parameters = [block.fresh(type) for type in ("index", *types)]
        result_types = block.some_types()

        def model(*arguments):
            env = {
                "%k": np.int32(3),
                **{f"%c{n}": n for n in range(6)},
                **dict(zip(parameters, arguments, strict=True)),
            }
            return block.run(env, results)

        block.grow(size)
        if is_recursive:
            self._recurse(block, name, parameters[0], types, result_types, model)
        given = [each if each in block.values and self.rng.random() < 0.3 else None for each in parameters[1:]]
        results = [block.pick(type) for type in result_types]
        if visibility and given[0]:
            result_types[:0], results[:0] = ([], []) if is_recursive else ([types[0]], [block.change(given[0])])
        if not visibility:
            results += [name for name, type in block.values.items() if type in SHAPES and self.rng.random() < 0.12]
            result_types = [block.values[result] for result in results]
        signature = f"({joined(map('{}: {}'.format, parameters, ['index', *types]))}) -> ({joined(result_types)})"
        self.text += f"func.func {visibility} @{name}{signature} {{\n{NUMBERS}{block.text('return', results)}\n}}\n"
        return result_types, model

    def _recurse(self, block, name, count, types, result_types, model):
        test = block.one("i1", f"arith.cmpi eq, {count}, %c0 : index", lambda env: env[count] == 0)
        done, again = Block(self, block), Block(self, block)
        last = [done.pick(type) for type in result_types]
        fewer = again.one("index", f"arith.subi {count}, %c1 : index", lambda env: env[count] - 1)
        deeper = again.invoke(name, fewer, types, result_types, model)
        regions = f"{{\n{done.text('scf.yield', last)}\n}} else {{\n{again.text('scf.yield', deeper)}\n}}"
        text = f"scf.if {test} -> ({joined(result_types)}) {regions}"
        block.add(
            result_types, text, lambda env: done.run(dict(env), last) if env[test] else again.run(dict(env), deeper)
        )
        block.grow(1)
