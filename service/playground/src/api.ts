// Calls to the server. Paths are relative, so that the page works behind a proxy's prefix.

import { nameControls } from "./controls";
import { fromJson, toJson } from "./json";
import { recall } from "./storage";
import type { CompileRequest, CompileResponse, Problem } from "./wire";

/** An answer that is not a success. The status is 0 when there was no answer. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    detail: string,
    readonly retryAfter?: number,
    private readonly type?: string,
  ) {
    super(detail);
  }

  /** Whether the same request may succeed later. */
  get isPassing(): boolean {
    return [0, 429, 502, 503, 504].includes(this.status) && this.type !== "urn:lowerdeck:no-device";
  }
}

async function exchange<Reply>(
  read: (response: Response) => Promise<Reply>,
  path: string,
  body?: CompileRequest,
  signal?: AbortSignal,
): Promise<Reply> {
  const headers = new Headers();
  if (recall("key")) headers.set("Authorization", `Bearer ${recall("key")}`);
  if (body) headers.set("Content-Type", "application/json");
  let response: Response;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: body && toJson(body), signal });
    if (response.ok) return await read(response);
  } catch {
    throw new Refusal(0, "");
  }
  // A proxy in between may answer with something other than problem details.
  const problem: Problem = await response.json().catch(() => ({}));
  const retryAfter = Number(response.headers.get("Retry-After")) || undefined;
  throw new Refusal(response.status, problem.detail ?? "", retryAfter, problem.type);
}

function call(path: string, body?: CompileRequest, signal?: AbortSignal): Promise<string> {
  return exchange((response) => response.text(), path, body, signal);
}

export async function get<Reply>(path: string): Promise<Reply> {
  return JSON.parse(await call(path));
}

export async function compile(request: CompileRequest, signal?: AbortSignal): Promise<CompileResponse> {
  const text = await call("v1/compile", request, signal);
  // Only a run's values need the slower, exact parser.
  const response: CompileResponse = (request.execute ? fromJson : JSON.parse)(text);
  response.diagnostics.forEach(nameControls);
  return response;
}

export async function saveSnippet(request: CompileRequest): Promise<string> {
  return JSON.parse(await call("v1/snippets", request)).id;
}

export async function loadSnippet(id: string): Promise<CompileRequest> {
  return fromJson(await call(`v1/snippets/${encodeURIComponent(id)}`)) as CompileRequest;
}

export function loadBlob(id: string): Promise<Blob> {
  return exchange((response) => response.blob(), `v1/blobs/${id}`);
}

/** A series of jobs of which only the last counts: starting one abandons the one before. */
export class Latest {
  private controller = new AbortController();

  cancel(): void {
    this.controller.abort();
  }

  start(): AbortSignal {
    this.cancel();
    this.controller = new AbortController();
    return this.controller.signal;
  }
}
