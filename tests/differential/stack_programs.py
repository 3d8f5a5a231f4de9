"""Seeded random programs that keep their state in stack slots, under structured control flow."""

import random


class Function:
    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0
        self.values = ["%x", "%k0", "%k1", "%k2"]
        for place in self.places():
            self.store(place, rng.choice(self.values))
        self.block(3, 8)
        self.result = "%k1"
        for place in self.places():
            scaled = self.emit(f"arith.muli {self.result}, %prime : i32")
            self.result = self.emit(f"arith.addi {scaled}, {self.load(place)} : i32")

    def emit(self, text):
        self.count += 1
        self.lines.append(f"%v{self.count} = {text}")
        return f"%v{self.count}"

    @staticmethod
    def places():
        buffers = ["%one[] : memref<i32>", "%pair[%c0] : memref<2xi32>", "%pair[%c1] : memref<2xi32>"]
        return [*buffers, "%record", "%field", "%element"]

    def load(self, place):
        return self.emit(f"memref.load {place}" if "[" in place else f"llvm.load {place} : !llvm.ptr -> i32")

    def store(self, place, value):
        is_buffer = "[" in place
        self.lines.append(
            f"memref.store {value}, {place}" if is_buffer else f"llvm.store {value}, {place} : i32, !llvm.ptr"
        )

    def block(self, depth, length):
        rng, visible = self.rng, len(self.values)
        for _ in range(length):
            kind = rng.choice(["load", "store", "store", "compute", *["if", "for", "affine"] * (depth > 0)])
            lhs, rhs = rng.choice(self.values[-3:]), rng.choice(self.values)
            if kind == "load":
                self.values.append(self.load(rng.choice(self.places())))
            elif kind == "store":
                self.store(rng.choice(self.places()), lhs)
            elif kind == "compute":
                self.values.append(
                    self.emit(f"arith.{rng.choice(['addi', 'muli', 'xori', 'subi'])} {lhs}, {rhs} : i32")
                )
            elif kind == "if":
                self.lines.append(f"scf.if {self.emit(f'arith.cmpi slt, {lhs}, {rhs} : i32')} {{")
                self.block(depth - 1, 3)
                if rng.random() < 0.5:
                    self.lines.append("} else {")
                    self.block(depth - 1, 3)
                self.lines.append("}")
            else:
                self.count += 1
                upper = rng.choice(["%c0", "%c1", "%n", "%n"])
                head = "scf.for %i{} = %c0 to {} step %c1 {{" if kind == "for" else "affine.for %i{} = 0 to {} {{"
                self.lines.append(head.format(self.count, upper))
                self.block(depth - 1, 4)
                self.lines.append("}")
        del self.values[visible:]

    def text(self, name):
        body = "\n".join(self.lines)
        return f"""
        func.func private @{name}(%x: i32, %n: index) -> i32 {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %k0 = arith.constant 0 : i32
          %k1 = arith.constant 1 : i32
          %k2 = arith.constant -2 : i32
          %prime = arith.constant 8191 : i32
          %one = memref.alloca() : memref<i32>
          %pair = memref.alloca() : memref<2xi32>
          %record = llvm.alloca %k1 x !record : (i32) -> !llvm.ptr
          %field = llvm.getelementptr %record[0, 1] : (!llvm.ptr) -> !llvm.ptr, !record
          %element = llvm.getelementptr %field[0, 2] : (!llvm.ptr) -> !llvm.ptr, !llvm.array<3 x i32>
          {body}
          return {self.result} : i32
        }}"""


def program(seed, size=6):
    """Every third function is called just once, so that its arguments are constants."""
    rng = random.Random(seed)
    functions = [Function(rng).text(f"f{number}") for number in range(size)]
    calls = [
        f"%r{number}_{x} = call @f{number}(%{x}, %{n}) : (i32, index) -> i32\nvector.print %r{number}_{x} : i32"
        for number in range(size)
        for x, n in [("a", "three"), ("b", "none"), ("c", "three")][: 3 if number % 3 else 1]
    ]
    constants = [f"%{name} = arith.constant {number} : i32" for name, number in (("a", 7), ("b", 0), ("c", -5))]
    constants += ["%three = arith.constant 3 : index", "%none = arith.constant -1 : index"]
    lines = ["!record = !llvm.struct<(i32, array<3 x i32>)>", *functions, "func.func @main() {", *constants, *calls]
    return "\n".join([*lines, "return", "}"])
