"""The direct run of an entry point: a host function of the same name takes the arguments, and launches it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from lowerdeck.dialects import arith, func, spirv
from lowerdeck.dialects.spirv.structure import DispatchOp
from lowerdeck.dialects.spirv.types import SCALAR
from lowerdeck.ir.attributes import StringAttr, SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import BF16, F16, F32, F64, I8, INDEX, FunctionType, IntegerType, MemRefType, ScalarType
from lowerdeck.passes.conversion.from_spirv.arguments import wanted
from lowerdeck.passes.conversion.from_spirv.layout import layout_of
from lowerdeck.passes.conversion.from_spirv.shaders import Parameter, Shader, Shaders, scalars_in
from lowerdeck_api import ExecuteOptions
from lowerdeck_api.values import EncodedArray, Value

_INTEGERS = [IntegerType(width, sign) for width in (8, 16, 32, 64) for sign in ("signless", "signed", "unsigned")]
_DTYPES: dict[str, Type] = {type.text: type for type in (*_INTEGERS, F16, BF16, F32, F64)}
_RAW = 'send its bytes, as {"shape": [N], "dtype": "i8", "base64": "..."}'


def add_launcher(root: Operation, options: ExecuteOptions) -> None:
    """Nothing is added if `options.entry` is not an entry point, or is a function of the host too."""
    table, name = SymbolTable(root), options.entry
    modules = [each for each in map(Shaders, shader_modules(root)) if name in each.entry_points]
    if not modules or table.get(name) is not None:
        if options.workgroups is not None:
            message = f"execute.workgroups is given, but '{name}' is not the entry point of a spirv.module"
            raise CompileError("bad_entry", message, hint="leave it out; a launch in the program has its own grid")
        return
    module, *others = (each.module for each in modules)
    if others:
        message, notes = f"more than one spirv.module has an entry point '{name}'", [Note("and here", others[0].loc)]
        raise CompileError("bad_entry", message, module.loc, hint="rename one", notes=notes)
    if options.device != "cpu":
        raise CompileError("unsupported", "a SPIR-V shader runs only on the cpu device", module.loc)
    shader = modules[0].describe(name)
    function = shader.function
    if len(options.args) != len(shader.parameters):
        raise CompileError("bad_argument", f"{wanted(shader)}, but execute.args has {len(options.args)}", function.loc)
    body = Block(_type_for(function, *pair) for pair in zip(shader.parameters, options.args, strict=True))
    builder = Builder(function.loc, body)
    grid = [arith.constant(builder, size, INDEX) for size in (*(options.workgroups or ()), 1, 1, 1)[:3]]
    type = FunctionType(body.arg_types, ())
    table.add(func.FuncOp.build(function.loc, sym_name=name, function_type=type, body=Region(body)))
    module_name = module.sym_name or table.unused_name("shader")
    module.set_attr("sym_name", StringAttr(module_name))
    builder.insert(DispatchOp(function.loc, [*grid, *body.args], (), {"kernel": SymbolRefAttr(module_name, (name,))}))
    builder.build(func.ReturnOp)


def launch_key(options: ExecuteOptions) -> str:
    """All that a launcher depends on, besides the module."""
    forms = [(each.shape, each.dtype) if isinstance(each, EncodedArray) else _shape_of(each) for each in options.args]
    return repr((options.workgroups, forms))


def _type_for(function: spirv.FuncOp, parameter: Parameter, value: Value) -> Type:
    """A buffer becomes a memref with the shape of the request's argument."""
    layout = parameter.layout
    loc = parameter.variables[0].loc if parameter.variables else function.loc

    def bad(problem: str, hint: str | None = None) -> CompileError:
        return CompileError("bad_argument", f"{parameter.title} of '{function.sym_name}' {problem}", loc, hint=hint)

    is_scalar = isinstance(layout.type, ScalarType)
    if parameter.is_value or (is_scalar and parameter.offset is not None):
        return layout.type
    if isinstance(value, EncodedArray):
        shape, element = tuple(value.shape), _DTYPES.get(value.dtype)
        if element is None:
            raise bad(f"cannot hold the dtype {value.dtype[:40]}", _RAW)
    else:
        shape, element = _shape_of(value), _common_scalar(layout.type)
        if element is None:
            raise bad("holds values of several types, which a list cannot give", _RAW)
    size = math.prod(shape) * layout_of(element).size
    if size < layout.extent:
        raise bad(f"needs at least {layout.extent:,} bytes, but is given {size:,}")
    return MemRefType(shape, element)


def _shape_of(value: object) -> tuple[int, ...]:
    """Inferred from the first item at each level. The runtime checks the others."""
    shape = []
    while isinstance(value, Sequence) and not isinstance(value, str):
        shape.append(len(value))
        value = value[0] if value else None
    return tuple(shape)


def _common_scalar(type: Type) -> Type | None:
    """Integers of one width count as one type, whatever their signs."""
    scalars = scalars_in(type) or {I8}
    if len(scalars) > 1:
        scalars = {IntegerType(each.width) if isinstance(each, IntegerType) else each for each in scalars}
    return next(filter(SCALAR.accepts, scalars), None) if len(scalars) == 1 else None


def shader_modules(root: Operation) -> list[spirv.ModuleOp]:
    return [op for op in root.regions[0].entry.ops if isinstance(op, spirv.ModuleOp)]


def runnable_shaders(root: Operation) -> dict[Operation, Shader]:
    """Keyed by function. An invalid shader is left out here, and reported when it is run."""
    found: dict[Operation, Shader] = {}
    for shaders in map(Shaders, shader_modules(root)):
        for name in shaders.entry_points:
            with contextlib.suppress(CompileError):
                shader = shaders.describe(name)
                found[shader.function] = shader
    return found
