// Starts the page, and wires the masthead and the shortcuts.

import { loadSnippet, Refusal, saveSnippet } from "./api";
import { byId } from "./dom";
import { asCurl, asPython, handOver } from "./exporting";
import { Gallery, STARTER } from "./gallery";
import { setUpSplitter, setUpTheme } from "./layout";
import { recall } from "./storage";
import type { CompileRequest } from "./wire";
import { Workbench } from "./workbench";

const linkedSnippet = () => /^#s=(.+)/.exec(location.hash)?.[1];
const savedDraft = (): CompileRequest => (recall("draft") ? JSON.parse(recall("draft")) : { ir: STARTER.ir });

setUpTheme();
setUpSplitter();

const workbench = new Workbench(savedDraft().ir, forgetLink);
const gallery = new Gallery(({ ir, path }) => workbench.load({ ir, filename: path }));

/** Once the program is edited, the address no longer names it. */
function forgetLink(): void {
  if (location.hash) history.replaceState(null, "", location.pathname + location.search);
}

/** An action that explains a refusal, and can be repeated from there. */
function explained(action: () => Promise<void>): () => void {
  const attempt = () => void action().catch((error) => workbench.notice.explain(error, attempt));
  return attempt;
}

function exporter(title: string, write: (request: CompileRequest) => string | Promise<string>): () => void {
  return explained(async () => {
    const request = await workbench.shown();
    if (request) await handOver(title, await write(request));
  });
}

const openLink = explained(async () => {
  const id = linkedSnippet();
  if (!id) return;
  const request = await loadSnippet(id).catch((error) => {
    if (!(error instanceof Refusal) || error.status !== 404) throw error;
    workbench.load(savedDraft());
    throw new Refusal(404, "this server has no program under that link");
  });
  workbench.load({ emit: ["llvm_ir"], ...request });
  history.replaceState(null, "", `#s=${id}`);
});

const share = exporter("Link to this program", async (request) => {
  history.replaceState(null, "", `#s=${await saveSnippet(request)}`);
  return location.href;
});
const run = () => void workbench.run();
const openGallery = explained(() => gallery.open());

byId("run").onclick = run;
byId("share").onclick = share;
byId("open-gallery").onclick = openGallery;
byId("copy-curl").onclick = exporter("As a curl command", asCurl);
byId("copy-python").onclick = exporter("As a Python script", asPython);

const SHORTCUTS: Record<string, () => void> = { Enter: run, s: share, k: openGallery };
addEventListener(
  "keydown",
  (event) => {
    // On a Mac, Ctrl with a letter edits text.
    const isCommand = event.metaKey || (event.ctrlKey && (event.key === "Enter" || !/Mac/.test(navigator.userAgent)));
    const action = isCommand && !event.altKey && !event.shiftKey && SHORTCUTS[event.key];
    if (!action || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  },
  { capture: true },
);

addEventListener("hashchange", openLink);
if (linkedSnippet()) openLink();
else workbench.load(savedDraft());
