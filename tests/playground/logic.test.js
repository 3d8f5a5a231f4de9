// test_logic.py bundles and runs this, beside the numpy.json that it writes.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { correction } from "../../service/playground/src/corrections";
import { fromJson, toJson } from "../../service/playground/src/json";
import { hotLines, repeatsFor, speedVerdict } from "../../service/playground/src/run/timing";
import { fromRequest, newDraft, toRequest } from "../../service/playground/src/state/draft";
import { agreement, isAsSent } from "../../service/playground/src/values/comparing";
import { readNpy } from "../../service/playground/src/values/npy";
import { readValue } from "../../service/playground/src/values/reading";
import { readType } from "../../service/playground/src/values/types";

const read = (text, type, position) => readValue(text, readType(type), position);
const samples = JSON.parse(readFileSync("numpy.json", "utf8"));

test("what NumPy saves or prints is read exactly", () => {
  for (const { npy, texts, type, json } of samples) {
    const expected = toJson(fromJson(json));
    assert.equal(toJson(readNpy(new Uint8Array(npy).buffer)), expected);
    for (const text of texts) assert.equal(toJson(read(text, type)), expected, text);
  }
});

test("a damaged .npy file is explained", () => {
  const { npy } = samples[0];
  const patched = (old, text) => Buffer.from(Buffer.from(npy).toString("latin1").replace(old, text), "latin1");
  const faults = [
    [npy.slice(0, -1), /cut short/],
    [npy.slice(0, 20), /header/],
    [[], /not a .npy/],
    [Buffer.from("PK\x03\x04"), /npz/],
    [patched("|b1", "<U1"), /dtype/],
    [patched("(2, 3, 4)", "(9999999,)"), /at most/],
  ];
  for (const [bytes, message] of faults) assert.throws(() => readNpy(new Uint8Array(bytes).buffer), message);
});

test("values are read as people type them", () => {
  const cases = [
    [".5", "f32", "0.5"],
    [" +5. ", "f32", "5"],
    ["−1E3", "f64", "-1000"],
    ["-0", "f32", "-0.0"],
    ["-Infinity", "f32", '"-inf"'],
    ["True", "i1", "true"],
    ["0xFF", "i8", "255"],
    ["9007199254740993.", "i64", "9007199254740993"],
    ["3 - 4i", "complex<f32>", "[3,-4]"],
    ["(3, -4)", "complex<f32>", "[3,-4]"],
    ["-2j", "complex<f32>", "[0,-2]"],
    ["[1j -2j]", "tensor<2xcomplex<f32>>", "[[0,1],[0,-2]]"],
    ["1, 2, 3,", "memref<?xi32>", "[1,2,3]"],
    ["7", "memref<?xi32>", "[7]"],
    ["[1 -2]", "vector<2xf32>", "[1,-2]"],
    ['[["nan"], ["-inf"]]', "tensor<*xf32>", '[["nan"],["-inf"]]'],
    ["Array([1., 2.], dtype=float32, weak_type=True)", "tensor<2xf32>", "[1,2]"],
    ["ones((1, 2))", "tensor<?x?xi1>", "[[true,true]]"],
  ];
  for (const [text, type, json] of cases) assert.equal(toJson(read(text, type)), json, text);
});

test("what cannot be read is explained, and never guessed", () => {
  const cases = [
    ["1,5", "f32", /one number/],
    ["", "i32", /one number/],
    ["1e999", "f64", /too large/],
    ["[0 1 ... 9]", "tensor<?xi32>", /left out/],
    ["[1,,2]", "tensor<?xi32>", /missing/],
    ["[[1, 2]", "tensor<?x?xi32>", /missing/],
    ["[1; 2]", "tensor<?xi32>", /not a number/],
    ["2j", "f32", /complex/],
    ["[".repeat(1e5), "tensor<*xf32>", /too deeply/],
    ["iota(2048, 2048)", "tensor<?x?xi32>", /at most/],
  ];
  for (const [text, type, message] of cases) assert.throws(() => read(text, type), message, text.slice(0, 20));
});

