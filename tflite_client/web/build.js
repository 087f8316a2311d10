// Builds dist/, and the files that `serve --web` offers. With --check, it only compares those.

import { build } from "esbuild";
import { Buffer } from "node:buffer";
import * as fs from "node:fs";
import { argv, exit, stderr } from "node:process";
import { gunzipSync, gzipSync } from "node:zlib";

const SERVED = "../../tff_fedavg/coordinator/http/web";
// This build runs in every browser. The others need relaxed SIMD, which Safari lacks.
const RUNTIME = "node_modules/@litertjs/core/wasm/litert_wasm_compat_internal";
const packages = new Set();

async function bundled(entry, format) {
  const options = { bundle: true, minify: true, write: false, metafile: true, target: "es2022" };
  const result = await build({ ...options, entryPoints: [entry], format, legalComments: "none" });
  for (const path of Object.keys(result.metafile.inputs)) {
    packages.add(/^node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0]);
  }
  return result.outputFiles[0].contents;
}

function licences() {
  const texts = [...packages]
    .filter(Boolean)
    .sort()
    .map((folder) => {
      const { name, version, license } = JSON.parse(fs.readFileSync(`${folder}/package.json`));
      const file = fs.readdirSync(folder).find((one) => /^licen[cs]e/i.test(one));
      return `${name} ${version}, ${license}\n\n${file ? fs.readFileSync(`${folder}/${file}`) : ""}`;
    });
  return texts.join("\n\n");
}

const library = await bundled("src/index.ts", "esm");
const pages = {
  "join.min.js": await bundled("pages/join.ts", "esm"),
  "draw.min.js": await bundled("pages/draw.ts", "esm"),
};
for (const name of ["join.html", "draw.html", "form.css"]) {
  pages[name] = fs.readFileSync(`pages/${name}`);
}
const shared = {
  "worker.min.js": await bundled("src/worker.ts", "iife"),
  "litert.min.js": fs.readFileSync(`${RUNTIME}.js`),
  "LICENSES.txt": licences(),
};
const wasm = fs.readFileSync(`${RUNTIME}.wasm`);

fs.mkdirSync("dist", { recursive: true });
for (const [name, content] of Object.entries({
  ...shared,
  "index.js": library,
  "litert.wasm": wasm,
})) {
  fs.writeFileSync(`dist/${name}`, content);
}
fs.mkdirSync(SERVED, { recursive: true });
for (const [name, content] of Object.entries({ ...shared, ...pages, "litert.wasm.gz": wasm })) {
  const [path, isPacked] = [`${SERVED}/${name}`, name.endsWith(".gz")];
  const stored = fs.existsSync(path) && fs.readFileSync(path);
  if (stored && (isPacked ? gunzipSync(stored) : stored).equals(Buffer.from(content))) continue;
  if (argv.includes("--check")) {
    stderr.write(`${path} is out of date. Run \`npm run build\` in tflite_client/web.\n`);
    exit(1);
  }
  fs.writeFileSync(path, isPacked ? gzipSync(content, { level: 9 }) : content);
}
