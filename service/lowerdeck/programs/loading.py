"""Compiles a request into an image."""

from __future__ import annotations

import gc
import json
import secrets
from typing import BinaryIO

from lowerdeck.codegen.launches import fingerprint
from lowerdeck.codegen.translate import modules_in
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import visibility
from lowerdeck.job import Job, defined_functions, entry_of, respond
from lowerdeck.passes.conversion.from_spirv.direct import launch_key
from lowerdeck.programs.images import FaultContext, Manifest, StoredEntry
from lowerdeck.reporting import Quotes
from lowerdeck.runtime import Entry, Program, Sandbox, image_file
from lowerdeck.runtime.image_file import Section
from lowerdeck.runtime.protocol import Blob
from lowerdeck_api import CompileRequest, CompileResponse, ExecuteOptions, Limits, Status

# Each entry is code that LLVM cannot drop or specialise. Any further function is compiled when a run first names it.
_MOST_ENTRIES = 64
_WORTH_COLLECTING = 2**26  # bytes


def load(
    request: CompileRequest, limits: Limits, sandbox: Sandbox, file: BinaryIO | None, *, requires_entry: bool
) -> tuple[CompileResponse, int | None]:
    """Returns the response, and the image's descriptor unless that is a failure.

    The image has the public functions, for the device and the checks of `request.execute`. With `requires_entry` it
    also has the entry named there, whatever its visibility.
    """
    job = _LoadJob(request, limits, sandbox, file, requires_entry)
    response = respond(job, limits)
    if response.status is not Status.OK:
        return response, None
    sections = job.sections
    del job
    if sum(len(piece) for pieces in sections.values() for _, piece in pieces) > _WORTH_COLLECTING:
        gc.collect()  # The IR is cyclic. Without it, each weight is freed as it enters the image.
    return response, image_file.write(sections)


class _LoadJob(Job):
    def __init__(
        self, request: CompileRequest, limits: Limits, sandbox: Sandbox, file: BinaryIO | None, requires_entry: bool
    ) -> None:
        super().__init__(request, limits, sandbox, False, file)
        assert request.execute is not None
        self.requires_entry = requires_entry
        self.launches: dict[str, str] = {}
        self.manifest = Manifest(filename=request.filename, checks=request.execute.checks, functions=[], entries={})
        self.faults = FaultContext(quotes=Quotes(), shared_lines=[])
        self.sections: dict[Section, list[tuple[int, Blob]]] = {}

    def run(self) -> None:
        super().run()
        self.add(Section.NAME, secrets.token_hex(16).encode())
        self.add(Section.MANIFEST, self.manifest.model_dump_json().encode())
        self.add(Section.QUOTES, self.faults.model_dump_json().encode())

    def add(self, section: Section, contents: Blob, offset: int = 0) -> None:
        self.sections.setdefault(section, []).append((offset, contents))

    def find_entries(self, module: Operation, options: ExecuteOptions) -> list[Entry]:
        functions, scopes = defined_functions(module), set(modules_in(module))
        hosted = [function for function in functions if function.parent_op in scopes]
        self.manifest.functions = [function.sym_name for function in functions]
        self.faults.quotes = Quotes.of((op.loc for op in module.walk()), self.source)
        entries = super().find_entries(module, options) if self.requires_entry else []
        if entries and all(function.sym_name != options.entry for function in hosted):
            self.launches[options.entry] = launch_key(options)
        public = [entry_of(function) for function in hosted if visibility(function) == "public"]
        by_name: dict[str, Entry] = {}
        for entry in entries + sorted(public, key=lambda each: each.name != options.entry):
            by_name.setdefault(entry.name, entry)
        return list(by_name.values())[:_MOST_ENTRIES]

    def add_kernels(self) -> list[tuple[str, int]]:
        """Compiles the PTX now, so that no run has to. Returns the fingerprint of each, and the size of its cubin."""
        modules = {m.code.encode(): m.target.opt_level for m in self.context.device_modules if m.target.kind == "nvvm"}
        cubins = self.sandbox.compile_kernels([*modules.items()], self.seconds_left) if modules else []
        self.add(Section.KERNELS, b"".join(cubins))
        return [(fingerprint(ptx), len(cubin)) for ptx, cubin in zip(modules, cubins, strict=False)]

    def execute(self, program: Program, options: ExecuteOptions) -> None:
        with self.timed("codegen"):
            build = self.sandbox.build(
                program, self.request.target, options.device, self.seconds_left, requires_entry=self.requires_entry
            )
            self.context.warnings += build.warnings
            cubins = self.add_kernels() if options.device == "cuda" else []
        for entry in (program.entry, *program.other_entries):
            if entry.name in build.entries:
                self.manifest.entries[entry.name] = StoredEntry.of(entry, self.launches.get(entry.name))
        self.manifest.is_threaded = bool(build.recipe["threaded"])
        self.faults.shared_lines = [(call, list(places.items())) for call, places in program.shared_lines.items()]
        rows = [(each.name, each.is_constant, each.alignment) for each in program.data]
        offsets, _ = image_file.place_globals(rows, [len(each.contents) for each in program.data])
        for each, offset in zip(program.data, offsets, strict=True):
            self.add(Section.CONSTANTS if each.is_constant else Section.VARIABLES, each.contents, offset)
        self.add(Section.RECIPE, json.dumps({**build.recipe, "offsets": offsets, "cubins": cubins}).encode())
        self.add(Section.OBJECT, build.code)
        self.add(Section.LINE_TABLE, build.line_table)
        self.add(Section.CHECKER, build.checker)
