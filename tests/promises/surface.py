"""The public surface of whichever Lowerdeck is imported, as JSON Schema, and a check that one surface covers another.

Routes, passes, ops, commands, settings and SDK names are all written as objects with properties, so that one
comparison serves for all. `fixed` holds what must stay equal, and `atLeast` a default limit that may only rise.
"""

import dataclasses
import inspect
import json
import typing

import typer.main
from pydantic import BaseModel

import lowerdeck_api
from lowerdeck import manifest
from lowerdeck.cli import app
from lowerdeck.server.app import openapi_json
from lowerdeck.settings import Settings
from lowerdeck_api import bodies

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def describe():
    document = json.loads(openapi_json())
    parts = {
        "routes": _routes(document),
        "passes": _object({each.name: _pass(each) for each in manifest.describe_passes()}),
        "ops": {"enum": [op.name for dialect in manifest.describe_dialects() for op in dialect.ops]},
        "cli": _command(typer.main.get_command(app)),
        "settings": _settings(),
        "sdk": _sdk(),
    }
    return _without_prose({"parts": parts, "schemas": document["components"]["schemas"]})


def _object(properties, required=(), **rest):
    return {"properties": properties, "required": sorted(required), **rest}


def _without_prose(value):
    if isinstance(value, list):
        return [_without_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    is_prose = lambda name, item: name in ("title", "description") and isinstance(item, str)  # noqa: E731
    return {name: _without_prose(item) for name, item in value.items() if not is_prose(name, item)}


def _routes(document):
    def content(holder):
        return _object({kind: media["schema"] for kind, media in holder.get("content", {}).items()})

    routes = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = operation.get("parameters", [])
            fields = {each["name"]: each["schema"] for each in parameters}
            fields["body"] = content(operation.get("requestBody", {}))
            answers = {status: content(answer) for status, answer in operation["responses"].items()}
            fields["responses"] = _object(answers, readOnly=True)
            required = [each["name"] for each in parameters if each.get("required")]
            routes[f"{method.upper()} {path}"] = _object(fields, required, fixed=operation["operationId"])
    return _object(routes)


def _pass(info):
    return _object({option.name: {"default": option.default} for option in info.options})


def _command(command):
    fields, required = {name: _command(each) for name, each in getattr(command, "commands", {}).items()}, []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        kind = typing.get_type_hints(command.callback)[parameter.name]
        schema = {"default": parameter.default, "fixed": [getattr(parameter, "is_flag", False), parameter.envvar]}
        limits = {"minimum": parameter.min, "maximum": parameter.max}
        limits["enum"] = _python(kind)["enum"] if typing.get_origin(kind) is typing.Literal else None
        limits["maxItems"] = None if parameter.multiple or parameter.nargs == -1 else 1
        schema |= {name: limit for name, limit in limits.items() if limit is not None}
        names = [f"argument {arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        fields |= dict.fromkeys(names, schema)
        required += names[:1] * parameter.required
    return _object(fields, required)


def _settings():
    schema = Settings.model_json_schema()
    for name, field in schema["properties"].items():
        if name in lowerdeck_api.Limits.model_fields and "default" in field:
            field["atLeast"] = field.pop("default")
    return schema | {"fixed": Settings.model_config["env_prefix"]}


def _sdk():
    names = {name: _python(getattr(lowerdeck_api, name)) for name in (*lowerdeck_api.__all__, "BFloat16", "bfloat16")}
    for keywords in (bodies.CompileOptions, bodies.RunOptions):
        names[keywords.__name__] = _object({name: {} for name in keywords.__annotations__}, keywords.__required_keys__)
    return _object(names)


def _python(value):
    if typing.get_origin(value) is typing.Literal:
        return {"enum": list(typing.get_args(value))}
    if inspect.isfunction(value):
        return _signature(value)
    if not inspect.isclass(value):
        return {}
    ours = [base for base in reversed(value.__mro__) if base.__module__.startswith("lowerdeck_api")]
    members = {name: member for base in ours for name, member in vars(base).items() if _is_public(name)}
    fields = {name: _signature(member) if inspect.isfunction(member) else {} for name, member in members.items()}
    fields["bases"] = {"enum": [base.__name__ for base in value.__mro__ if _is_public(base.__name__)]}
    if dataclasses.is_dataclass(value):
        fields |= {field.name: {} for field in dataclasses.fields(value)}
    model = value.model_fields if issubclass(value, BaseModel) else {}
    return _object(fields | {name: {} for name in model}, [name for name in model if model[name].is_required()])


def _is_public(name):
    is_protocol = name in ("__init__", "__enter__", "__exit__", "__aenter__", "__aexit__")
    return is_protocol or not name.startswith(("_", "model_"))


def _signature(function):
    fields, required = {}, []
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            fields["*" if parameter.kind == parameter.VAR_POSITIONAL else "**"] = {}
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            fields[f"position {position}"] = {"fixed": name}
        if parameter.kind != parameter.POSITIONAL_ONLY:
            fields[name] = {} if parameter.default is parameter.empty else {"default": repr(parameter.default)}
        required += [name] * (parameter.default is parameter.empty)
    return _object(fields, required, fixed=inspect.iscoroutinefunction(function))


def regressions(old, new, part):
    """What `new` has removed or narrowed of one part of `old`, each with its path. Additions are not listed."""

    def alternatives(schema, surface):
        if "$ref" in schema:
            return alternatives(surface["schemas"][schema["$ref"].rpartition("/")[2]], surface)
        choices = schema.get("anyOf", schema.get("oneOf"))
        return [each for choice in choices for each in alternatives(choice, surface)] if choices else [schema]

    def compare(before, after, path, is_input, seen):
        if is_input and "default" in before and after.get("default", ...) != before["default"]:
            yield f"{path}: the default has changed"
        for one in alternatives(before, old):
            if id(one) not in seen:  # a value is a recursive type
                others = [other for other in alternatives(after, new) if _has_type_of(other, one)]
                faults = [list(compare_one(one, other, path, is_input, seen | {id(one)})) for other in others]
                yield from min(faults, key=len, default=[f"{path}: no longer takes {one.get('type')}"])

    def compare_one(before, after, path, is_input, seen):
        is_input = is_input and not before.get("readOnly")
        yield from (f"{path}: {fault}" for fault in _narrowings(before, after, is_input))
        for name, field in before.get("properties", {}).items():
            if name in after.get("properties", {}):
                yield from compare(field, after["properties"][name], f"{path}.{name}", is_input, seen)
            else:
                yield f"{path}.{name}: removed"
        for name in ("items", "additionalProperties"):
            if isinstance(before.get(name), dict) and isinstance(after.get(name), dict):
                yield from compare(before[name], after[name], f"{path}[]", is_input, seen)

    return list(compare(old["parts"][part], new["parts"][part], part, True, frozenset()))


def _has_type_of(after, before):
    return after.get("type") in (None, before.get("type"), "number" if before.get("type") == "integer" else None)


def _values(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _narrowings(before, after, is_input):
    if "fixed" in before and after.get("fixed") != before["fixed"]:
        yield f"{before['fixed']} has become {after.get('fixed')}"
    if "atLeast" in before and after.get("atLeast", 0) < before["atLeast"]:
        yield "the default limit is lower"
    if _values(after) is not None:
        yield from (f"{value} is removed" for value in _values(before) or ["any value"] if value not in _values(after))
    if not is_input:
        return
    yield from (
        f"{name} is now required" for name in after.get("required", ()) if name not in before.get("required", ())
    )
    for bound in (*LOWER_BOUNDS, *UPPER_BOUNDS):
        sign = 1 if bound in LOWER_BOUNDS else -1
        if bound in after and (bound not in before or sign * after[bound] > sign * before[bound]):
            yield f"{bound} is tighter"
    if after.get("pattern") not in (None, before.get("pattern")):
        yield "the pattern has changed"
