"""StableHLO's syntax and verifiers, with jaxlib as the oracle."""

import re

import pytest
from jax.interpreters.mlir import ir as mlir

from support import fails
from xla import as_jaxlib_reads, assert_round_trips

PARAMETERS = """%m: tensor<2x3xf32>, %v: tensor<3xf32>, %s: tensor<f32>, %d: tensor<?x3xf32>, %i: tensor<i32>,
  %l: tensor<i64>, %p: tensor<i1>, %n: tensor<2xi32>, %z: tensor<3xcomplex<f32>>, %t: tuple<tensor<f32>>"""
TYPES = dict(re.findall(r"(%\w): (\S+?),?(?:\s|$)", PARAMETERS))
SHORT = {f"T{name[1]}": type for name, type in TYPES.items()}


def module(body):
    """`Tm` stands for the type of %m."""
    body = re.sub(r"\bT[a-z]\b", lambda found: SHORT[found[0]], body)
    return f"""sdy.mesh @mesh = <["x"=1]>
func.func private @twice(%x: tensor<f32>) -> tensor<f32> {{ return %x : tensor<f32> }}
func.func @main({" ".join(PARAMETERS.split())}) {{
{body}
return
}}"""


VALID = """
%c = stablehlo.constant {note} dense<[1, 2]> : tensor<2xui4>
stablehlo.iota dim = 1 : Tm
stablehlo.add %m, %d : (Tm, Td) -> Tm
stablehlo.abs %z : (Tz) -> Tv
stablehlo.is_finite %s : (Ts) -> Tp
stablehlo.exponential %v {result_accuracy = #stablehlo.result_accuracy<ulps = 2,
  mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : Tv
stablehlo.complex %v, %v : Tz
stablehlo.compare LT, %s, %s, TOTALORDER : (Ts, Ts) -> Tp
stablehlo.compare NE, %i, %i : (Ti, Ti) -> Tp
stablehlo.select %p, %v, %v : Tp, Tv
stablehlo.select %p, %m, %d : (Tp, Tm, Td) -> Tm
stablehlo.clamp %s, %v, %s : (Ts, Tv, Ts) -> Tv
stablehlo.convert %i : Ti
stablehlo.bitcast_convert %l : (Tl) -> Tn
stablehlo.reduce_precision %s, format = e5m10 : Ts
stablehlo.broadcast_in_dim %v, dims = [1] : (Tv) -> Tm
stablehlo.broadcast %v, sizes = [2] : (Tv) -> Tm
stablehlo.reshape %m : (Tm) -> tensor<6xf32>
stablehlo.transpose %d, dims = [1, 0] : (Td) -> tensor<3x?xf32>
stablehlo.reverse %m, dims = [] : Tm
stablehlo.slice %m [1:2, 0:3:2] : (Tm) -> tensor<1x2xf32>
stablehlo.slice %s [] : (Ts) -> Ts
stablehlo.dynamic_slice %d, %i, %i, sizes = [2, 3] : (Td, Ti, Ti) -> Tm
stablehlo.dynamic_slice %s, sizes = [] : (Ts) -> Ts
stablehlo.dynamic_update_slice %d, %m, %l, %l : (Td, Tm, Tl, Tl) -> Td
stablehlo.pad %v, %s, low = [-1], high = [2], interior = [1] : (Tv, Ts) -> tensor<6xf32>
stablehlo.concatenate %m, %d, dim = 0 : (Tm, Td) -> Td
stablehlo.get_dimension_size %d, dim = 0 : (Td) -> Ti
stablehlo.set_dimension_size %v, %i, dim = 0 : (Tv, Ti) -> tensor<?xf32, #stablehlo.bounds<3>>
stablehlo.dynamic_iota %n, dim = 0 : (Tn) -> Td
stablehlo.dynamic_broadcast_in_dim %v, %n, dims = [1] {known_nonexpanding_dimensions = array<i64: 0>} : (Tv, Tn) -> Td
stablehlo.dynamic_reshape %d, %n : (Td, Tn) -> Td
stablehlo.dynamic_pad %m, %s, %n, %n, %n : (Tm, Ts, Tn, Tn, Tn) -> Td
stablehlo.real_dynamic_slice %m, %n, %n, %n : (Tm, Tn, Tn, Tn) -> Td
stablehlo.reduce(%m init: %s) applies stablehlo.maximum across dimensions = [0] {note} : (Tm, Ts) -> Tv
stablehlo.reduce(%n init: %i), (%n init: %i) across dimensions = [0] : (Tn, Tn, Ti, Ti) -> (Ti, Tl)
  reducer(%a: Ti, %b: Ti) (%e: Tl, %f: Tl) { stablehlo.return %b, %e : Ti, Tl }
"stablehlo.map"(%v) <{dimensions = array<i64: 0>}> ({ ^bb0(%a: Ts): stablehlo.return %a : Ts }) : (Tv) -> Tv
"stablehlo.batch_norm_training"(%m, %v, %v) <{epsilon = 0.5 : f32, feature_index = 1}> : (Tm, Tv, Tv) -> (Tm, Tv, Tv)
stablehlo.while(%a = %s, %b = %v) : Ts, Tv attributes {note}
  cond { stablehlo.return %p : Tp } do { stablehlo.return %a, %b : Ts, Tv }
stablehlo.while() cond { stablehlo.return %p : Tp } do { stablehlo.return }
"stablehlo.if"(%p) ({ stablehlo.return %s : Ts }, { stablehlo.return %s : Ts }) : (Tp) -> Ts
"stablehlo.case"(%i) ({ stablehlo.return }) : (Ti) -> ()
%both:2 = stablehlo.optimization_barrier %s, %v : Ts, Tv
stablehlo.optimization_barrier()
stablehlo.tuple %s, %t : tuple<Ts, Tt>
stablehlo.tuple : tuple<>
stablehlo.get_tuple_element %t[0] : (Tt) -> Ts
%token = stablehlo.create_token : !stablehlo.token
stablehlo.after_all %token, %token : !stablehlo.token
stablehlo.partition_id : tensor<ui32>
stablehlo.composite "my.op" %s {composite_attributes = {k = 2}, decomposition = @twice, version = 1 : i32} : (Ts) -> Ts
stablehlo.custom_call @foo(%s) {api_version = 4 : i32, backend_config = {a = 1}, called_computations = [@twice],
  output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0,
  operand_tuple_indices = []>], sdy.sharding_rule = #sdy.op_sharding_rule<([])->([]), custom>} : (Ts) -> Ts
sdy.sharding_constraint %m <@mesh, [{"x"}, {?}]> : Tm
sdy.reshard %v <@mesh, [{}]> : Tv
sdy.sharding_group %v group_id=1 : Tv
sdy.propagation_barrier %v allowed_direction=FORWARD : Tv
sdy.constant dense<1.0> : Tv
sdy.manual_computation(%v) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%a: Tv) {
  sdy.return %a : Tv } : (Tv) -> Tv
sdy.named_computation<"part">(%v) (%a: Tv) { sdy.return %a : Tv } : (Tv) -> Tv
"""


