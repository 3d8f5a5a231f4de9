"""Capabilities and extensions that others imply, or that a version includes."""

import json
import shutil
from pathlib import Path

import pytest

from lowerdeck.dialects.spirv.capabilities import IMPLIES
from passes.conversion.to_spirv.both_ways import BUFFERS, TO_SPIRV, assert_valid, program
from support import fails, needs, transform, upstream

COPY = "%x = memref.load %m[%c0] : memref<4x{0}>  memref.store %x, %m[%i] : memref<4x{0}>"


@pytest.mark.parametrize(
    ("type", "target", "recorded"),
    [
        ("i32", "v1.0, [Shader], [SPV_KHR_variable_pointers]", "v1.0, [Shader, Matrix], [SPV_KHR_variable_pointers]"),
        ("i32", f"v1.3, [Shader], [SPV_KHR_variable_pointers, {BUFFERS}]", f"v1.0, [Shader, Matrix], [{BUFFERS}]"),
        ("i32", "v1.6, [GeometryStreams], []", "v1.3, [Shader, Matrix], []"),
        ("i8", "v1.6, [ImageQuery, UniformAndStorageBuffer8BitAccess, DotProductInput4x8Bit], []", "v1.5, ["),
    ],
)
def test_a_target_offers_what_it_implies(type, target, recorded):
    converted = transform(program({"m": f"memref<4x{type}>"}, COPY.format(type), target), TO_SPIRV)
    assert f"requires #spirv.vce<{recorded}" in converted
    assert_valid(converted)


def module(target, addressing, body=""):
    environment = f"spirv.target_env = #spirv.target_env<#spirv.vce<{target}>, #spirv.resource_limits<>>"
    return f"spirv.module {addressing} attributes {{{environment}}} {{ {body} }}"


def test_an_extension_is_met_by_its_older_name_or_by_a_version():
    def physical(version, extension):
        return module(f"{version}, [PhysicalStorageBufferAddresses], [{extension}]", "PhysicalStorageBuffer64 GLSL450")

    older = "SPV_EXT_physical_storage_buffer"
    assert f"Matrix], [{older}]> attributes" in transform(physical("v1.0", older), "spirv-update-vce")
    assert "requires #spirv.vce<v1.5" in transform(physical("v1.6", ""), "spirv-update-vce")
    assert "SPV_KHR_physical_storage_buffer" in fails(physical("v1.4", ""), "spirv-update-vce").message


@needs("mlir-opt-22", "llvm-tblgen-22")
def test_the_implied_capabilities_are_those_of_mlir():
    headers = Path(shutil.which("mlir-opt-22")).resolve().parent.parent / "include"
    if not (source := headers / "mlir/Dialect/SPIRV/IR/SPIRVBase.td").exists():
        pytest.skip("not installed: MLIR's headers")
    records = json.loads(upstream("llvm-tblgen-22", "--dump-json", "-I", str(headers), str(source), text=""))
    capabilities = [record for name, record in records.items() if name.startswith("SPIRV_C_") and "implies" in record]
    due = {each["symbol"]: {records[other["def"]]["symbol"] for other in each["implies"]} for each in capabilities}
    assert {name: set(implied) for name, implied in IMPLIES.items()} == {name: due[name] for name in due if due[name]}
