// What the page needs to know of an MLIR type, and of the nested lists that hold its values.

import type { Value } from "../wire";

export interface ValueType {
  /** Null when unranked; a dynamic size is null too. A scalar has no sizes. */
  shape: (number | null)[] | null;
  element: string;
}

/** The type of a complex number's parts; undefined for any other element. */
export const partOf = (element: string) => /^complex<(\w+)>$/.exec(element)?.[1];

export const isFloat = (element: string) => /^[bt]?f\d/.test(partOf(element) ?? element);

/** Undefined for anything but an integer type. */
export function integerWidth(element: string): number | undefined {
  return element === "index" ? 64 : Number(/^[su]?i(\d+)$/.exec(element)?.[1]) || undefined;
}

const SHAPED = /^(?:memref|vector|tensor)<((?:(?:\d+|\?|\*)x)*)(.*)/s;
const ELEMENT = /^(?:complex<\w+>|[\w.!]*)/;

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

export const items = (value: Value | undefined): Value[] => (Array.isArray(value) ? value : []);

export function shapeOf(value: Value | undefined): number[] {
  return Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : [];
}

/** An empty dimension counts as one, since the lists around it are still made. */
export const sizeOf = (shape: number[]) => shape.reduce((all, size) => all * Math.max(size, 1), 1);

/** Nested lists of this shape, filled in row-major order. */
export function nested([size, ...inner]: number[], next: () => Value): Value {
  return size === undefined ? next() : Array.from({ length: size }, () => nested(inner, next));
}

const NOT_FINITE: Record<string, number> = { nan: NaN, inf: Infinity, "-inf": -Infinity };

/** The nearest double to a scalar. */
export const toNumber = (value: Value) =>
  typeof value === "object" ? Number(String(value)) : (NOT_FINITE[value as string] ?? Number(value));
