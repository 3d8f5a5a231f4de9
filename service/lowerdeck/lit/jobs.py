"""One job for a tool: on the user's own text wherever that is known, with diagnostics placed in the user's file."""

import re
from collections.abc import Iterable

from lowerdeck.lit.outcomes import Broken, Finding, Module, TimedOut, Unsupported
from lowerdeck.lit.workspace import Workspace
from lowerdeck_api import ApiError, CompileRequest, CompileResponse, Diagnostic, Status

_UNSUPPORTED_CODES = ("unsupported", "unsupported_type", "unknown_pass", "unknown_option", "foreign_target")
# A choice of an option, or an op to nest passes on, that upstream may well have.
_LACKING_CHOICE = re.compile(r"must be one of|cannot be nested on")
_OUR_OWN = ("unresolved_symbol", "pass_order", "codegen_failed", "no_device", "sandbox_unavailable")
_UNKNOWN_NAMES = ("unknown_op", "unknown_type", "unknown_attribute")
_UNKNOWN_TO_UPSTREAM = ("ignored_option", "legacy_syntax")
_EXTENSIBLE_DIALECT = "transform"  # each project and library adds ops to it
_VERDICTS = (Status.OK, Status.COMPILE_ERROR, Status.RUNTIME_ERROR)
# What a RUN line or `lowerdeck test` calls the parts of the API that a diagnostic may name.
_FLAGS = {
    "allow_unregistered_dialects": "--allow-unregistered-dialect",
    "emit.upgraded": "'lowerdeck upgrade'",
    "execute.checks": "--checks",
    "execute.device": "--device",
    "execute.entry": "-e",
    "execute.timeout_s": "--timeout",
    "target.opt_level": "-O",
    "/v1/dialects": "'lowerdeck dialects'",
    "/v1/passes": "'lowerdeck passes'",
}


async def run_job(workspace: Workspace, module: Module, **fields: object) -> CompileResponse:
    """Raises if the job failed on a limit or a missing feature of Lowerdeck, which says nothing about the test."""
    given = {"ir": module.ir, "filename": module.filename, "pipeline": list(module.pipelines)}
    try:
        response = await workspace.backend.compile(CompileRequest.model_validate(given | fields))
    except ApiError as error:
        if error.status == 413:
            raise Broken(error.problem.detail) from None
        raise
    response = _refused_as_upstream_would(response)
    kept = [each for each in response.diagnostics if each.severity == "error" or each.code not in _UNKNOWN_TO_UPSTREAM]
    response.diagnostics = [_moved(diagnostic.reworded(_FLAGS, "the API's {}"), module) for diagnostic in kept]
    for fault in errors_in(response):
        found = finding(workspace, module, fault)
        if fault.code in _UNSUPPORTED_CODES or (fault.stage == "pipeline" and _LACKING_CHOICE.search(fault.message)):
            raise Unsupported(found.message, found.line, found.detail)
        if response.status is Status.TIMEOUT and fault.stage == "run":
            raise TimedOut(found.message, found.line, found.detail)
        if response.status not in _VERDICTS or fault.code in _OUR_OWN or fault.stage == "pipeline":
            raise Broken(found.message, found.line, found.detail)
    return response


def _refused_as_upstream_would(response: CompileResponse) -> CompileResponse:
    """Makes the first `upstream_invalid` warning the only error, as mlir-opt would refuse the IR there."""
    for each in response.diagnostics:
        if each.code == "upstream_invalid":
            rendered = each.rendered.replace(": warning: ", ": error: ", 1)
            error = each.model_copy(update={"severity": "error", "rendered": rendered})
            return CompileResponse(status=Status.COMPILE_ERROR, diagnostics=[error])
    return response


def refuse_foreign_dialects(workspace: Workspace, module: Module, diagnostics: Iterable[Diagnostic]) -> None:
    """An unknown name in a dialect that we have is a typo. In any other, it is probably a downstream extension."""
    for diagnostic in diagnostics:
        named = diagnostic.code in _UNKNOWN_NAMES and re.search(r"'[!#]?(\w+)\.", diagnostic.message)
        if named and named[1] not in workspace.backend.dialects:
            found = finding(workspace, module, diagnostic)
            raise Unsupported(f"the dialect '{named[1]}' is not supported", found.line)
        if named and named[1] == _EXTENSIBLE_DIALECT:
            raise Unsupported(diagnostic.message, finding(workspace, module, diagnostic).line)


def errors_in(response: CompileResponse) -> list[Diagnostic]:
    return [diagnostic for diagnostic in response.diagnostics if diagnostic.severity == "error"]


def finding(workspace: Workspace, module: Module, diagnostic: Diagnostic) -> Finding:
    line = diagnostic.line if module.filename == workspace.name else None
    return Finding(diagnostic.message, line, diagnostic.rendered)


def rendered(response: CompileResponse) -> str:
    return "".join(f"{diagnostic.rendered}\n" for diagnostic in response.diagnostics)


def _moved(diagnostic: Diagnostic, module: Module) -> Diagnostic:
    """Map line numbers in a piece of a file to line numbers in the file."""
    offset = module.first_line - 1
    diagnostic.line = diagnostic.line and diagnostic.line + offset
    for note in diagnostic.notes:
        note.line = note.line and note.line + offset
    heading = re.compile(rf"^({re.escape(module.filename)}:)(\d{{1,9}})(?=:\d+: )", re.MULTILINE)
    diagnostic.rendered = heading.sub(lambda match: f"{match[1]}{int(match[2]) + offset}", diagnostic.rendered)
    return diagnostic
