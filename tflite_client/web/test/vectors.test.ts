// The vectors that the Python and Java clients are held to. A null stands for a refusal.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { unlessBad } from "../src/errors";
import { batchOrder, noiseKey } from "../src/randomness";
import { tableSource } from "../src/tables/files";
import { kindsOf } from "../src/tables/kinds";
import { codesAmong } from "../src/tables/missing-codes";
import { optionsOf, respelled } from "../src/tables/options";
import { Preprocessing } from "../src/tables/preprocessing";
import { Sheet } from "../src/tables/sheet";
import { compressed } from "../src/wire/compression";
import { onGrid, packedFor } from "../src/wire/grid";

const [vectors, cells] = ["vectors", "cells"].map((name) =>
  JSON.parse(readFileSync(`../android/src/test/resources/${name}.json`, "utf8")),
);
const hashOf = (bytes: Uint8Array) => createHash("sha256").update(bytes).digest("hex");
const delta = (size: number) => new Float32Array(size).map((_, i) => (((i * i) % 101) - 50) / 64);

function fileOf({ name = "x", cells }: { name?: string; cells: string[] }) {
  const lines = [`${name}\ty`, ...cells.map((cell) => `${cell}\ta`)];
  return tableSource(new File([lines.join("\n")], "t.tsv"));
}

async function sheetOf(one: { cells: string[]; date_order?: string }) {
  const options = optionsOf({ label_columns: ["y"], date_order: one.date_order });
  return Sheet.read(await fileOf(one), options, { wanted: ["y"], needed: ["y"] });
}

test("batch order and noise key", () => {
  for (const { seed, round, client_id, epoch, order, noise_key } of vectors.batch_order) {
    const place = { seed, round, clientId: client_id };
    assert.deepEqual(batchOrder(place, epoch, order.length), order);
    assert.equal(noiseKey(place), noise_key);
  }
});

test("compression", () => {
  for (const { settings, size, key, sha256 } of vectors.compression) {
    assert.equal(hashOf(compressed(delta(size), settings, key)), sha256);
  }
});

test("grid", () => {
  for (const { settings, size, examples, key, sha256 } of vectors.grid) {
    const values = onGrid(settings, { delta: delta(size), examples, loss: 0.75, key });
    assert.equal(hashOf(packedFor(settings, values)), sha256);
  }
});

test("numbers", async () => {
  for (const one of cells.numbers) {
    const schema = { columns: [{ name: "x", kind: "number" }], decimal_mark: one.decimal_mark };
    const table = new Preprocessing(schema, optionsOf({ decimal: one.decimal }), {});
    const source = await fileOf(one);
    const found = unlessBad(() => table.examples(table.read(source, false), false));
    assert.deepEqual(
      found?.map(({ x }) => x[0]),
      one.values?.map(Math.fround),
      one.cells.join(" "),
    );
  }
});

test("dates", async () => {
  for (const one of cells.dates) {
    const rows = await sheetOf(one);
    const found = unlessBad(() => rows.days("x"));
    assert.deepEqual(
      found?.map((days) => Date.UTC(2000, 0) + Math.round(days * 86400_000)),
      one.utc?.map((time: string) => Date.parse(`${time}Z`)),
      one.cells.join(" "),
    );
  }
});

test("kinds", async () => {
  for (const one of cells.kinds) {
    assert.deepEqual([...kindsOf(await sheetOf(one))], [[one.name, one.kind]]);
  }
});

test("codes for missing values", () => {
  for (const { range, values, known, codes } of cells.codes) {
    const [first, end, step] = range;
    const usual = Array.from(
      { length: Math.ceil((end - first) / step) },
      (_, i) => first + i * step,
    );
    assert.deepEqual(codesAmong([...usual, ...values, NaN], known), codes);
  }
});

test("names", () => {
  for (const one of cells.names) assert.deepEqual(respelled(one.names, one.known), one.respelled);
});
