"""Memory, control flow and vectors give the same by way of SPIR-V as by way of NVVM."""

import numpy as np
import pytest

from passes.conversion.to_spirv.both_ways import assert_agree

ROW = "memref<8xi32>"
NUMBERS = [3, -1, 27, 0, 7, -40, 12, 5]


def test_views_and_layouts():
    strided, part = "memref<2x3xi32, strided<[8, 2], offset: 1>>", "memref<2xi32, strided<[?], offset: ?>>"
    body = f"""
      %whole = memref.collapse_shape %m [[0, 1]] : memref<4x4xi32> into memref<16xi32>
      %step = arith.addi %i, %c2 : index
      %part = memref.subview %whole[%i] [2] [%step] : memref<16xi32> to {part}
      %a = memref.load %part[%c1] : {part}
      %turned = memref.transpose %m (i, j) -> (j, i) : memref<4x4xi32> to memref<4x4xi32, strided<[1, 4]>>
      %b = memref.load %turned[%i, %c3] : memref<4x4xi32, strided<[1, 4]>>
      %back = memref.reinterpret_cast %m to offset: [15], sizes: [4], strides: [-2]
        : memref<4x4xi32> to memref<4xi32, strided<[-2], offset: 15>>
      %c = memref.load %back[%i] : memref<4xi32, strided<[-2], offset: 15>>
      %d = memref.load %s[%c1, %i] : {strided}
      %private = memref.alloca() : memref<2xi32>
      memref.copy %part, %private : {part} to memref<2xi32>
      %e = memref.load %private[%c0] : memref<2xi32>
      %table = memref.get_global @table : memref<3xi32>
      %f = memref.load %table[%i] : memref<3xi32>
      %all = vector.from_elements %a, %b, %c, %d, %e, %f : vector<6xi32>
      vector.store %all, %out[%i, %c0] : memref<?x6xi32>, vector<6xi32>"""
    parameters = {"m": "memref<4x4xi32>", "s": strided, "out": "memref<?x6xi32>"}
    arguments = [np.arange(16).reshape(4, 4).tolist(), [[1, 2, 3], [4, 5, 6]], [[0] * 6] * 3]
    helpers = "memref.global constant @table : memref<3xi32> = dense<[70, -80, 90]>"
    assert_agree(parameters, body, arguments, ["bare", "kernel"], threads=3, helpers=helpers)


def test_scalar_arguments_and_padded_elements():
    parameters = {"flag": "i1", "byte": "i8", "half": "f16", "n": "index", "big": "i64"}
    parameters |= {"ns": "memref<2xindex>", "points": "memref<2xvector<3xf32>>"}
    body = """
      %a = arith.index_castui %byte : i8 to index
      %b = arith.select %flag, %a, %n : index
      %c = index.floordivs %n, %c4
      memref.store %b, %ns[%c0] : memref<2xindex>
      memref.store %c, %ns[%c1] : memref<2xindex>
      %x = arith.extf %half : f16 to f32
      %y = arith.sitofp %big : i64 to f32
      %point = vector.from_elements %x, %y, %x : vector<3xf32>
      memref.store %point, %points[%c1] : memref<2xvector<3xf32>>"""
    assert_agree(parameters, body, [True, -2, 1.5, -9, 2**40, [0, 0], [[0.0] * 3] * 2], ["wide"])


def test_narrow_elements_with_and_without_their_capabilities():
    type, row = "i16", "memref<3xi16>"
    body = f"""%x = memref.load %m[%i] : {row}  %seven = arith.constant 7 : {type}
      %y = arith.divui %x, %seven : {type}  %z = arith.subi %x, %y : {type}  memref.store %z, %m[%i] : {row}"""
    assert_agree({"m": row}, body, [[-1, 100, -128]], ["bare", "storage", "full"], threads=3)


def test_attributions_barriers_and_ids():
    tile, own = "memref<4xi8, #gpu.address_space<workgroup>>", "memref<1xi8, #gpu.address_space<private>>"
    body = f"""
      %t = gpu.thread_id x  %size = gpu.block_dim x  %groups = gpu.grid_dim x  %group = gpu.block_id x
      %lane = gpu.lane_id
      %v = memref.load %m[%i] : memref<8xi8>
      memref.store %v, %tile[%t] : {tile}
      memref.store %v, %own[%c0] : {own}
      gpu.barrier
      %mirror = arith.subi %c3, %t : index
      %w = memref.load %tile[%mirror] : {tile}
      %mine = memref.load %own[%c0] : {own}
      %difference = arith.subi %w, %mine : i8
      memref.store %difference, %m[%i] : memref<8xi8>
      %ids = vector.from_elements %size, %groups, %group, %lane : vector<4xindex>
      %words = arith.index_cast %ids : vector<4xindex> to vector<4xi32>
      vector.store %words, %out[%i, %c0] : memref<8x4xi32>, vector<4xi32>"""
    launch = {"threads": 4, "blocks": 2, "attributions": f"workgroup(%tile : {tile}) private(%own : {own})"}
    parameters = {"m": "memref<8xi8>", "out": "memref<8x4xi32>"}
    targets = ["v1.3, [Shader, GroupNonUniform], []"]
    assert_agree(parameters, body, [NUMBERS, [[0] * 4] * 8], targets, **launch)


