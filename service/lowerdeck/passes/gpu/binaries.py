"""Attaches targets to gpu.modules, and compiles each module for its targets."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import ClassVar, Literal

from lowerdeck.codegen.devices import DeviceModule, DeviceTarget
from lowerdeck.codegen.translate import Untranslatable, translate
from lowerdeck.dialects import gpu, llvm, nvvm, rocdl
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.gpu.attributes import SelectObject
from lowerdeck.dialects.llvm.symbols import GlobalValue
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.attributes import UNIT, ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import symbol_name
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.passes.devices import kind_of_chip, kinds_of
from lowerdeck.passes.gpu.amd_stack import legalize_stack
from lowerdeck.passes.gpu.ptx_globals import legalize_globals

_KERNEL_MARKS = {"nvvm": nvvm.KERNEL, "rocdl": rocdl.KERNEL}
_DEFAULT_AMD_CHIP = "gfx90a"  # target.gpu_arch names an NVIDIA chip unless it is set
_PTX_NAME = re.compile(r"[A-Za-z][\w$]*|[_$][\w$]+", re.ASCII)
_MAX_OPT_LEVEL = 3


class AttachTarget(Pass):
    module: str = option(default="", help="a regular expression for the names of the modules; empty means all")
    chip: str = option(default="", help="the chip to compile for; empty takes target.gpu_arch")
    features: str = option(default="", help="LLVM's target features, such as +ptx80")
    O: int = option(default=2, help="the optimisation level")  # noqa: E741

    dialect: ClassVar[str]
    anchor = "gpu.module"

    def run(self, root: Operation, context: Context) -> None:
        assert isinstance(root, gpu.ModuleOp)
        if not 0 <= self.O <= _MAX_OPT_LEVEL:
            raise CompileError("invalid_option", f"option 'O' of {self.name} must be 0, 1, 2 or 3, not {self.O}")
        try:
            is_chosen = re.search(self.module, root.sym_name)
        except re.error as error:
            raise CompileError("invalid_option", f"option 'module' of {self.name} cannot be read: {error}") from None
        texts = {"chip": self.chip, "features": self.features}
        settings: dict[str, Attribute] = {key: StringAttr(text) for key, text in texts.items() if text}
        settings.update({"O": IntegerAttr(self.O)} if self.O != AttachTarget.O else {})
        target = gpu.TargetAttr(self.dialect, DictionaryAttr.of(settings))
        # A target with no settings is redundant beside another of its dialect.
        is_new = target not in root.targets and (settings or all(old.dialect != self.dialect for old in root.targets))
        if is_chosen and is_new:
            root.set_attr("targets", ArrayAttr((*root.targets, target)))


class AttachNVVMTarget(AttachTarget, name="nvvm-attach-target"):
    """Attaches an NVIDIA target to each gpu.module."""

    dialect = "nvvm"
    ignored_options = ("triple", "fast", "ftz", "l", "ptxas-cmd-options", "verify-target-arch")


class AttachROCDLTarget(AttachTarget, name="rocdl-attach-target"):
    """Attaches an AMD target to each gpu.module."""

    dialect = "rocdl"
    ignored_options = ("triple", "abi", "wave64", "fast", "daz", "finite-only", "unsafe-math", "correct-sqrt", "l")


class ModuleToBinary(Pass, name="gpu-module-to-binary"):
    """Compiles each lowered gpu.module to PTX or GCN assembly, and puts a gpu.binary in its place."""

    format: str = option(
        default="isa",
        help="every format gives assembly, which the driver compiles when it loads it",
        choices=("isa", "assembly", "bin", "binary", "fatbin", "fatbinary", "llvm", "offloading"),
    )

    needs_symbol_table = True
    ignored_options = ("toolkit", "l", "opts", "section")

    def run(self, root: Operation, context: Context) -> None:
        for module in [op for op in root.walk()[1:] if isinstance(op, gpu.ModuleOp)]:
            reconcile([op for op in module.walk() if type(op) is CastOp])
            try:
                _compile(module, context)
            except Untranslatable:
                # Only a warning: whatever needs the binary fails later, with a hint that names the missing passes.
                message = f"{self.name} leaves this module as it is, because not all of it is lowered"
                context.warn("not_lowered", message, module.loc)

    def lowers(self) -> Collection[type[Operation]]:
        return (gpu.ModuleOp,)


def _metadata(kernel: llvm.FuncOp) -> gpu.KernelMetadata:
    """Includes the parameter attributes, since llvm.byval changes what a launch passes."""
    extras = {key: attr for key, attr in kernel.attrs.items() if key == "arg_attrs"}
    return gpu.KernelMetadata(kernel.sym_name, kernel.function_type, DictionaryAttr.of(extras))


def _compile(module: gpu.ModuleOp, context: Context) -> None:
    assert context.assemble is not None
    targets = targets_of(module, context)
    functions = [op for op in module.body.entry.ops if isinstance(op, llvm.FuncOp) and not op.is_declaration]
    mark = _KERNEL_MARKS[targets[0].kind]
    kernels = sorted((op for op in functions if gpu.KERNEL in op.attrs or mark in op.attrs), key=lambda op: op.sym_name)
    for kernel in kernels:
        kernel.set_attr(mark, UNIT)
    for function in functions:  # stops LLVM from duplicating a call that contains a barrier
        function.set_attr("convergent", UNIT)
    if targets[0].kind == "rocdl":
        legalize_stack(module)
    else:
        legalize_globals(module, context)
    listing = translate(module, None, context.max_constant_elements)
    if targets[0].kind == "nvvm":
        _check_ptx_names(module)
    listed = tuple(map(_metadata, kernels))
    objects = []
    for target in targets:
        _check_chip(module, target)
        code = context.assemble(listing, target, module.loc)
        context.device_modules.append(DeviceModule(module.sym_name, module, target, code))
        objects.append(gpu.ObjectAttr(_as_attribute(target), "assembly", code, listed))
    handler = module.handler
    if handler is not None and handler.choice in module.targets:
        handler = SelectObject(IntegerAttr(module.targets.index(handler.choice)))
    Builder.ahead_of(module).build(gpu.BinaryOp, sym_name=module.sym_name, handler=handler, objects=objects)
    module.detach()


def targets_of(module: gpu.ModuleOp, context: Context) -> list[DeviceTarget]:
    """The attached targets, or else one inferred from the module's ops. The default chip is the request's."""
    kinds, requested = sorted(kinds_of(module)), kind_of_chip(context.gpu_arch)
    if len(kinds) > 1:
        hint = "a module is lowered for one kind of GPU: give each kind a module of its own"
        raise module.error("is for both nvvm and rocdl", code="unknown_target", hint=hint)
    kind: Literal["nvvm", "rocdl"] = requested if not kinds else "nvvm" if kinds == ["nvvm"] else "rocdl"
    chipset = module.attrs.get(rocdl.CHIPSET)
    default = _DEFAULT_AMD_CHIP if (kind, requested) == ("rocdl", "nvvm") else context.gpu_arch
    default = (isinstance(chipset, StringAttr) and chipset.value) or default
    attached = module.targets or [gpu.TargetAttr(kind)]
    return [DeviceTarget(kind, t.string("chip") or default, t.string("features"), t.opt_level) for t in attached]


def _as_attribute(target: DeviceTarget) -> gpu.TargetAttr:
    settings: dict[str, Attribute] = {"O": IntegerAttr(target.opt_level), "chip": StringAttr(target.chip)}
    settings.update({"features": StringAttr(target.features)} if target.features else {})
    return gpu.TargetAttr(target.kind, DictionaryAttr.of(settings))


def _check_chip(module: gpu.ModuleOp, target: DeviceTarget) -> None:
    number = target.chip.strip("sm_af")
    for op in module.walk() if number.isdecimal() else ():
        if isinstance(op, TargetIntrinsic) and op.first_chip > int(number):
            message = f"needs sm_{op.first_chip} or newer, and this module is compiled for {target.chip}"
            raise op.error(message, code="unsupported", hint=f"set target.gpu_arch, or the chip, to sm_{op.first_chip}")


def _check_ptx_names(module: gpu.ModuleOp) -> None:
    for op in module.body.entry.ops:
        is_visible = isinstance(op, GlobalValue) and op.linkage not in ("private", "internal")
        name = symbol_name(op) or ""
        if is_visible and not _PTX_NAME.fullmatch(name) and not name.startswith("llvm."):
            hint = "use letters, digits and '_', and start with a letter"
            raise op.error("has a name that PTX does not allow", code="unsupported", hint=hint)
