// A request as a curl command or a Python script, and the dialog that hands such text over.

import { isLosslessNumber } from "lossless-json";
import { byId } from "./dom";
import { toJson } from "./json";
import { recall } from "./storage";
import type { CompileRequest } from "./wire";

const serverUrl = () => new URL(".", location.href).href.replace(/\/$/, "");

export function asCurl(request: CompileRequest): string {
  const url = `${serverUrl()}/v1/compile`.replaceAll("'", "%27");
  const key = recall("key") ? `  -H "Authorization: Bearer $LOWERDECK_API_KEY" \\\n` : "";
  const fields = Object.entries(request).filter(([, value]) => value !== undefined);
  const body = fields.map(([name, value]) => `  "${name}": ${toJson(value)}`).join(",\n");
  // The shell expands nothing in a quoted here-document, and no line of this JSON can be its end marker.
  const flags = `  -H 'Content-Type: application/json' --data-binary @- <<'JSON'`;
  return `curl -sS '${url}' \\\n${key}${flags}\n{\n${body}\n}\nJSON\n`;
}

function python(value: unknown): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (typeof value !== "object" || isLosslessNumber(value)) return toJson(value);
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${entries.map(([name, item]) => `${toJson(name)}: ${python(item)}`).join(", ")}}`;
}

function pythonLines(text: string): string {
  // Backslashes, control characters, and quotes that could be part of the closing three.
  const escaped = text.replace(/\\|[^\n\t -\uffff]|"(?="|$)/g, (character) => toJson(character).slice(1, -1));
  return `"""\\\n${escaped}"""`;
}

export function asPython({ ir, execute, emit, ...rest }: CompileRequest): string {
  const given = Object.entries(execute ? { ...execute, ...rest } : { emit, ...rest });
  const keywords = given.flatMap(([name, value]) => (value === undefined ? [] : `        ${name}=${python(value)},`));
  const listings: Partial<Record<string, string[]>> = {
    trace: ["for step in reply.trace or []:", '    print(f"// after {step.pass_name}\\n{step.mlir}")'],
    device_code: ["for module in reply.device_code or []:", "    print(module.text)"],
  };
  const kind = emit?.[0] ?? "llvm_ir";
  const printing = execute
    ? ['print(reply.stdout, end="")', "print(reply.results, reply.args)"]
    : [
        "for diagnostic in reply.diagnostics:",
        "    print(diagnostic.rendered)",
        ...(listings[kind] ?? [`print(reply.${kind})`]),
      ];
  return [
    "from lowerdeck_api import Client",
    "",
    `IR = ${pythonLines(ir)}`,
    "",
    `with Client(${toJson(serverUrl())}) as deck:${recall("key") ? "  # reads LOWERDECK_API_KEY" : ""}`,
    `    reply = deck.${execute ? "run" : "compile"}(`,
    "        IR,",
    ...keywords,
    "    )",
    ...printing,
    "",
  ].join("\n");
}

/** False where there is no clipboard to write to, as over plain HTTP to another machine. */
export async function copy(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

export async function handOver(title: string, text: string): Promise<void> {
  const field = byId<HTMLTextAreaElement>("export-text");
  const copied = await copy(text);
  byId("export-title").textContent = title;
  byId("export-state").textContent = copied ? "Copied to the clipboard." : "Press Ctrl+C to copy it.";
  field.value = text;
  field.rows = Math.min(40, text.split("\n").length);
  byId<HTMLDialogElement>("export").showModal();
  field.setSelectionRange(0, copied ? 0 : text.length, "backward");
  field.scrollTo(0, 0);
}
