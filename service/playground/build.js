// Writes the page, its bundle, the gallery and the bundled packages' licences into the Python package.

import { copyFileSync, globSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const EXAMPLES = "../../examples";
const STATIC = "../lowerdeck/server/static";
const ASSETS = `${STATIC}/assets`;

function example(path) {
  const ir = new TextDecoder().decode(readFileSync(`${EXAMPLES}/${path}`));
  const title = /^\s*\/\/+(.*)/m.exec(ir)?.[1].trim().replace(/\.$/, "");
  return { path, title: title || path, ir };
}

function licences(inputs) {
  const packages = new Set(inputs.flatMap((path) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  return [...packages].sort().map((folder) => {
    const [file] = globSync(`${folder}/LICENSE*`);
    return `${folder.replace("node_modules/", "")}\n\n${readFileSync(file, "utf8")}`;
  });
}

mkdirSync(ASSETS, { recursive: true });
const { metafile } = buildSync({
  entryPoints: { playground: "src/main.ts", style: "styles/index.css" },
  outdir: ASSETS,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  loader: { ".mlir": "text" },
  banner: { js: "// The licences of the packages in this bundle are in licenses.txt, beside it." },
  metafile: true,
});
const gallery = globSync("**/*.mlir", { cwd: EXAMPLES }).sort().map(example);
writeFileSync(`${ASSETS}/examples.json`, JSON.stringify(gallery));
writeFileSync(`${ASSETS}/licenses.txt`, licences(Object.keys(metafile.inputs)).join(`\n${"-".repeat(80)}\n`));
copyFileSync("icon.svg", `${ASSETS}/icon.svg`);
copyFileSync("index.html", `${STATIC}/index.html`);
