// Files in and out.

import { element } from "./dom";

const MOST_BYTES = 2 ** 25;

/** Throws a message for the user. */
export async function bytesOf(file: File): Promise<ArrayBuffer> {
  if (file.size > MOST_BYTES)
    throw new Error(`The page takes at most ${MOST_BYTES / 2 ** 20} MiB; use the Python SDK.`);
  return file.arrayBuffer();
}

/** Throws a message for the user. */
export async function textOf(file: File): Promise<string> {
  if (/\.np[yz]$/i.test(file.name)) throw new Error("An array goes in an argument's field, on the Run tab.");
  const text = new TextDecoder().decode(await bytesOf(file));
  if (text.startsWith("ML\ufffdR")) throw new Error("It is MLIR bytecode. Print it as text with mlir-opt.");
  if (/[\0\ufffd]/.test(text)) throw new Error("It is not text in UTF-8. Save it as that.");
  return text;
}

export function pickFile(onFile: (file: File) => void, accept = ""): void {
  const picker = element("input", { type: "file", accept });
  picker.onchange = () => picker.files?.[0] && onFile(picker.files[0]);
  picker.click();
}

/** A drop goes to the innermost target, and never on to the editor or the browser. Dragged text is left alone. */
export function takeDrops(target: HTMLElement, onFile: (file: File) => void): void {
  const hasFiles = (event: DragEvent) => event.dataTransfer?.types.includes("Files");
  target.toggleAttribute("data-takes-drops", true);
  target.addEventListener("dragover", (event) => void (hasFiles(event) && event.preventDefault()));
  const onDrop = (event: DragEvent) => {
    const file = event.dataTransfer?.files[0];
    if (!file || (event.target as Element).closest("[data-takes-drops]") !== target) return;
    event.preventDefault();
    event.stopPropagation();
    onFile(file);
  };
  target.addEventListener("drop", onDrop, { capture: true });
}

export function download(name: string, content: BlobPart): void {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  // Some browsers read it only once the visitor has chosen where it goes.
  setTimeout(() => URL.revokeObjectURL(href), 600_000);
}
