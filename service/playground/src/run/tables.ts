// A value of any rank: a scalar as text, and an array as tables of its last two dimensions.

import { element } from "../dom";
import type { Value } from "../wire";
import { partOf, readType, spellElement } from "./values";

const MOST_ROWS = 32;
const MOST_COLUMNS = 64;
const MOST_TABLES = 8;

const items = (value: Value | undefined): Value[] => (Array.isArray(value) ? value : []);

function shapeOf(value: Value | undefined): number[] {
  return Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : [];
}

/** Cells that differ from those of `before` stand out. */
export function showValue(value: Value, type: string, before?: Value): HTMLElement {
  const elementType = readType(type).element;
  // The innermost lists of complex numbers are their two parts.
  const lists = shapeOf(value);
  const shape = partOf(elementType) && lists.at(-1) ? lists.slice(0, -1) : lists;
  if (!shape.length) return element("code", { className: "scalar" }, spellElement(value, elementType));
  if (shape.includes(0)) return element("p", { className: "muted" }, "No elements.");

  const tables: HTMLElement[] = [];
  const visit = (part: Value, old: Value | undefined, path: number[]): void => {
    if (shape.length - path.length > 2) {
      for (const [index, inner] of items(part).entries()) {
        if (tables.length < MOST_TABLES) visit(inner, items(old)[index], [...path, index]);
      }
      return;
    }
    const made = shape.length === 1 ? table([part], [old], elementType) : table(items(part), items(old), elementType);
    if (shape.length === 1) made.classList.add("flat");
    if (path.length) made.createCaption().append(`[${path.join(", ")}, :, :]`);
    tables.push(made);
  };
  visit(value, before, []);

  const isCut =
    shape.at(-1)! > MOST_COLUMNS ||
    (shape.at(-2) ?? 1) > MOST_ROWS ||
    shape.slice(0, -2).reduce((count, size) => count * size, 1) > MOST_TABLES;
  const note = `The start of ${shape.join(" × ")} elements. Copy takes them all.`;
  const scroller = element("div", { className: "tables", tabIndex: 0 }, ...tables);
  return element("div", {}, scroller, isCut && element("p", { className: "muted" }, note));
}

function table(rows: Value[], oldRows: (Value | undefined)[], elementType: string): HTMLTableElement {
  const shown = rows.slice(0, MOST_ROWS).map((row) => items(row).slice(0, MOST_COLUMNS));
  const heading = (scope: string, index: number) => element("th", { scope }, String(index));
  const cell = (value: Value, old: Value | undefined) => {
    const className = old !== undefined && !isSame(value, old, elementType) ? "changed" : "";
    return element("td", { className, title: String(value) }, spellElement(value, elementType));
  };
  const columns = element("tr", {}, element("th"), ...shown[0]!.map((_, index) => heading("col", index)));
  const body = shown.map((row, i) =>
    element("tr", {}, heading("row", i), ...row.map((value, j) => cell(value, items(oldRows[i])[j]))),
  );
  return element("table", {}, element("thead", {}, columns), element("tbody", {}, ...body));
}

/** What was sent was rounded to the element type on its way in, which is no change of the program's. */
function isSame(value: Value, sent: Value, elementType: string): boolean {
  const part = partOf(elementType);
  if (part) return items(value).every((each, index) => isSame(each, items(sent)[index] ?? NaN, part));
  if (typeof value === "boolean") return value === Boolean(sent);
  const fractionBits = /^f\dE\dM(\d)/.exec(elementType)?.[1];
  const precision = fractionBits ? Number(fractionBits) + 1 : { f32: 24, tf32: 11, f16: 11, bf16: 8 }[elementType];
  if (precision && typeof value === "number" && typeof sent === "number") {
    return Math.abs(value - sent) <= 2 ** (Math.floor(Math.log2(Math.abs(sent))) - precision);
  }
  return String(value) === String(sent);
}
