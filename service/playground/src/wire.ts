// The part of the v1 contract that the page uses. api_schemas/lowerdeck_api/models.py is its source.

import type { LosslessNumber } from "lossless-json";

export type Emit =
  | "llvm_ir"
  | "mlir"
  | "optimized_llvm_ir"
  | "assembly"
  | "device_code"
  | "trace"
  | "line_map"
  | "signatures"
  | "upgraded"
  | "remarks"
  | "object"
  | "header";

/** A number that JavaScript would change, such as a large i64, stays text in a LosslessNumber. */
export type Value = boolean | number | LosslessNumber | string | Value[] | { shape: number[]; base64: string };

export interface PassSpec {
  name: string;
  options?: Record<string, unknown>;
}

export interface Target {
  opt_level?: number;
  triple?: string | null;
  cpu?: string | null;
  features?: string | null;
  gpu_arch?: string;
  math?: string;
}

export interface ExecuteOptions {
  entry?: string;
  args?: Value[];
  device?: string;
  checks?: boolean;
  timeout_s?: number | null;
  workgroups?: number[] | null;
  arrays?: "base64";
  repeat?: number;
  profile?: boolean;
}

export interface CompileRequest {
  ir: string;
  filename?: string;
  pipeline?: string | (string | PassSpec)[];
  emit?: Emit[];
  target?: Target;
  allow_unregistered_dialects?: boolean;
  execute?: ExecuteOptions | null;
}

export interface Place {
  line: number | null;
  column: number | null;
}

export interface TextPart {
  text: string;
  control: string | null;
}

export interface Diagnostic extends Place {
  severity: "error" | "warning" | "remark";
  code: string;
  message: string;
  hint: string | null;
  suggested_pipeline: string | null;
  notes: (Place & { message: string })[];
  rendered: string;
  message_parts?: TextPart[] | null;
  hint_parts?: TextPart[] | null;
}

export interface Remark extends Place {
  kind: string;
  message: string;
  notes: (Place & { message: string })[];
}

export interface TraceStep {
  pass: string;
  mlir: string;
  ms: number;
}

export interface Signature {
  name: string;
  parameters: { name: string | null; type: string }[];
  results: string[];
  workgroup_size?: number[] | null;
}

export interface ProfileLine {
  line: number;
  samples: number;
  share: number;
}

export interface Execution {
  device: string;
  results: Value[];
  /** Null for a tensor. */
  args: (Value | null)[];
  stdout: string;
  stderr: string;
  truncated: boolean;
  kernel_ms: number | null;
  times_ms: number[];
  profile: ProfileLine[] | null;
}

export type Status = "ok" | "compile_error" | "runtime_error" | "timeout" | "limit_exceeded" | "internal_error";

export interface CompileResponse {
  status: Status;
  pipeline: string | null;
  llvm_ir: string | null;
  mlir: string | null;
  optimized_llvm_ir: string | null;
  assembly: string | null;
  upgraded?: string | null;
  device_code: { module: string; format: string; text: string }[] | null;
  trace: TraceStep[] | null;
  line_map: (number | null)[] | null;
  signatures: Signature[] | null;
  remarks: Remark[] | null;
  object: string | null;
  object_blob: string | null;
  header: string | null;
  diagnostics: Diagnostic[];
  execution: Execution | null;
  timings_ms: Record<string, number>;
  cached: boolean;
}

export interface PassInfo {
  name: string;
  summary: string;
  options: { name: string; type: string; summary: string }[];
}

export interface DialectInfo {
  ops: { name: string; summary: string }[];
}

export interface Limits {
  run_s: number;
  max_run_s: number;
}

export interface Info {
  version: string;
  mlir_version: string;
  llvm_version: string;
  limits: Limits;
  targets: string[];
  devices: string[];
}

export interface Problem {
  type?: string;
  detail?: string;
}
