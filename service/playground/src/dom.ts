type Child = Node | string | null | undefined | false;

/** A new element. Strings among its children become text, never markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

export function byId<Found extends HTMLElement = HTMLElement>(id: string): Found {
  const found = document.getElementById(id);
  if (!found) throw new Error(`index.html has no #${id}`);
  return found as Found;
}

/** Choose a value, adding it if the list lacks it. */
export function choose(select: HTMLSelectElement, value: string): void {
  offer(select, value);
  select.value = value;
}

export function offer(select: HTMLSelectElement, value: string): void {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(value, value));
}

/** Where an arrow key, Home or End leads in a list; undefined for any other key. */
export function indexAfterKey(event: KeyboardEvent, index: number, length: number): number | undefined {
  const moves: Record<string, number> = {
    ArrowLeft: index - 1,
    ArrowUp: index - 1,
    ArrowRight: index + 1,
    ArrowDown: index + 1,
    Home: 0,
    End: length - 1,
  };
  const target = moves[event.key];
  if (target === undefined || event.altKey || event.metaKey) return undefined;
  event.preventDefault();
  return Math.max(0, Math.min(length - 1, target));
}

export function milliseconds(ms: number): string {
  const [amount, unit] = ms >= 1000 ? [ms / 1000, "s"] : ms >= 0.1 ? [ms, "ms"] : [ms * 1000, "µs"];
  return `${amount.toFixed(amount >= 100 ? 0 : amount >= 10 ? 1 : 2)} ${unit}`;
}

export const percent = (share: number) => `${Math.round(100 * share)}%`;

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
