// NumPy's .npy files, as nested lists. The server then converts the elements to the parameter's type, or says why not.

import { exactFloat, exactInteger } from "../json";
import type { Value } from "../wire";
import { checkSize } from "./fills";
import { nested, sizeOf } from "./types";

type Reader = (view: DataView, at: number, isLittle: boolean) => Value;

function half(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const size =
    exponent === 31 ? (fraction ? NaN : Infinity) : (fraction + Math.sign(exponent)) * 2 ** ((exponent || 1) - 15);
  return bits >> 15 ? -size : size;
}

const f4: Reader = (view, at, isLittle) => exactFloat(view.getFloat32(at, isLittle));
const f8: Reader = (view, at, isLittle) => exactFloat(view.getFloat64(at, isLittle));
const READERS: Record<string, Reader> = {
  b1: (view, at) => view.getUint8(at) !== 0,
  i1: (view, at) => view.getInt8(at),
  u1: (view, at) => view.getUint8(at),
  i2: (view, at, isLittle) => view.getInt16(at, isLittle),
  u2: (view, at, isLittle) => view.getUint16(at, isLittle),
  i4: (view, at, isLittle) => view.getInt32(at, isLittle),
  u4: (view, at, isLittle) => view.getUint32(at, isLittle),
  i8: (view, at, isLittle) => exactInteger(view.getBigInt64(at, isLittle)),
  u8: (view, at, isLittle) => exactInteger(view.getBigUint64(at, isLittle)),
  f2: (view, at, isLittle) => exactFloat(half(view.getUint16(at, isLittle))),
  f4,
  f8,
  c8: (view, at, isLittle) => [f4(view, at, isLittle), f4(view, at + 4, isLittle)],
  c16: (view, at, isLittle) => [f8(view, at, isLittle), f8(view, at + 8, isLittle)],
};

/** Throws a message for the user. */
export function readNpy(file: ArrayBuffer): Value {
  const text = (start: number, end: number) => new TextDecoder("latin1").decode(file.slice(start, end));
  if (text(0, 2) === "PK") throw new Error("This is a .npz archive. Save the one array with numpy.save.");
  if (text(1, 6) !== "NUMPY" || file.byteLength < 12) throw new Error("This is not a .npy file, as numpy.save writes.");
  const view = new DataView(file);
  const start = view.getUint8(6) === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = text(10, start);
  const [, order, dtype = ""] = /'descr':\s*'([<>|=])(\w+)/.exec(header) ?? [];
  const sizes = /'shape':\s*\(([^)]*)\)/.exec(header)?.[1];
  if (sizes === undefined) throw new Error("The file's header is damaged.");
  const read = Object.hasOwn(READERS, dtype) && READERS[dtype];
  if (!read) throw new Error("Its dtype is not one of NumPy's booleans, integers, floats or complex numbers.");
  const shape = sizes.match(/\d+/g)?.map(Number) ?? [];
  checkSize(shape);
  const bytes = Number(dtype.slice(1));
  if (!shape.includes(0) && start + sizeOf(shape) * bytes > file.byteLength) throw new Error("The file is cut short.");

  const isColumnMajor = /'fortran_order':\s*True/.test(header);
  let count = 0;
  const place = () => (isColumnMajor ? columnMajor(count++, shape) : count++);
  return nested(shape, () => read(view, start + place() * bytes, order !== ">"));
}

function columnMajor(rowMajor: number, shape: number[]): number {
  let rest = rowMajor;
  return shape.reduceRight((place, size) => {
    const index = rest % size;
    rest = (rest - index) / size;
    return place * size + index;
  }, 0);
}
