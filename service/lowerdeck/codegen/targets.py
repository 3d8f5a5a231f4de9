"""The supported CPU targets."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import llvmlite.binding as llvm

from lowerdeck.codegen.features import checked_features
from lowerdeck.ir.diagnostics import CompileError, did_you_mean

if TYPE_CHECKING:
    from lowerdeck_api.models import Target

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

# Each triple, with its aliases.
_SPELLINGS = {
    "x86_64-unknown-linux-gnu": "x86_64 x86-64 amd64 x86_64-linux-gnu x86_64-pc-linux-gnu",
    "x86_64-unknown-linux-musl": "x86_64-linux-musl",
    "x86_64-apple-darwin": "x86_64-apple-macosx",
    "x86_64-pc-windows-msvc": "",
    "aarch64-unknown-linux-gnu": "aarch64 arm64 aarch64-linux-gnu",
    "aarch64-unknown-linux-musl": "aarch64-linux-musl",
    "aarch64-apple-darwin": "arm64-apple-darwin arm64-apple-macosx",
    "aarch64-none-elf": "aarch64-unknown-none-elf",
    "riscv64-unknown-linux-gnu": "riscv64 riscv riscv64-linux-gnu",
    "riscv64-unknown-elf": "",
    "riscv32-unknown-elf": "riscv32",
    "wasm32-unknown-unknown": "wasm32 wasm",
    "wasm32-unknown-wasi": "wasm32-wasi",
}
TRIPLES = tuple(_SPELLINGS)
ALIASES = {alias: triple for triple, aliases in _SPELLINGS.items() for alias in aliases.split()}

# LLVM ignores a processor that it does not know and aborts on one of the wrong width, and llvmlite cannot list them.
_PROCESSOR_NAMES = {
    "x86_64": """
        alderlake amdfam10 arrowlake arrowlake-s athlon-fx athlon64 athlon64-sse3 atom barcelona bdver1 bdver2 bdver3
        bdver4 bonnell broadwell btver1 btver2 cannonlake cascadelake clearwaterforest cooperlake core-avx-i core-avx2
        core2 corei7 corei7-avx diamondrapids emeraldrapids generic goldmont goldmont-plus gracemont grandridge
        graniterapids graniterapids-d haswell icelake-client icelake-server ivybridge k8 k8-sse3 knl knm lunarlake
        meteorlake nehalem nocona novalake opteron opteron-sse3 pantherlake penryn raptorlake rocketlake sandybridge
        sapphirerapids sierraforest silvermont skx skylake skylake-avx512 slm tigerlake tremont westmere wildcatlake
        x86-64 x86-64-v2 x86-64-v3 x86-64-v4 znver1 znver2 znver3 znver4 znver5
    """,
    "aarch64": """
        a64fx ampere1 ampere1a ampere1b ampere1c apple-a10 apple-a11 apple-a12 apple-a13 apple-a14 apple-a15 apple-a16
        apple-a17 apple-a18 apple-a19 apple-a7 apple-a8 apple-a9 apple-m1 apple-m2 apple-m3 apple-m4 apple-m5
        apple-s10 apple-s4 apple-s5 apple-s6 apple-s7 apple-s8 apple-s9 c1-nano c1-premium c1-pro c1-ultra carmel
        cobalt-100 cortex-a320 cortex-a34 cortex-a35 cortex-a510 cortex-a520 cortex-a520ae cortex-a53 cortex-a55
        cortex-a57 cortex-a65 cortex-a65ae cortex-a710 cortex-a715 cortex-a72 cortex-a720 cortex-a720ae cortex-a725
        cortex-a73 cortex-a75 cortex-a76 cortex-a76ae cortex-a77 cortex-a78 cortex-a78ae cortex-a78c cortex-r82
        cortex-r82ae cortex-x1 cortex-x1c cortex-x2 cortex-x3 cortex-x4 cortex-x925 cyclone exynos-m3 exynos-m4
        exynos-m5 falkor fujitsu-monaka gb10 generic grace kryo neoverse-512tvb neoverse-e1 neoverse-n1 neoverse-n2
        neoverse-n3 neoverse-v1 neoverse-v2 neoverse-v3 neoverse-v3ae olympus oryon-1 saphira thunderx thunderx2t99
        thunderx3t110 thunderxt81 thunderxt83 thunderxt88 tsv110
    """,
    "riscv64": """
        andes-ax25 andes-ax45 andes-ax45mpv andes-nx45 generic generic-rv64 mips-p8700 rocket-rv64 sifive-p450
        sifive-p470 sifive-p550 sifive-p670 sifive-p870 sifive-s21 sifive-s51 sifive-s54 sifive-s76 sifive-u54
        sifive-u74 sifive-x280 sifive-x390 spacemit-x60 syntacore-scr3-rv64 syntacore-scr4-rv64 syntacore-scr5-rv64
        syntacore-scr7 tt-ascalon-d8 veyron-v1 xiangshan-kunminghu xiangshan-nanhu
    """,
    "riscv32": """
        andes-a25 andes-a45 andes-n45 generic generic-rv32 rocket-rv32 rp2350-hazard3 sifive-e20 sifive-e21 sifive-e24
        sifive-e31 sifive-e34 sifive-e76 syntacore-scr1-base syntacore-scr1-max syntacore-scr3-rv32
        syntacore-scr4-rv32 syntacore-scr5-rv32
    """,
    "wasm32": """
        bleeding-edge generic lime1 mvp
    """,
}
PROCESSORS = {architecture: tuple(names.split()) for architecture, names in _PROCESSOR_NAMES.items()}

# Processor, features and ABI when the request names no processor. The RISC-V base ISA has no multiplication.
_BASELINES = {
    "x86_64": ("x86-64", "", ""),
    "aarch64": ("generic", "", ""),
    "riscv64": ("generic-rv64", "+m,+a,+f,+d,+c", "lp64d"),
    "riscv32": ("generic-rv32", "+m,+a,+f,+d,+c", "ilp32d"),
    "wasm32": ("generic", "", ""),
}

# LLVM would round to bf16 with these extensions' instructions, which flush subnormal numbers to zero.
_EXACT_BF16 = "-avx512bf16,-avxneconvert"


class Machine(NamedTuple):
    """A checked target, in the terms that LLVM takes."""

    triple: str
    cpu: str
    features: str
    abi: str
    opt_level: int


class TargetLayout(NamedTuple):
    triple: str
    data_layout: str
    pointer_width: int


@cache
def host_triple() -> str:
    triple: str = llvm.get_process_triple()
    return ALIASES.get(triple, triple)


@cache
def host_machine(opt_level: int) -> Machine:
    features = llvm.get_host_cpu_features().flatten()
    features += f",{_EXACT_BF16}" * host_triple().startswith("x86_64")
    return Machine(host_triple(), llvm.get_host_cpu_name(), features, "", opt_level)


def machine_for(target: Target) -> Machine:
    machine = _processor_for(target)
    if not target.features:
        return machine
    architecture = llvm.get_triple_parts(machine.triple).Arch
    parts = machine.features, checked_features(target.features, architecture), _EXACT_BF16 * (architecture == "x86_64")
    # With no ABI named, LLVM takes the one that the features allow.
    return machine._replace(features=",".join(filter(None, parts)), abi="")


def _processor_for(target: Target) -> Machine:
    """The default processor is the host's for the host's triple, and a baseline for any other."""
    triple = host_triple() if target.triple is None else ALIASES.get(target.triple, target.triple)
    if triple == host_triple() and target.cpu in (None, "native"):
        return host_machine(target.opt_level)
    if triple != host_triple() and triple not in TRIPLES:
        raise CompileError(
            "unknown_target",
            f"unknown target triple '{triple}'; the supported ones are {', '.join(TRIPLES)}",
            hint=did_you_mean(triple, [*TRIPLES, *ALIASES]),
        )
    architecture = llvm.get_triple_parts(triple).Arch
    if target.cpu is None:
        return Machine(triple, *_BASELINES[architecture], target.opt_level)
    processors = PROCESSORS.get(architecture, ("generic",))
    if target.cpu not in processors:
        raise CompileError(
            "unknown_target",
            f"unknown cpu '{target.cpu}' for {triple}; the known ones are {', '.join(processors)}",
            hint=did_you_mean(target.cpu, processors),
        )
    return Machine(triple, target.cpu, _EXACT_BF16 * (architecture == "x86_64"), "", target.opt_level)


def layout_for(target: Target) -> TargetLayout:
    return layout_of(machine_for(target).triple)


@cache
def layout_of(triple: str) -> TargetLayout:
    with backend(triple).create_target_machine() as machine, machine.target_data as data:
        return TargetLayout(triple, str(data), 32 if triple.startswith(("wasm32", "riscv32")) else 64)


@cache
def backend(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple)
