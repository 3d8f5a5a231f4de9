// Ties each control that has a `data-field` in index.html to that field of the draft.

import { choose } from "../dom";
import { type Draft, isOptionUsed, OPTION_TABS, type Tab, type TargetOption } from "./draft";
import type { Store } from "./store";

export function bindControls(store: Store): void {
  for (const control of document.querySelectorAll<HTMLInputElement | HTMLSelectElement>("[data-field]")) {
    const field = control.dataset.field as keyof Draft;
    control.oninput = () => {
      const value = control.type === "checkbox" ? control.checked : control.value;
      // One architecture's processors and features mean nothing to another.
      store.edit({ [field]: value, ...(field === "triple" && { cpu: "", features: "" }) });
    };
    store.watch((draft) => {
      const value = draft[field];
      if (control instanceof HTMLSelectElement) choose(control, String(value));
      else if (typeof value === "boolean") control.checked = value;
      else if (control.value !== value) control.value = String(value);
      if (!(field in OPTION_TABS)) return;
      control.closest("label")!.hidden = !(OPTION_TABS[field as TargetOption] as Tab[]).includes(draft.tab);
      control.disabled = !isOptionUsed(draft, field as TargetOption);
    });
  }
}