test("a random fill depends on its seed alone, and stays in range", () => {
  const floats = read("random", "tensor<1000xf32>", 3);
  assert.deepEqual(floats, read("random(1000, seed=3)", "tensor<?xf32>"));
  assert.notDeepEqual(floats, read("random", "tensor<1000xf32>", 4));
  assert.ok(floats.every((each) => Math.abs(each) <= 1) && Math.min(...floats) < -0.9 && Math.max(...floats) > 0.9);
  assert.deepEqual([...new Set(read("random", "tensor<99xi3>"))].sort(), [0, 1, 2, 3]);
  assert.deepEqual(read("random(seed=1)", "tensor<3xi32>"), [63, 30, 10]);
});

test("rounding and wrapping on the way in are no change", () => {
  assert.ok(isAsSent(-56, 200, "i8") && !isAsSent(-56, 200, "i16") && !isAsSent(-55, 200, "i8"));
  assert.ok(isAsSent(-1, fromJson("18446744073709551615"), "index"));
  assert.ok(isAsSent(Math.fround(0.1), 0.1, "f32") && !isAsSent(Math.fround(0.1), 0.1, "f64"));
});

test("two runs agree exactly, up to rounding, or not at all", () => {
  const run = (result, stdout = "") => ({ results: [result], args: [null], stdout });
  const level = (one, other, type = "tensor<2xf32>") => agreement(one, other, [type, type]).level;
  assert.equal(level(run([1, "nan"], "base@ = 0x10"), run([1, "nan"], "base@ = 0x20")), "same");
  assert.equal(level(run([1, 0]), run([1.0000001, 1e-8])), "close");
  assert.equal(level(run([1, 0]), run([1.0000001, 0]), "tensor<2xf64>"), "different");
  for (const other of [run([1, 0.01]), run([1, "nan"]), run([1, "inf"]), run([1]), run([1, 0], "x")]) {
    assert.equal(level(run([1, 0]), other), "different");
  }
  assert.equal(level(run(fromJson("9007199254740993")), run(fromJson("9007199254740992")), "i64"), "different");
});

test("times are compared by their medians, and thin profiles are not shown", () => {
  assert.equal(speedVerdict({ times_ms: [1, 1, 1, 1, 90] }, { times_ms: [2.5] }), "2.5× faster");
  assert.equal(speedVerdict({ times_ms: [1, 2, 4, 4] }, { times_ms: [3] }), "About as fast");
  assert.deepEqual(
    [0, 10, 900, 2000].map((ms) => repeatsFor({ times_ms: [ms] })),
    [500, 30, 3, 1],
  );
  assert.deepEqual(hotLines({ profile: [{ line: 1, samples: 2, share: 1 }] }), []);
});

test("a link's request comes back from its draft, and a tab sends only the options that it shows", () => {
  const target = { opt_level: 0, math: "strict", triple: "wasm32", cpu: "mvp", features: "+simd128" };
  const request = {
    ir: "x",
    filename: "f",
    pipeline: "",
    emit: ["assembly"],
    target,
    allow_unregistered_dialects: true,
  };
  const sent = (draft) => JSON.parse(toJson(toRequest(draft)));
  assert.deepEqual(sent(fromRequest(request)), request);
  assert.deepEqual(sent({ ...fromRequest(request), tab: "run" }).target, { opt_level: 0, math: "strict" });
  assert.deepEqual(sent(fromRequest({ ir: "", target: { cpu: null } })), { ir: "", emit: ["llvm_ir"] });
  assert.deepEqual(fromRequest({ ir: "", execute: { args: ["ones", "nan"] } }).givenArgs, ["ones", '"nan"']);
});

test("a hint is applied only to a name that its message has", () => {
  const draft = newDraft({ ir: '\n"😀" %valeu, %valeu2, %valeu' });
  const hinted = (message) => correction({ line: 2, column: 6, message, hint: "did you mean '%value'?" }, draft);
  assert.deepEqual(hinted("'%valeu2' is undefined"), { ir: '\n"😀" %valeu, %value, %valeu' });
  assert.equal(hinted("'%other' is undefined"), null);
});