@pytest.mark.parametrize(("type", "targets"), [("i32", ["bare"]), ("i8", ["storage"]), ("f32", ["bare"])])
def test_atomics(type, targets):
    kinds = ["addi", "muli", "andi", "ori", "xori", "maxs", "maxu", "mins", "minu"]
    kinds = ["addf", "mulf", "maximumf", "minnumf"] if type == "f32" else kinds
    given, cells = f"memref<8x{type}>", f"memref<{len(kinds) + 1}x{type}>"
    body = f"%v = memref.load %m[%i] : {given}\n"
    for n, kind in enumerate(kinds, start=1):
        body += f"""%n{n} = arith.constant {n} : index
          %old{n} = memref.atomic_rmw {kind} %v, %cells[%n{n}] : ({type}, {cells}) -> {type}\n"""
    body += f"""
      %last = memref.generic_atomic_rmw %cells[%c0] : {cells} {{
      ^bb0(%current: {type}):
        %new = arith.sub{type[0]} %current, %v : {type}
        memref.atomic_yield %new : {type}
      }}
      %same = memref.atomic_rmw assign %v, %copy[%i] : ({type}, {given}) -> {type}
      memref.store %same, %m[%i] : {given}"""
    arguments = [[3, -1, 27, 9, 7, -41, 13, 5], [5] * (len(kinds) + 1), NUMBERS]
    assert_agree({"m": given, "cells": cells, "copy": given}, body, arguments, targets, threads=4, blocks=2)


def test_structured_control_flow_and_calls():
    body = f"""
      %v = memref.load %m[%i] : {ROW}
      %zero = arith.constant 0 : i32  %one = arith.constant 1 : i32  %top = arith.constant 2147483647 : i32
      %stride = arith.constant 1000000000 : i32
      %a, %b = scf.for %k = %v to %top step %stride iter_args(%p = %zero, %q = %one) -> (i32, i32) : i32 {{
        %sum = func.call @add(%p, %q) : (i32, i32) -> i32
        scf.yield %q, %sum : i32, i32
      }}
      %c = scf.while (%x = %v) : (i32) -> i32 {{
        %twice = arith.addi %x, %x : i32
        %more = arith.cmpi sgt, %twice, %one : i32
        scf.condition(%more) %twice : i32
      }} do {{
      ^bb0(%y: i32):
        scf.yield %y : i32
      }}
      %d = scf.index_switch %i -> i32
        case 1 {{ scf.yield %a : i32 }}
        case 4 {{ scf.yield %b : i32 }}
        default {{ scf.yield %v : i32 }}
      %e = scf.parallel (%j, %l) = (%c0, %c1) to (%i, %c6) step (%c1, %c2) init (%zero) -> i32 {{
        scf.reduce(%v : i32) {{
        ^bb0(%x: i32, %y: i32):
          %z = arith.addi %x, %y : i32
          scf.reduce.return %z : i32
        }}
      }}
      %f, %g = func.call @ends(%m) : ({ROW}) -> (i32, i32)
      %all = vector.from_elements %a, %b, %c, %d, %e, %f, %g : vector<7xi32>
      vector.store %all, %out[%i, %c0] : memref<8x7xi32>, vector<7xi32>"""
    helpers = f"""
      func.func @add(%x: i32, %y: i32) -> i32 {{ %z = arith.addi %x, %y : i32  return %z : i32 }}
      func.func @ends(%m: {ROW}) -> (i32, i32) {{
        %c0 = arith.constant 0 : index  %c7 = arith.constant 7 : index
        %x = memref.load %m[%c0] : {ROW}  %y = memref.load %m[%c7] : {ROW}
        return %x, %y : i32, i32
      }}"""
    assert_agree({"m": ROW, "out": "memref<8x7xi32>"}, body, [NUMBERS, [[0] * 7] * 8], threads=8, helpers=helpers)