def test_every_op_round_trips_through_jaxlib():
    assert_round_trips(module(VALID))


REDUCE = "stablehlo.reduce(%m init: %s) applies stablehlo.add across dimensions"
NORM = '"stablehlo.batch_norm_inference"(%m, %v, %v, %v, %v) <{epsilon = 0.5 : f32, feature_index'
LOOP = "stablehlo.while(%a = %s) : Ts cond { stablehlo.return"
INVALID = [
    ("C1", "stablehlo.add %m, %v : (Tm, Tv) -> Tm"),
    ("C1", "stablehlo.iota dim = 2 : Tm"),
    ("C2", "stablehlo.abs %z : Tz"),
    ("C1", "stablehlo.compare EQ, %s, %i : (Ts, Ti) -> Tp"),
    ("C2", "stablehlo.select %p, %s, %i : (Tp, Ts, Ti) -> Ts"),
    ("C1", "stablehlo.clamp %v, %m, %s : (Tv, Tm, Ts) -> Tm"),
    ("C1", "stablehlo.convert %v : (Tv) -> Tn"),
    ("C1", "stablehlo.bitcast_convert %l : (Tl) -> Ti"),
    ("C2", "stablehlo.reduce_precision %s, format = e0m10 : Ts"),
    ("C2", "stablehlo.broadcast_in_dim %v, dims = [] : (Tv) -> Tm"),
    ("C3", "stablehlo.broadcast_in_dim %v, dims = [2] : (Tv) -> Tm"),
    ("C4", "stablehlo.broadcast_in_dim %m, dims = [1, 1] : (Tm) -> Tm"),
    ("C5", "stablehlo.broadcast_in_dim %v, dims = [0] : (Tv) -> Tm"),
    ("C2", "stablehlo.reshape %m : (Tm) -> Tv"),
    ("C2", "stablehlo.transpose %m, dims = [0, 0] : (Tm) -> Tm"),
    ("C3", "stablehlo.transpose %m, dims = [1, 0] : (Tm) -> Tm"),
    ("C3", "stablehlo.reverse %m, dims = [-1] : Tm"),
    ("C2", "stablehlo.slice %m [0:2] : (Tm) -> Tm"),
    ("C3", "stablehlo.slice %v [1:4] : (Tv) -> Tv"),
    ("C4", "stablehlo.slice %v [0:3:0] : (Tv) -> Tv"),
    ("C5", "stablehlo.slice %v [0:3:2] : (Tv) -> Tv"),
    ("C3", "stablehlo.dynamic_slice %m, %i, %l, sizes = [2, 3] : (Tm, Ti, Tl) -> Tm"),
    ("C4", "stablehlo.dynamic_slice %v, %i, sizes = [4] : (Tv, Ti) -> tensor<4xf32>"),
    ("C3", "stablehlo.dynamic_update_slice %m, %v, %i, %i : (Tm, Tv, Ti, Ti) -> Tm"),
    ("C3", "stablehlo.pad %v, %s, low = [2], high = [0], interior = [-1] : (Tv, Ts) -> Tv"),
    ("C4", "stablehlo.pad %v, %s, low = [1], high = [0], interior = [0] : (Tv, Ts) -> Tv"),
    ("C2", "stablehlo.concatenate %m, %v, dim = 0 : (Tm, Tv) -> Tm"),
    ("C6", "stablehlo.concatenate %v, %v, dim = 0 : (Tv, Tv) -> Tv"),
    ("C1", "stablehlo.get_dimension_size %v, dim = 1 : (Tv) -> Ti"),
    ("C1", "stablehlo.dynamic_iota %n, dim = 2 : (Tn) -> Td"),
    ("C4", "stablehlo.dynamic_reshape %v, %n : (Tv, Tn) -> Tv"),
    ("C4", f"{REDUCE} = [2] : (Tm, Ts) -> Tv"),
    ("C5", f"{REDUCE} = [0, 0] : (Tm, Ts) -> Tv"),
    ("C7", f"{REDUCE} = [1] : (Tm, Ts) -> Tv"),
    ("C8", f"{REDUCE} = [1] : (Tm, Ts) -> Tn"),
    ("C1", f"{NORM} = 2}}> : (Tm, Tv, Tv, Tv, Tv) -> Tm"),
    ("C3", f"{NORM} = 0}}> : (Tm, Tv, Tv, Tv, Tv) -> Tm"),
    ("C1", f"{LOOP} %a : Ts }} do {{ stablehlo.return %a : Ts }}"),
    ("C2", f"{LOOP} %p : Tp }} do {{ stablehlo.return %i : Ti }}"),
    ("C2", '"stablehlo.if"(%p) ({ stablehlo.return %s : Ts }, { stablehlo.return %i : Ti }) : (Tp) -> Ts'),
    ("C1", '"stablehlo.case"(%i) : (Ti) -> ()'),
    ("C1", "stablehlo.get_tuple_element %t[1] : (Tt) -> Ts"),
    ("C1", 'stablehlo.composite "op" %s {decomposition = @twice} : (Ts) -> Ts'),
    ("C3", 'stablehlo.composite "my.op" %i {decomposition = @twice} : (Ti) -> Ts'),
]


@pytest.mark.parametrize(("constraint", "op"), INVALID)
def test_a_verifier_names_the_broken_constraint(constraint, op):
    error = fails(module(op))
    assert (error.code, error.line) == ("invalid_op", 4)
    assert error.message.endswith(f"(constraint {constraint})")
    with pytest.raises(mlir.MLIRError):
        as_jaxlib_reads(module(op))
