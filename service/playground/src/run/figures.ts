// A value of any rank: a scalar as text, and an array as tables or heat maps of its last two dimensions.

import { element, fill } from "../dom";
import { isAsSent } from "../values/comparing";
import { spellElement } from "../values/spelling";
import { items, partOf, readType, shapeOf, sizeOf } from "../values/types";
import type { Value } from "../wire";
import { showHeatMaps } from "./heatmap";

const MOST_ROWS = 32;
const MOST_COLUMNS = 64;
const MOST_SLICES = 8;

export interface Slice {
  /** Empty for a matrix or a vector. */
  name: string;
  rows: Value[];
  oldRows: (Value | undefined)[];
}

/** Cells that differ from those of `before` stand out. */
export function showFigure(name: string, type: string, value: Value, before?: Value): HTMLElement {
  const caption = element("figcaption", {}, element("code", {}, name), element("code", { className: "type" }, type));
  const figure = (content: HTMLElement) => element("figure", {}, caption, content);
  const elementType = readType(type).element;
  // The innermost lists of complex numbers are their two parts.
  const lists = shapeOf(value);
  const shape = partOf(elementType) && lists.at(-1) ? lists.slice(0, -1) : lists;
  if (!shape.length) return figure(element("code", { className: "scalar" }, spellElement(value, elementType)));
  if (shape.includes(0)) return figure(element("p", { className: "muted" }, "No elements."));

  const slices = shape.length === 1 ? [{ name: "", rows: [value], oldRows: [before] }] : slicesOf(value, before, shape);
  const isOversized = shape.at(-1)! > MOST_COLUMNS || (shape.at(-2) ?? 1) > MOST_ROWS;
  const body = element("div");
  const toggle = element("button", { className: "small quiet" }, "Heat map");
  const render = (asMap: boolean) => {
    const tables = () => slices.map((slice) => table(slice, elementType, shape.length === 1));
    const isCut = sizeOf(shape.slice(0, -2)) > MOST_SLICES || (isOversized && !asMap);
    toggle.ariaPressed = String(asMap);
    toggle.onclick = () => render(!asMap);
    fill(
      body,
      asMap ? showHeatMaps(slices, elementType) : element("div", { className: "tables", tabIndex: 0 }, ...tables()),
      isCut && element("p", { className: "muted" }, `The start of ${shape.join(" × ")} elements. Copy takes them all.`),
    );
  };
  if (shape.length > 1) caption.append(toggle);
  render(shape.length > 1 && isOversized);
  return figure(body);
}

function slicesOf(value: Value, before: Value | undefined, shape: number[]): Slice[] {
  const slices: Slice[] = [];
  const visit = (part: Value, old: Value | undefined, path: number[]): void => {
    if (shape.length - path.length === 2) {
      slices.push({ name: path.length ? `[${path.join(", ")}, :, :]` : "", rows: items(part), oldRows: items(old) });
      return;
    }
    for (const [index, inner] of items(part).entries()) {
      if (slices.length < MOST_SLICES) visit(inner, items(old)[index], [...path, index]);
    }
  };
  visit(value, before, []);
  return slices;
}

function table({ name, rows, oldRows }: Slice, elementType: string, isFlat: boolean): HTMLTableElement {
  const shown = rows.slice(0, MOST_ROWS).map((row) => items(row).slice(0, MOST_COLUMNS));
  const heading = (scope: string, index: number) => element("th", { scope }, String(index));
  const cell = (value: Value, old: Value | undefined) => {
    const className = old !== undefined && !isAsSent(value, old, elementType) ? "changed" : "";
    return element("td", { className, title: String(value) }, spellElement(value, elementType));
  };
  const columns = element("tr", {}, element("th"), ...shown[0]!.map((_, index) => heading("col", index)));
  const body = shown.map((row, i) =>
    element("tr", {}, heading("row", i), ...row.map((value, j) => cell(value, items(oldRows[i])[j]))),
  );
  return element(
    "table",
    { className: isFlat ? "flat" : "" },
    name && element("caption", {}, name),
    element("thead", {}, columns),
    element("tbody", {}, ...body),
  );
}
