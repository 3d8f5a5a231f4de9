// The form for a run, made from the entry's signature. What is typed in it belongs to the draft.

import { byId, element, fill } from "../dom";
import { bytesOf, pickFile, takeDrops } from "../files";
import { argumentKey } from "../state/draft";
import type { Store } from "../state/store";
import { isFill, suggestion } from "../values/fills";
import { readNpy } from "../values/npy";
import { readValue } from "../values/reading";
import { spellValue } from "../values/spelling";
import { readType, shapeOf, sizeOf } from "../values/types";
import type { Diagnostic, ExecuteOptions, Limits, Signature, Value } from "../wire";

const NO_SIGNATURE: Signature = { name: "main", parameters: [], results: [] };
/** A larger array stays a word: its fill in a link, and its file's name in a field. */
const MOST_SPELLED_OUT = 1024;
const UPLOAD = /^(.*\.npy) \(.*\)$/i;

export const parameterName = (name: string | null, index: number) => `%${name?.replace(/^%/, "") ?? `arg${index}`}`;

export interface ArgumentFault {
  index: number;
  message: string;
}

export function argumentFault({ code, message }: Diagnostic): ArgumentFault | undefined {
  const match = code === "bad_argument" && /^argument (\d+) of '.*?' \(.*?\): (.)(.*)/s.exec(message);
  return match ? { index: Number(match[1]), message: `${match[2]!.toUpperCase()}${match[3]}.` } : undefined;
}

export class RunForm {
  private readonly entry = byId<HTMLSelectElement>("entry");
  private readonly timeout = byId<HTMLInputElement>("timeout");
  private readonly grid = byId<HTMLInputElement>("grid");
  private signatures: Signature[] = [];
  private inputs: HTMLInputElement[] = [];
  private rendered = "";
  private blamed: HTMLInputElement | undefined;
  private longestRun = Infinity;
  /** By the text that stands for each in its field. They are too large for the browser's storage. */
  private readonly uploads = new Map<string, Value>();

  constructor(
    private readonly store: Store,
    onSubmit: () => void,
  ) {
    byId("run-form").onsubmit = (event) => {
      event.preventDefault();
      onSubmit();
    };
    byId("run-form").oninput = ({ target }) => complain(target as HTMLElement, "");
    this.entry.oninput = () => store.edit({ entry: this.entry.value });
    store.watch((_, change) => {
      if (change === "open") {
        this.signatures = [];
        for (const input of [this.timeout, this.grid]) complain(input, "");
      }
      this.render();
    });
  }

  get signature(): Signature {
    const called = (wanted: string) => this.signatures.find(({ name }) => name === wanted);
    return called(this.store.draft.entry) ?? called("main") ?? this.signatures[0] ?? NO_SIGNATURE;
  }

  learn(devices: string[], limits: Limits): void {
    for (const option of byId<HTMLSelectElement>("device").options) {
      const name = option.value;
      Object.assign(option, { value: name, text: devices.includes(name) ? name : `${name} (offline)` });
    }
    this.timeout.placeholder = String(limits.run_s);
    this.longestRun = limits.max_run_s;
  }

  /** The functions of the text as it is now. */
  offer(signatures: Signature[]): void {
    const [old, { name }] = [this.signatures, this.signature];
    this.signatures = signatures;
    const successor = old.length === signatures.length && signatures[old.findIndex((each) => each.name === name)];
    if (successor && !signatures.some((each) => each.name === name)) this.store.adjust({ entry: successor.name });

    const { args, givenArgs } = this.store.draft;
    const { parameters } = this.signature;
    const given = parameters.slice(0, givenArgs.length).map(({ type }, i) => [argumentKey(i, type), givenArgs[i]]);
    if (given.length) this.store.adjust({ args: { ...args, ...Object.fromEntries(given) }, givenArgs: [] });
    this.render();
  }

  /** Null, with a message at the field, if one cannot be read. */
  read({ forLink }: { forLink: boolean }): ExecuteOptions | null {
    const { name, parameters, workgroup_size } = this.signature;
    const { device, checks, timeout, grid } = this.store.draft;
    const faulty: HTMLInputElement[] = [];
    const checked = <Read>(input: HTMLInputElement, read: () => Read): Read | undefined => {
      try {
        complain(input, "");
        return read();
      } catch (error) {
        complain(input, (error as Error).message);
        faulty.push(input);
        return undefined;
      }
    };
    const args = parameters.map((_, index) => checked(this.inputs[index]!, () => this.argument(index, forLink))!);
    const options = {
      entry: name,
      args: args.length ? args : undefined,
      device: device === "cpu" ? undefined : device,
      checks: checks || undefined,
      timeout_s: checked(this.timeout, () => readTimeout(timeout, this.longestRun)),
      workgroups: workgroup_size ? checked(this.grid, () => readGrid(grid)) : undefined,
    };
    faulty[0]?.focus();
    return faulty.length ? null : options;
  }

