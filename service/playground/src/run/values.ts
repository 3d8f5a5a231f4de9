// Arguments: from a type to a first suggestion, and from what was typed to a JSON value.

import { isLosslessNumber } from "lossless-json";
import { fromJson, toJson } from "../json";
import type { Value } from "../wire";

export interface ValueType {
  /** Null when unranked; a dynamic size is null too. A scalar has no sizes. */
  shape: (number | null)[] | null;
  element: string;
}

/** The type of a complex number's parts; undefined for any other element. */
export const partOf = (element: string) => /^complex<(\w+)>$/.exec(element)?.[1];

const SHAPED = /^(?:memref|vector|tensor)<((?:(?:\d+|\?|\*)x)*)(.*)/s;
const ELEMENT = /^(?:complex<\w+>|[\w.!]*)/;
const FILL = /^(zeros|ones|iota)(?:\s*\(([\d\s,x]*)\))?$/;
const SUGGESTED_SIZE = 4;
const MOST_SPELLED_OUT = 32;
const MOST_FILLED = 2 ** 20;

/** A shader's buffer takes any shape that fills it. This is the one of its first member. */
function readBuffer(type: string): ValueType {
  const [, containers = "", element = "i8"] = /^(.*?)(?<![a-wyz])((?:[su]?i|b?f)\d+)\b/s.exec(type) ?? [];
  const sizes = [...containers.matchAll(/rtarray<|<(\d+) ?x/g)].map(([, size]) => (size ? Number(size) : null));
  return { shape: sizes.length ? sizes : [1], element };
}

export function readType(type: string): ValueType {
  if (type.startsWith("!spirv.")) return readBuffer(type);
  const [, sizes, rest] = SHAPED.exec(type) ?? [];
  if (sizes === undefined || rest === undefined) return { shape: [], element: ELEMENT.exec(type)![0] };
  const inner = readType(rest);
  if (sizes === "*x" || !inner.shape) return { shape: null, element: inner.element };
  const outer = sizes.split("x").slice(0, -1);
  return { ...inner, shape: [...outer.map((size) => (size === "?" ? null : Number(size))), ...inner.shape] };
}

const product = (sizes: number[]) => sizes.reduce((all, size) => all * Math.max(size, 1), 1);

export function suggestion({ shape, element }: ValueType): string {
  if (shape?.length === 0 && partOf(element)) return "[3, 4]";
  if (shape?.length === 0) return element === "i1" ? "true" : /^b?f/.test(element) ? "2.0" : String(SUGGESTED_SIZE);
  const sizes = (shape ?? [null]).map((size) => size ?? SUGGESTED_SIZE);
  if (product(sizes) <= MOST_SPELLED_OUT) return spellValue(filled("iota", sizes, element));
  return shape?.includes(null) ? `iota(${sizes.join(", ")})` : "iota";
}

export function spellValue(value: Value): string {
  return Array.isArray(value) ? `[${value.map(spellValue).join(", ")}]` : toJson(value);
}

/** Throws a message for the user. Whether the value suits the type is for the server to say. */
export function readValue(text: string, { shape, element }: ValueType): Value {
  const [, fill, given] = FILL.exec(text.trim()) ?? [];
  if (fill) {
    const sizes = given === undefined ? shape : (given.match(/\d+/g) ?? []).map(Number);
    if (!sizes?.every((size) => size !== null)) throw new Error(`This type needs a shape, as in ${fill}(4, 4).`);
    if (product(sizes) > MOST_FILLED) {
      throw new Error(`The page fills at most ${MOST_FILLED.toLocaleString("en")} elements; use the Python SDK.`);
    }
    return filled(fill, sizes, element);
  }
  try {
    return fromJson(text.replace(/"[^"]*"|(-?\binf|\bnan)\b/g, (all, word) => (word ? `"${word}"` : all))) as Value;
  } catch {
    const scalar = partOf(element) ? "a complex number as [re, im]" : "a number, true or false";
    throw new Error(`Enter ${shape?.length === 0 ? scalar : "nested lists, zeros, ones or iota"}.`);
  }
}

function filled(fill: string, sizes: number[], element: string): Value {
  const part = partOf(element);
  // Counting starts again before it would leave the type's range.
  const scalar = part ?? element;
  const width = Number(/^[su]?i(\d+)$/.exec(scalar)?.[1] ?? (scalar === "f16" ? 12 : /^f\dE/.test(scalar) ? 3 : 32));
  const period = 2 ** Math.max(width - 1, 1);
  let count = 0;
  const next = () => (fill === "iota" ? count++ % period : Number(fill === "ones"));
  const build = ([size, ...inner]: number[]): Value => {
    if (size !== undefined) return Array.from({ length: size }, () => build(inner));
    return part ? [next(), 0] : element === "i1" ? next() === 1 : next();
  };
  return build(sizes);
}

/** An f32 comes as its exact value; the fewest digits that still name it are easier to read. */
export function spellElement(value: Value, element: string): string {
  const part = partOf(element);
  if (part && Array.isArray(value)) {
    const [real, imaginary = ""] = value.map((each) => spellElement(each, part));
    const isNegative = imaginary.startsWith("-");
    return `${real} ${isNegative ? "-" : "+"} ${imaginary.slice(Number(isNegative))}i`;
  }
  if (typeof value === "string" || isLosslessNumber(value)) return String(value);
  if (typeof value === "number" && element === "f32" && !Number.isSafeInteger(value)) {
    for (let digits = 1; digits < 10; digits++) {
      const short = Number(value.toPrecision(digits));
      if (Math.fround(short) === value) return String(short);
    }
  }
  return toJson(value);
}
