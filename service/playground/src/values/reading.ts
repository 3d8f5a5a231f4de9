// From what was typed or pasted to a JSON value. It reads JSON, Python's lists, and arrays as NumPy prints them.

import { exactFloat, exactInteger, fromJson } from "../json";
import type { Value } from "../wire";
import { isFill, readFill } from "./fills";
import { isFloat, partOf, shapeOf, type ValueType } from "./types";

const REAL = String.raw`(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)`;
// NumPy pads a complex number before its sign, and this page on both sides.
const COMPLEX = new RegExp(String.raw`^(?:([-+]?${REAL})\s*(?=[-+]))?([-+]?)\s*(${REAL})[ij]$`, "i");
const TOKEN = new RegExp(String.raw`[[\](),]|[-+]?${REAL}\s*[-+]\s*${REAL}[ij]\b|[^\s[\](),]+`, "gi");
const NUMBER = new RegExp(`^[-+]?${REAL}$`, "i");
// As in `array([1., 2.], dtype=float32)`.
const CALL = /^(?:\w+\.)?(?:array|tensor)\((.*?)(?:,\s*\w+=.*)?\)$/is;
const CLOSERS: Record<string, string> = { "[": "]", "(": ")" };
const MOST_DEPTH = 64;

/** Throws a message for the user. Whether the value suits the type is for the server to say. */
export function readValue(written: string, type: ValueType, position = 0): Value {
  const text = written.trim().replaceAll("−", "-");
  if (isFill(text)) return readFill(text, type, position);
  if (text.startsWith("{")) return readEncoded(text);
  if (/\.\.\.|…/.test(text)) throw new Error("The “...” stands for elements that were left out. Upload a .npy file.");
  const values = readLists(CALL.exec(text)?.[1] ?? text, type);
  const isScalar = type.shape?.length === 0;
  if (!values.length || (isScalar && values.length > 1)) throw new Error(advice(type));
  // The outermost brackets may be left out.
  const needsBrackets = type.shape?.length === 1 && !shapeOf(values[0]).length;
  return values.length > 1 || needsBrackets ? values : values[0]!;
}

function advice({ shape, element }: ValueType): string {
  if (shape?.length !== 0) return "Enter nested lists, zeros, ones, iota or random.";
  if (partOf(element)) return "Enter a complex number, as in [3, -4] or 3-4j.";
  return element === "i1" ? "Enter true or false." : `Enter one number, as in ${isFloat(element) ? "1.5" : "3"}.`;
}

function readEncoded(text: string): Value {
  try {
    return fromJson(text) as Value;
  } catch {
    throw new Error('An encoded array is JSON: {"shape", "dtype", "base64"}.');
  }
}

function readLists(text: string, type: ValueType): Value[] {
  const open = [{ closer: "", values: [] as Value[] }];
  let previous = ",";
  for (const token of text.match(TOKEN) ?? []) {
    const { closer, values } = open.at(-1)!;
    if (token === "[" || token === "(") {
      if (open.push({ closer: CLOSERS[token]!, values: [] }) > MOST_DEPTH)
        throw new Error("The lists nest too deeply.");
    } else if (token === "]" || token === ")") {
      if (token !== closer) throw new Error(`A “${token}” closes nothing.`);
      open.pop();
      // Python prints a complex number in parentheses.
      const isGrouping = token === ")" && values.length === 1 && previous !== ",";
      open.at(-1)!.values.push(isGrouping ? values[0]! : values);
    } else if (token !== ",") values.push(readScalar(token, type));
    else if (",[(".includes(previous)) throw new Error("A value is missing before a comma.");
    previous = token;
  }
  if (open.length > 1) throw new Error(`A “${open.at(-1)!.closer}” is missing.`);
  return open[0]!.values;
}

function readScalar(token: string, type: ValueType): Value {
  const word = token.replace(/^"(.*)"$/, "$1").toLowerCase();
  if (word === "true" || word === "false") return word === "true";
  if (/^0x[\da-f]+$/.test(word) && !isFloat(type.element)) return exactInteger(BigInt(word));
  if (NUMBER.test(word)) return readNumber(word, type.element);
  const [, real = "0", sign, imaginary] = COMPLEX.exec(word) ?? [];
  if (!imaginary) throw new Error(`“${token.slice(0, 40)}” is not a number. ${advice(type)}`);
  if (!partOf(type.element)) throw new Error(`“${token}” is complex, and ${type.element} is not.`);
  return [readNumber(real, type.element), readNumber(sign + imaginary, type.element)];
}

function readNumber(word: string, element: string): Value {
  const whole = /^([-+]?\d+)(?:\.0*)?$/.exec(word)?.[1];
  if (whole && !isFloat(element)) return exactInteger(BigInt(whole));
  const number = Number(word.replace(/inf.*/, "Infinity"));
  if (/\d/.test(word) && !Number.isFinite(number)) throw new Error(`${word.slice(0, 40)} is too large for any float.`);
  return exactFloat(number);
}
