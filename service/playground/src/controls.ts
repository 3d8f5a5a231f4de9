// What this page calls the parts of the API that a diagnostic may name.

import type { Diagnostic, TextPart } from "./wire";

const CONTROLS: Record<string, string> = {
  allow_unregistered_dialects: "the “Allow unregistered dialects” box",
  "emit.assembly": "the Assembly tab",
  "emit.device_code": "the PTX tab",
  "emit.mlir": "the MLIR tab",
  "emit.remarks": "Remarks",
  "emit.trace": "the Passes tab",
  "emit.upgraded": "the Upgrade button",
  "execute.args": "the Run form",
  "execute.checks": "the Checks box",
  "execute.device": "Device",
  "execute.entry": "Entry",
  "execute.timeout_s": "Timeout",
  "execute.workgroups": "Grid",
  "target.cpu": "CPU",
  "target.features": "Features",
  "target.gpu_arch": "GPU",
  "target.math": "Math",
  "target.opt_level": "Level",
  "target.triple": "Target",
  "/v1/passes": "Ctrl+Space in the pipeline",
};

function spell({ text, control }: TextPart): string {
  return control ? (CONTROLS[control] ?? `the API's ${text}`) : text;
}

/** Rewrites the message, the hint and their copies in `rendered`, which start and end it. */
export function nameControls(diagnostic: Diagnostic): void {
  const { message, hint, message_parts: messageParts, hint_parts: hintParts } = diagnostic;
  if (messageParts) {
    diagnostic.message = messageParts.map(spell).join("");
    diagnostic.rendered = diagnostic.rendered.replace(message, () => diagnostic.message);
  }
  if (hintParts && hint) {
    diagnostic.hint = hintParts.map(spell).join("");
    diagnostic.rendered = diagnostic.rendered.slice(0, -hint.length) + diagnostic.hint;
  }
}
