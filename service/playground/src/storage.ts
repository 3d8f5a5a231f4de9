// Preferences, which the browser remembers. Storage may be forbidden or full: a value then lasts for this visit.

type Name = "key" | "measure" | "remarks" | "split" | "theme";

const unsaved = new Map<Name, string>();

export function recall(name: Name): string {
  try {
    return unsaved.get(name) ?? localStorage.getItem(`lowerdeck.${name}`) ?? "";
  } catch {
    return "";
  }
}

export const wantsRemarks = () => recall("remarks") !== "off";

export function remember(name: Name, value: string): void {
  try {
    localStorage.setItem(`lowerdeck.${name}`, value);
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}
