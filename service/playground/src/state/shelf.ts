// Where drafts are kept. A browser tab has its own in session storage. Each edited draft is also in local storage,
// under an id that only one tab writes to.

import { type Draft, fromRequest, haveSameContent, newDraft } from "./draft";
import type { Change } from "./store";

const OWN = "lowerdeck.tab";
const RELEASED = "lowerdeck.released";
const SHELVED = "lowerdeck.drafts.";
const FIRST_RELEASE = "lowerdeck.draft";
const MOST_DRAFTS = 30;

/** Storage may be forbidden or full, and what it holds may be damaged. */
function attempt<Result>(use: () => Result): Result | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}

function read(storage: Storage, key: string): Draft | undefined {
  const stored = attempt(() => JSON.parse(storage.getItem(key) ?? ""));
  if (typeof stored?.ir !== "string") return undefined;
  return key === FIRST_RELEASE ? { ...fromRequest(stored), editedAt: 1 } : { ...newDraft(stored), id: stored.id };
}

const shelvedKeys = () => Object.keys(localStorage).filter((key) => key.startsWith(SHELVED) || key === FIRST_RELEASE);

function newestFirst(): { key: string; draft: Draft }[] {
  const entries = shelvedKeys().map((key) => ({ key, draft: read(localStorage, key) }));
  return entries
    .flatMap(({ key, draft }) => (draft ? { key, draft } : []))
    .sort((a, b) => b.draft.editedAt - a.draft.editedAt);
}

/** Newest first, each as a copy with an id of its own. */
export function shelvedDrafts(): Draft[] {
  const drafts = (attempt(newestFirst) ?? []).map(({ draft }) => newDraft(draft));
  return drafts.filter((draft, index) => drafts.findIndex((other) => haveSameContent(draft, other)) === index);
}

/** This tab's draft or, in a new tab, the one edited last. */
export function resume(): Draft | undefined {
  const own = attempt(() => {
    const draft = read(sessionStorage, OWN);
    // A duplicated tab gets a copy of the session while the first tab still writes under that id.
    const isFree = sessionStorage.getItem(RELEASED);
    sessionStorage.removeItem(RELEASED);
    return draft && (isFree ? draft : newDraft(draft));
  });
  return own ?? shelvedDrafts()[0];
}

/** Whether the page is going away, so that the next one in this tab may go on under its draft's id. */
export function release(isLeaving: boolean): void {
  attempt(() => sessionStorage.setItem(RELEASED, isLeaving ? "yes" : ""));
}

/** False if the browser would not take it. */
export function keep(draft: Draft, change: Change): boolean {
  const text = JSON.stringify(draft);
  const isInSession = attempt(() => {
    // If the write fails, a reload must not prefer an older text to the shelf's.
    sessionStorage.removeItem(OWN);
    sessionStorage.setItem(OWN, text);
    return true;
  });
  if (change !== "edit") return isInSession ?? false;
  const isShelved = attempt(() => {
    localStorage.setItem(SHELVED + draft.id, text);
    if (shelvedKeys().length > MOST_DRAFTS) {
      for (const { key } of newestFirst().slice(MOST_DRAFTS)) localStorage.removeItem(key);
    }
    return true;
  });
  return isShelved ?? false;
}

/** Every copy of it. */
export function discard(unwanted: Draft): void {
  for (const { key, draft } of newestFirst()) if (haveSameContent(draft, unwanted)) localStorage.removeItem(key);
}
