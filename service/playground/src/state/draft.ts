// A draft is all that a visitor has written or chosen, as they wrote it. Requests are made from it, and links into it.

import { pipelineText } from "../pipelines";
import { isFill } from "../values/fills";
import { spellValue } from "../values/spelling";
import type { CompileRequest, Emit, Target } from "../wire";

export const TAB_OUTPUTS = {
  llvm: "llvm_ir",
  passes: "trace",
  mlir: "mlir",
  optimized: "optimized_llvm_ir",
  assembly: "assembly",
  device: "device_code",
  // Typing compiles the program here too, to find its errors, but never runs it.
  run: "llvm_ir",
} as const satisfies Record<string, Emit>;
export type Tab = keyof typeof TAB_OUTPUTS;
const TABS = Object.keys(TAB_OUTPUTS) as Tab[];

const DEFAULTS = {
  ir: "",
  filename: "input.mlir",
  pipeline: "auto",
  unregistered: false,
  level: "2",
  math: "auto",
  triple: "",
  cpu: "",
  features: "",
  gpu: "",
  entry: "",
  device: "cpu",
  checks: false,
  timeout: "",
  grid: "1, 1, 1",
  /** By `argumentKey`. */
  args: {} as Record<string, string>,
  /** The arguments of a link or an example, until the entry's types are known. */
  givenArgs: [] as string[],
  tab: "llvm" as Tab,
  /** When it was last edited; 0 for an example, a link or a file as it came. */
  editedAt: 0,
};
export type Draft = Readonly<typeof DEFAULTS & { id: string }>;

/** A tab sends only the options that it shows, so that a fault in one is never out of sight. */
export const OPTION_TABS = {
  level: TABS,
  math: TABS,
  triple: ["llvm", "optimized", "assembly"],
  cpu: ["optimized", "assembly", "run"],
  features: ["optimized", "assembly", "run"],
  gpu: ["device"],
} satisfies Partial<Record<keyof Draft, Tab[]>>;
export type TargetOption = keyof typeof OPTION_TABS;

export function newDraft(given: Partial<Draft>): Draft {
  // As the editors would hold them.
  const clean = (text: string) => text.replace(/^\ufeff/, "").replace(/\r\n?/g, "\n");
  const draft = { ...DEFAULTS, ...given, id: Math.random().toString(36).slice(2) };
  return { ...draft, ir: clean(draft.ir), pipeline: clean(draft.pipeline) };
}

/** No name is part of it, so an argument outlives the renaming of its function or its parameter. */
export const argumentKey = (index: number, type: string) => `${index} ${type}`;

export function haveSameContent(one: Draft, other: Draft): boolean {
  const settings = (draft: Draft) => JSON.stringify({ ...draft, ir: "", id: "", tab: "", editedAt: 0 });
  return one.ir === other.ir && settings(one) === settings(other);
}

/** A run is for the server's own triple, which has no use for another's processor. */
export function isOptionUsed({ tab, triple }: Draft, option: TargetOption): boolean {
  const isForeign = tab === "run" && triple !== "" && (option === "cpu" || option === "features");
  return (OPTION_TABS[option] as Tab[]).includes(tab) && !isForeign;
}

/** The request behind the open tab, with only what differs from the defaults. */
export function toRequest(draft: Draft): CompileRequest {
  const chosen = (field: TargetOption | "filename" | "pipeline") =>
    draft[field] === DEFAULTS[field] ? undefined : draft[field];
  const option = (field: TargetOption) => (isOptionUsed(draft, field) && chosen(field)?.trim()) || undefined;
  const target: Target = {
    opt_level: option("level") === undefined ? undefined : Number(draft.level),
    math: option("math"),
    triple: option("triple"),
    cpu: option("cpu"),
    features: option("features"),
    gpu_arch: option("gpu"),
  };
  return {
    ir: draft.ir,
    filename: chosen("filename"),
    pipeline: chosen("pipeline"),
    emit: [TAB_OUTPUTS[draft.tab]],
    target: Object.values(target).some((value) => value !== undefined) ? target : undefined,
    allow_unregistered_dialects: draft.unregistered || undefined,
  };
}

export function fromRequest({ target = {}, execute, emit, ...request }: CompileRequest): Draft {
  const given: Partial<Record<keyof Draft, unknown>> = {
    ir: request.ir,
    filename: request.filename,
    pipeline: pipelineText(request.pipeline),
    unregistered: request.allow_unregistered_dialects,
    level: target.opt_level?.toString(),
    math: target.math,
    triple: target.triple,
    cpu: target.cpu,
    features: target.features,
    gpu: target.gpu_arch,
    entry: execute?.entry,
    device: execute?.device,
    checks: execute?.checks,
    timeout: execute?.timeout_s?.toString(),
    grid: execute?.workgroups?.join(", "),
    givenArgs: execute?.args?.map((value) => (typeof value === "string" && isFill(value) ? value : spellValue(value))),
    tab: execute ? "run" : TABS.find((tab) => TAB_OUTPUTS[tab] === emit?.[0]),
  };
  return newDraft(Object.fromEntries(Object.entries(given).filter(([, value]) => (value ?? null) !== null)));
}
