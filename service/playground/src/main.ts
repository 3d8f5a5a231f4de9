// Starts the page, and wires its buttons and shortcuts.

import { loadBlob, loadSnippet, Refusal, saveSnippet } from "./api";
import { byId } from "./dom";
import { asCurl, asPython, handOver } from "./exporting";
import { download, pickFile, takeDrops, textOf } from "./files";
import { Gallery, STARTER } from "./gallery";
import { setUpSplitter, setUpTheme } from "./layout";
import { Notices, type Topic } from "./notices";
import { fromRequest, newDraft } from "./state/draft";
import { keep, release, resume } from "./state/shelf";
import { Store } from "./state/store";
import type { CompileRequest } from "./wire";
import { Workbench } from "./workbench";

setUpTheme();
setUpSplitter();

const store = new Store(resume() ?? newDraft(STARTER));
const notices = new Notices();
const workbench = new Workbench(store, notices);
const gallery = new Gallery((draft) => {
  workbench.source.open(newDraft({ tab: store.draft.tab, ...draft }));
  // So that undo is a key away; a phone would cover the page with its keyboard.
  if (matchMedia("(pointer: fine)").matches) workbench.source.view.focus();
});

store.watch((draft, change) => {
  // Once the program is edited or replaced, the address no longer names it.
  if (change !== "adjust" && location.hash) history.replaceState(null, "", location.pathname + location.search);
  const isAtRisk = !keep(draft, change) && draft.editedAt > 0;
  if (change === "adjust") return;
  onbeforeunload = isAtRisk ? (event) => event.preventDefault() : null;
  const detail = "Its storage is full or turned off. Discard some drafts, or copy the text before you leave.";
  if (isAtRisk) notices.show("storage", { headline: "The browser cannot keep this draft.", detail });
  else notices.clear("storage");
});
addEventListener("pagehide", () => release(true));
addEventListener("pageshow", () => release(false));

/** An action that explains a refusal, and can be repeated from there. */
function explained(action: () => Promise<void>, topic: Topic = "action"): () => Promise<void> {
  const attempt = (): Promise<void> => {
    notices.clear(topic);
    return action().catch((error) => notices.explain(topic, error, attempt));
  };
  return attempt;
}

function exporter(title: string, write: (request: CompileRequest) => string | Promise<string>, forLink = false) {
  return explained(async () => {
    const request = await workbench.shown({ forLink });
    if (request) await handOver(title, await write(request));
  });
}

/** Until the link's program has come, nothing else can be taken for it. */
function setAwaitingLink(isAwaiting: boolean): void {
  for (const part of document.querySelectorAll<HTMLElement>("main, #masthead button:not(#open-key, #theme)")) {
    part.inert = isAwaiting;
  }
}

/** Until the next edit. A reload then keeps the draft, which holds more than its link. */
const nameDraft = (id: string) => history.replaceState(store.draft.id, "", `#s=${id}`);

const openLink = explained(async () => {
  const id = /^#s=(.+)/.exec(location.hash)?.[1];
  if (!id || history.state === store.draft.id) return;
  setAwaitingLink(true);
  try {
    workbench.source.open(fromRequest(await notices.insist("link", () => loadSnippet(id))));
    nameDraft(id);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status !== 404) throw error;
    throw new Refusal(404, "this server has no program under that link");
  } finally {
    setAwaitingLink(false);
  }
}, "link");

async function makeLink(request: CompileRequest): Promise<string> {
  nameDraft(await notices.insist("action", () => saveSnippet(request)));
  return location.href;
}

/** A file brings no settings, so they stay as they are. */
async function openFile(file: File): Promise<void> {
  try {
    workbench.source.open(newDraft({ ...store.draft, ir: await textOf(file), filename: file.name, editedAt: 0 }));
    workbench.source.view.focus();
  } catch (error) {
    notices.show("action", { headline: `${file.name} was not opened.`, detail: (error as Error).message });
  }
}

const stem = () => store.draft.filename.replace(/^.*\/|\.[^.]*$/g, "");

const ACTIONS: Record<string, () => unknown> = {
  run: () => workbench.run(),
  share: exporter("Link to this program", makeLink, true),
  "copy-curl": exporter("As a curl command", asCurl),
  "copy-python": exporter("As a Python script", asPython),
  "open-gallery": explained(() => gallery.showExamples()),
  "open-drafts": () => gallery.showDrafts(),
  "open-file": () => pickFile(openFile),
  upgrade: explained(async () => {
    const ir = (await workbench.fetchOutput("upgraded", { pipeline: "" }))?.upgraded;
    if (!ir) return;
    store.edit({ ir });
    workbench.source.view.focus();
  }),
  "save-object": explained(async () => {
    const { object, object_blob: blob } = (await workbench.fetchOutput("object")) ?? {};
    if (object)
      download(
        `${stem()}.o`,
        Uint8Array.from(atob(object), (character) => character.charCodeAt(0)),
      );
    else if (blob) download(`${stem()}.o`, await notices.insist("action", () => loadBlob(blob)));
  }),
  "save-header": explained(async () => {
    const header = (await workbench.fetchOutput("header"))?.header;
    if (header) download(`${stem()}.h`, header);
  }),
};
for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
takeDrops(document.body, openFile);

const SHORTCUTS: Record<string, string> = { Enter: "run", s: "share", k: "open-gallery" };
addEventListener(
  "keydown",
  (event) => {
    // On a Mac, Ctrl with a letter edits text.
    const isCommand = event.metaKey || (event.ctrlKey && (event.key === "Enter" || !/Mac/.test(navigator.userAgent)));
    const id = isCommand && !event.altKey && !event.shiftKey && SHORTCUTS[event.key];
    if (!id || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    event.stopPropagation();
    if (!byId(id).inert) byId(id).click();
  },
  { capture: true },
);

addEventListener("hashchange", openLink);
await openLink();
workbench.start();
