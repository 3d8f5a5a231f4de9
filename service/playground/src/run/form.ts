// The form for a run, made from the entry's signature.

import { byId, choose, element, fill } from "../dom";
import type { ExecuteOptions, Signature } from "../wire";
import { readType, readValue, spellValue, suggestion } from "./values";

const NO_SIGNATURE: Signature = { name: "main", parameters: [], results: [] };

export const parameterName = (name: string | null, index: number) => `%${name?.replace(/^%/, "") ?? `arg${index}`}`;

export class RunForm {
  private readonly entry = byId<HTMLSelectElement>("entry");
  private readonly device = byId<HTMLSelectElement>("device");
  private readonly checks = byId<HTMLInputElement>("checks");
  private readonly grid = element("input", { id: "grid", value: "1, 1, 1", autocomplete: "off" });
  private signatures: Signature[] = [];
  private inputs: HTMLInputElement[] = [];
  private rendered = "";
  /** What was typed, by function, position and type, so that it outlives edits of the source. */
  private readonly typed = new Map<string, string>();
  /** Loaded options. Their entry and arguments wait for the signatures. */
  private loaded: ExecuteOptions | null = null;
  private timeout: ExecuteOptions["timeout_s"];

  constructor(onEdit: () => void, onSubmit: () => void) {
    const form = byId<HTMLFormElement>("run-form");
    form.noValidate = true;
    form.oninput = onEdit;
    form.onsubmit = (event) => {
      event.preventDefault();
      onSubmit();
    };
    this.entry.onchange = () => this.renderFields();
  }

  get signature(): Signature {
    return this.signatures.find(({ name }) => name === this.entry.value) ?? NO_SIGNATURE;
  }

  learn(devices: string[]): void {
    for (const option of this.device.options) {
      const name = option.value;
      Object.assign(option, { value: name, text: devices.includes(name) ? name : `${name} (offline)` });
    }
  }

  load(options: ExecuteOptions): void {
    this.loaded = options;
    this.timeout = options.timeout_s;
    this.checks.checked = options.checks ?? false;
    this.grid.value = (options.workgroups ?? [1, 1, 1]).join(", ");
    choose(this.device, options.device ?? "cpu");
    this.typed.clear();
    this.offer([], false);
  }

  offer(signatures: Signature[], areOfLoadedText = true): void {
    const loaded = areOfLoadedText ? this.loaded : null;
    const names = signatures.map(({ name }) => name);
    const entry = [loaded?.entry ?? this.entry.value, "main", ...names].find((name) => names.includes(name));
    if (String(names) !== String(this.signatures.map(({ name }) => name))) {
      fill(this.entry, ...names.map((name) => new Option(`@${name}`, name)));
    }
    this.signatures = signatures;
    this.entry.value = entry ?? "";
    if (loaded) {
      loaded.args?.forEach((value, index) => this.typed.set(this.key(index), spellValue(value)));
      this.loaded = null;
    }
    this.renderFields();
  }

  /** Null, with a message at the field, if one cannot be read. */
  read(): ExecuteOptions | null {
    const { name, parameters, workgroup_size } = this.signature;
    const args = parameters.map(({ type }, i) => checked(this.inputs[i]!, (text) => readValue(text, readType(type))));
    const workgroups = workgroup_size ? checked(this.grid, readGrid) : undefined;
    if (!byId<HTMLFormElement>("run-form").reportValidity()) return null;
    return {
      entry: name,
      args: args.length ? (args as ExecuteOptions["args"]) : undefined,
      device: this.device.value === "cpu" ? undefined : this.device.value,
      checks: this.checks.checked || undefined,
      timeout_s: this.timeout ?? undefined,
      workgroups,
    };
  }

  private key(index: number): string {
    return `${this.signature.name} ${index} ${this.signature.parameters[index]?.type}`;
  }

  private renderFields(): void {
    const { name, parameters, workgroup_size } = this.signature;
    const identity = JSON.stringify([name, parameters, workgroup_size]);
    if (identity === this.rendered) return;
    this.rendered = identity;
    this.inputs = parameters.map(({ type }, index) => {
      const key = this.key(index);
      const value = this.typed.get(key) ?? suggestion(readType(type));
      const input = element("input", { value, spellcheck: false, autocomplete: "off" });
      input.addEventListener("input", () => this.typed.set(key, input.value));
      return input;
    });
    fill(
      byId("fields"),
      ...parameters.map(({ name, type }, index) => field(parameterName(name, index), type, this.inputs[index]!)),
      workgroup_size && field("Grid", `workgroups of ${workgroup_size.join(" × ")}`, this.grid),
    );
    byId("fields-help").hidden = parameters.every(({ type }) => readType(type).shape?.length === 0);
  }
}

function field(name: string, type: string, input: HTMLInputElement): HTMLElement {
  input.oninput = () => input.setCustomValidity("");
  const typeName = element("code", { className: "type", title: type }, type);
  return element("label", {}, element("code", {}, name), typeName, input);
}

function checked<Read>(input: HTMLInputElement, read: (text: string) => Read): Read | undefined {
  try {
    input.setCustomValidity("");
    return read(input.value);
  } catch (error) {
    input.setCustomValidity((error as Error).message);
    return undefined;
  }
}

function readGrid(text: string): number[] {
  const counts = text.trim().split(/[\s,x×]+/).map(Number);
  if (counts.length > 3 || !counts.every((count) => Number.isSafeInteger(count) && count > 0)) {
    throw new Error("Enter up to three counts of workgroups, as in 4, 2, 1.");
  }
  return [...counts, 1, 1].slice(0, 3);
}
