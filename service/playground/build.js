// Writes the playground, its gallery, the API's page and the bundled packages' licences into the Python package.

import { copyFileSync, globSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const EXAMPLES = "../../examples";
const STATIC = "../lowerdeck/server/static";
const ASSETS = `${STATIC}/assets`;
const SWAGGER = "node_modules/swagger-ui-dist";

function example(topic, path, { keywords = "", ...settings }) {
  const ir = new TextDecoder().decode(readFileSync(`${EXAMPLES}/${path}`));
  const title = /^\s*\/\/+(.*)/m.exec(ir)?.[1].trim().replace(/\.$/, "");
  const draft = { ir, filename: path, ...settings };
  return {
    topic: topic.title,
    title: title || path,
    caption: path,
    keywords: `${topic.keywords ?? ""} ${keywords}`,
    draft,
  };
}

/** A file that gallery.json leaves out comes last, with the default settings. */
function gallery() {
  const topics = JSON.parse(readFileSync(`${EXAMPLES}/gallery.json`, "utf8"));
  const others = globSync("**/*.mlir", { cwd: EXAMPLES }).filter(
    (path) => !topics.some(({ examples }) => path in examples),
  );
  topics.push({ title: "More", examples: Object.fromEntries(others.sort().map((path) => [path, {}])) });
  return topics.flatMap((topic) => Object.entries(topic.examples).map(([path, entry]) => example(topic, path, entry)));
}

function licences(inputs) {
  const packages = new Set(inputs.flatMap((path) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  return [...packages].sort().map((folder) => {
    const texts = globSync(`${folder}/{LICENSE,NOTICE}*`).map((file) => readFileSync(file, "utf8"));
    return [folder.replace("node_modules/", ""), ...texts].join("\n\n");
  });
}

mkdirSync(ASSETS, { recursive: true });
const { metafile } = buildSync({
  entryPoints: { playground: "src/main.ts", docs: "src/docs.ts", style: "styles/index.css" },
  outdir: ASSETS,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  loader: { ".mlir": "text" },
  banner: { js: "// The licences of the packages in this bundle are in licenses.txt, beside it." },
  metafile: true,
});
writeFileSync(`${ASSETS}/examples.json`, JSON.stringify(gallery()));
const bundled = [...Object.keys(metafile.inputs), SWAGGER];
writeFileSync(`${ASSETS}/licenses.txt`, licences(bundled).join(`\n${"-".repeat(80)}\n`));
for (const name of ["swagger-ui-bundle.js", "swagger-ui-bundle.js.LICENSE.txt", "swagger-ui.css"]) {
  copyFileSync(`${SWAGGER}/${name}`, `${ASSETS}/${name}`);
}
copyFileSync("icon.svg", `${ASSETS}/icon.svg`);
for (const page of ["index.html", "docs.html"]) copyFileSync(page, `${STATIC}/${page}`);