def test_branches_with_a_loop_of_two_entries_and_a_barrier_after_it():
    view = "memref<1xi32, strided<[1], offset: ?>>"
    body = f"""
      %v = memref.load %m[%i] : {ROW}
      %one = arith.constant 1 : i32  %limit = arith.constant 30 : i32
      cf.switch %v : i32, [default: ^up(%v, %one : i32, i32), 7: ^double(%one, %v : i32, i32), -1: ^done(%limit : i32)]
    ^up(%a: i32, %b: i32):
      %next = arith.addi %a, %b : i32
      %small = arith.cmpi slt, %next, %limit : i32
      cf.cond_br %small, ^double(%next, %b : i32, i32), ^done(%next : i32)
    ^done(%result: i32):
      %mine = memref.subview %m[%i] [1] [1] : {ROW} to {view}
      cf.br ^store
    ^double(%c: i32, %d: i32):
      %twice = arith.addi %d, %d : i32
      %again = arith.cmpi slt, %twice, %c : i32
      cf.cond_br %again, ^double(%c, %twice : i32, i32), ^up(%c, %twice : i32, i32)
    ^store:
      memref.store %result, %mine[%c0] : {view}
      gpu.barrier
      %other = arith.subi %c7, %i : index
      %seen = memref.load %m[%other] : {ROW}
      memref.store %seen, %out[%i] : {ROW}"""
    assert_agree({"m": ROW, "out": ROW}, body, [NUMBERS, [0] * 8], threads=8)


def test_vectors():
    four, eight = "vector<4xi32>", "vector<8xi32>"
    rows = [
        f"%r = vector.shuffle %v, %w [7, 0, 2, 5] : {four}, {four}",
        f"%t = vector.interleave %v, %w : {four} -> {eight}\n%u = arith.muli %t, %all : {eight}\n"
        f"%t_, %r = vector.deinterleave %u : {eight} -> {four}",
        f"%t = vector.extract %all[%i] : i32 from {eight}\n%r = vector.insert %t, %w[%i] : i32 into {four}",
        f"%t = vector.reduction <minui>, %all, %x : {eight} into i32\n%r = vector.broadcast %t : i32 to {four}",
        f"%t = vector.bitcast %v : {four} to vector<16xi8>\n%u = arith.muli %t, %t : vector<16xi8>\n"
        f"%r = vector.bitcast %u : vector<16xi8> to {four}",
        f"%r = arith.select %mask, %v, %w : vector<4xi1>, {four}",
        f"%t = arith.cmpi eq, %i, %c1 : index\n%r = arith.select %t, %v, %w : {four}",
        f"%r = vector.maskedload %m[%c4], %mask, %w : {ROW}, vector<4xi1>, {four} into {four}",
        f"%t = arith.cmpi sgt, %v, %w : {four}\n"
        f"%r = vector.expandload %m[%i], %t, %w : {ROW}, vector<4xi1>, {four} into {four}",
        f"%t = arith.constant dense<[3, -1, 0, 2]> : {four}\n"
        f"%r = vector.gather %m[%c2] [%t], %mask, %w : {ROW}, {four}, vector<4xi1>, {four} into {four}",
        f"%t = arith.addi %i, %c4 : index\n%r = vector.transfer_read %m[%t], %x : {ROW}, {four}",
        f"%t = vector.shape_cast %v : {four} to vector<2x2xi32>\n"
        "%u = vector.transpose %t, [1, 0] : vector<2x2xi32> to vector<2x2xi32>\n"
        f"%r = vector.shape_cast %u : vector<2x2xi32> to {four}",
        f"%t = vector.extract_strided_slice %all {{offsets = [5], sizes = [2], strides = [1]}}"
        f" : {eight} to vector<2xi32>\n"
        f"%r = vector.insert_strided_slice %t, %v {{offsets = [1], strides = [1]}} : vector<2xi32> into {four}",
    ]
    out = f"memref<4x{len(rows)}x4xi32>"
    body = f"""
      %v = vector.load %m[%i] : {ROW}, {four}  %w = vector.load %m[%c3] : {ROW}, {four}
      %all = vector.load %m[%c0] : {ROW}, {eight}  %x = memref.load %m[%c2] : {ROW}
      %mask = vector.create_mask %i : vector<4xi1>
      vector.transfer_write %v, %edge[%i, %c1], %mask : {four}, memref<4x3xi32>\n"""
    for number, row in enumerate(rows):
        text = f"{row}\n%n = arith.constant {number} : index\nvector.store %r, %out[%i, %n, %c0] : {out}, {four}\n"
        for name in ("%r", "%t", "%u", "%n"):
            text = text.replace(name, f"{name}{number}")
        body += text
    arguments = [NUMBERS, [[[0] * 4] * len(rows)] * 4, [[0] * 3] * 4]
    assert_agree({"m": ROW, "out": out, "edge": "memref<4x3xi32>"}, body, arguments, ["bare"], threads=4)
