"""One request's machine-code outputs. `Job.run` calls the methods in the order in which they are written."""

from __future__ import annotations

import binascii
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lowerdeck.codegen.listing import Listing
from lowerdeck.codegen.shared_lines import SharedLines
from lowerdeck.codegen.source_comments import with_source_comments
from lowerdeck.codegen.targets import machine_for
from lowerdeck.codegen.vectorizer_remarks import read_remarks
from lowerdeck.ir.diagnostics import CompileError, Diagnostic
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.machine_code.interface import CInterface
from lowerdeck.machine_code.objects import build_object
from lowerdeck.passes.base import Context
from lowerdeck.passes.pipeline.parsing import Step
from lowerdeck.passes.pipeline.preparation import codegen_steps
from lowerdeck.runtime import Sandbox
from lowerdeck.runtime.crashes import locating_crashes
from lowerdeck.syntax.lexer import Source
from lowerdeck_api import CompileRequest, CompileResponse, Limits

HOST_CODE = frozenset({"optimized_llvm_ir", "assembly", "object", "header"})
_LEAST_VECTORIZING_LEVEL = 2
_OMITTED = "omitted"  # a kind of remark


@dataclass
class MachineCode:
    request: CompileRequest
    response: CompileResponse
    limits: Limits
    sandbox: Sandbox
    context: Context
    deadline: float
    shared_lines: SharedLines = field(default_factory=dict)
    interface: CInterface | None = None

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)

    @property
    def wants_remarks(self) -> bool:
        return "remarks" in self.request.emit and self.request.target.opt_level >= _LEAST_VECTORIZING_LEVEL

    def note_signatures(self, module: Operation) -> None:
        """Call this before any pass, while types are as the user wrote them."""
        if "object" in self.request.emit or "header" in self.request.emit:
            self.interface = CInterface(module)

    def prepare(
        self, module: Operation, listing: Listing, run: Callable[[Step], None], translate: Callable[[], Listing]
    ) -> Listing:
        """Rewrites `module` to suit LLVM, and writes the header. The user's `llvm_ir` is taken before this."""
        is_changed = False
        for step in codegen_steps(module, listing, self.shared_lines):
            run(step)
            is_changed = True
        listing = translate() if is_changed else listing
        if self.interface is not None:
            self.interface.bind(module, listing, self.context, self.request.filename)
            if "header" in self.request.emit:
                self.response.header = self.interface.header(self.request.filename, machine_for(self.request.target))
        return listing

    def generate(self, listing: Listing, source: Source) -> None:
        """Each output has a child of its own, since each needs other text or other options."""
        emit, target, response = self.request.emit, self.request.target, self.response
        with locating_crashes(listing):
            if "optimized_llvm_ir" in emit:
                response.optimized_llvm_ir = self.sandbox.generate(
                    listing.text, target, optimized=True, assembly=False, timeout_s=self.seconds_left
                ).optimized_llvm_ir
            if "assembly" in emit:
                text = listing.with_line_table(directives_only=True)
                made = self.sandbox.generate(text, target, optimized=False, assembly=True, timeout_s=self.seconds_left)
                response.assembly = with_source_comments(made.assembly or "", machine_for(target).triple, source.line)
            if "object" in emit:
                self._give_object(listing)
        if self.wants_remarks:
            self.context.remarks += self._vectorizer_remarks(listing)

    def _give_object(self, listing: Listing) -> None:
        assert self.interface is not None
        image = build_object(
            listing, self.interface, self.request.target, self.sandbox, self.seconds_left, self.context
        )
        if len(image) * 4 // 3 <= self.limits.body_bytes // 2:
            self.response.object = binascii.b2a_base64(image, newline=False).decode()
        else:
            self.response.attach_object(image)

    def _vectorizer_remarks(self, listing: Listing) -> list[Diagnostic]:
        """They are an extra: a request does not fail for want of them."""
        text, request = listing.with_line_table(imports_data=True), {"output": "remarks"}
        try:
            _, log = self.sandbox.ask_llvm(text, self.request.target, request, self.seconds_left)
        except CompileError as error:
            message = f"LLVM's remarks are left out: {error.diagnostic.message}"
            return [Diagnostic(_OMITTED, message, error.diagnostic.loc, severity="remark")]
        remarks = read_remarks(log)
        # What is said of a function that several loop nests share holds for each of them.
        at = {remark.loc.position: remark for remark in remarks if remark.loc}
        for places in self.shared_lines.values():
            remarks += [replace(at[shared], loc=Location.at(*own)) for shared, own in places.items() if shared in at]
        return remarks
