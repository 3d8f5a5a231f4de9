// Matrices as pictures, with a pixel for each element. A complex number is coloured by its magnitude.

import { element } from "../dom";
import { roughly, spellElement } from "../values/spelling";
import { items, toNumber } from "../values/types";
import type { Value } from "../wire";
import type { Slice } from "./figures";

type Colour = [red: number, green: number, blue: number];

const [BLUE, WHITE, RED]: [Colour, Colour, Colour] = [
  [33, 102, 172],
  [247, 247, 247],
  [190, 40, 40],
];
const NOT_FINITE: Colour = [0, 0, 0];
const [LONGEST_SIDE_PX, SHORTEST_SIDE_PX, LARGEST_CELL_PX] = [300, 28, 36];
/** Browsers refuse a longer canvas. Past it, a pixel shows one of its elements. */
const MOST_PIXELS = 4096;

const magnitude = (value: Value) => (Array.isArray(value) ? Math.hypot(...value.map(toNumber)) : toNumber(value));

export function showHeatMaps(slices: Slice[], elementType: string): HTMLElement {
  const numbers = slices.flatMap(({ rows }) => rows.flatMap((row) => items(row).map(magnitude)));
  const finite = numbers.filter(Number.isFinite);
  const least = finite.reduce((one, other) => Math.min(one, other), finite[0] ?? 0);
  const most = finite.reduce((one, other) => Math.max(one, other), least);
  // White is zero, or the value nearest to it.
  const origin = Math.max(least, Math.min(most, 0));
  const reach = Math.max(most - origin, origin - least) || 1;
  const colour = (number: number): number[] => {
    if (!Number.isFinite(number)) return NOT_FINITE;
    const [end, share] = [number < origin ? BLUE : RED, Math.abs(number - origin) / reach];
    return WHITE.map((channel, index) => channel + (end[index]! - channel) * share);
  };

  const readout = element("code", { className: "readout" });
  const maps = slices.map(({ name, rows }) => {
    const canvas = paint(rows, colour);
    canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
      const i = Math.floor((offsetY / canvas.clientHeight) * rows.length);
      const j = Math.floor((offsetX / canvas.clientWidth) * items(rows[0]).length);
      const value = items(rows[i])[j];
      if (value !== undefined) readout.textContent = `[${i}, ${j}] = ${spellElement(value, elementType)}`;
    };
    return element("div", {}, name && element("p", { className: "muted" }, name), canvas);
  });
  const ramp = element("span", { className: "ramp" });
  const zero = `${(100 * (origin - least)) / (most - least || 1)}%`;
  ramp.style.background = `linear-gradient(90deg, rgb(${colour(least)}), rgb(${WHITE}) ${zero}, rgb(${colour(most)}))`;
  const strays = finite.length < numbers.length && element("span", {}, "black: nan or inf");
  const legend = element("p", { className: "legend" }, roughly(least), ramp, roughly(most), strays);
  return element("div", {}, element("div", { className: "maps" }, ...maps), legend, readout);
}

function paint(rows: Value[], colour: (number: number) => number[]): HTMLCanvasElement {
  const columns = items(rows[0]).length;
  const [width, height] = [Math.min(columns, MOST_PIXELS), Math.min(rows.length, MOST_PIXELS)];
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let y = 0; y < height; y++) {
    const row = items(rows[Math.floor((y * rows.length) / height)]);
    for (let x = 0; x < width; x++) {
      image.data.set(colour(magnitude(row[Math.floor((x * columns) / width)]!)), 4 * (y * width + x));
    }
  }
  const canvas = element("canvas", {
    width,
    height,
    role: "img",
    ariaLabel: `Heat map of ${rows.length} × ${columns}`,
  });
  canvas.getContext("2d")!.putImageData(image, 0, 0);
  const cell = Math.min(LARGEST_CELL_PX, LONGEST_SIDE_PX / Math.max(width, height));
  canvas.style.width = `${Math.max(SHORTEST_SIDE_PX, width * cell)}px`;
  canvas.style.height = `${Math.max(SHORTEST_SIDE_PX, height * cell)}px`;
  return canvas;
}