  /** Shows what the server found wrong with an argument, in place of what it found before. */
  blame(fault: ArgumentFault | undefined): void {
    const input = fault && this.inputs[fault.index];
    if (this.blamed && this.blamed !== input) complain(this.blamed, "");
    if (input) complain(input, fault.message);
    this.blamed = input;
  }

  private text(index: number): string {
    const { type } = this.signature.parameters[index]!;
    return this.store.draft.args[argumentKey(index, type)] ?? suggestion(readType(type));
  }

  private argument(index: number, forLink: boolean): Value {
    const text = this.text(index);
    const [, file] = UPLOAD.exec(text) ?? [];
    if (file && !this.uploads.has(text)) throw new Error(`Choose ${file} again: a large file lasts until a reload.`);
    const value = this.uploads.get(text) ?? readValue(text, readType(this.signature.parameters[index]!.type), index);
    return forLink && isFill(text) && sizeOf(shapeOf(value)) > MOST_SPELLED_OUT ? text : value;
  }

  private render(): void {
    const { name, parameters, workgroup_size } = this.signature;
    const names = this.signatures.map((each) => each.name);
    const identity = JSON.stringify([names, name, parameters, workgroup_size]);
    if (identity !== this.rendered) {
      this.rendered = identity;
      fill(this.entry, ...names.map((each) => new Option(`@${each}`, each, false, each === name)));
      const fields = parameters.map(({ name, type }, index) => this.field(parameterName(name, index), type, index));
      this.inputs = fields.map((field) => field.querySelector("input")!);
      fill(byId("arguments"), ...fields);
      byId("grid-field").hidden = !workgroup_size;
      byId("grid-type").textContent = `workgroups of ${workgroup_size?.join(" × ")}`;
      byId("fields-help").hidden = parameters.every(({ type }) => readType(type).shape?.length === 0);
    }
    this.inputs.forEach((input, index) => {
      if (input.value !== this.text(index)) input.value = this.text(index);
    });
  }

  private field(name: string, type: string, index: number): HTMLElement {
    const write = (text: string) =>
      this.store.edit({ args: { ...this.store.draft.args, [argumentKey(index, type)]: text } });
    const input: HTMLInputElement = element("input", {
      spellcheck: false,
      autocomplete: "off",
      oninput: () => write(input.value),
    });
    const upload = async (file: File) => {
      try {
        write(this.standIn(file.name, readNpy(await bytesOf(file))));
        complain(input, "");
      } catch (error) {
        complain(input, `${file.name}: ${(error as Error).message}`);
      }
    };
    const onclick = () => pickFile(upload, ".npy");
    const button = { type: "button" as const, className: "small", title: `Upload a NumPy file for ${name}`, onclick };
    const field = element(
      "div",
      { className: "field" },
      element("label", {}, element("code", {}, name), element("code", { className: "type", title: type }, type), input),
      readType(type).shape?.length !== 0 && element("button", button, ".npy"),
      element("p", { className: "complaint", id: `complaint-${index}` }),
    );
    input.setAttribute("aria-describedby", `complaint-${index}`);
    takeDrops(field, upload);
    return field;
  }

  private standIn(filename: string, value: Value): string {
    if (sizeOf(shapeOf(value)) <= MOST_SPELLED_OUT) return spellValue(value);
    const shape = shapeOf(value).join(" × ");
    let text = `${filename.replace(/\.npy$/i, "")}.npy (${shape})`;
    // Another field may hold an earlier file of this name.
    for (let copy = 2; this.uploads.has(text); copy++) text = text.replace(/\([^(]*$/, `(${shape}, upload ${copy})`);
    this.uploads.set(text, value);
    return text;
  }
}

function complain(input: HTMLElement, message: string): void {
  const place = document.getElementById(input.getAttribute("aria-describedby") ?? "");
  if (!place) return;
  input.ariaInvalid = message ? "true" : null;
  place.textContent = message;
}

function readTimeout(text: string, most: number): number | undefined {
  if (!text.trim()) return undefined;
  const seconds = Number(text);
  if (!(seconds > 0 && Number.isFinite(seconds))) throw new Error("The timeout is a number of seconds, as in 2.5.");
  if (seconds > most) throw new Error(`This server allows a timeout of at most ${most} s.`);
  return seconds;
}

function readGrid(text: string): number[] {
  const counts = text
    .trim()
    .split(/[\s,x×]+/)
    .map(Number);
  if (counts.length > 3 || !counts.every((count) => Number.isSafeInteger(count) && count > 0)) {
    throw new Error("Enter up to three counts of workgroups, as in 4, 2, 1.");
  }
  return [...counts, 1, 1].slice(0, 3);
}
