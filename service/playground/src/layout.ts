// The theme and the splitter.

import { byId } from "./dom";
import { recall, remember } from "./storage";

export function setUpTheme(): void {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const button = byId("theme");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const apply = () => {
    const theme = recall("theme") || systemTheme();
    document.documentElement.style.colorScheme = theme;
    button.ariaPressed = String(theme === "dark");
  };
  button.onclick = () => {
    const theme = button.ariaPressed === "true" ? "light" : "dark";
    // Choosing the system's own theme goes back to following the system.
    remember("theme", theme === systemTheme() ? "" : theme);
    apply();
  };
  system.onchange = apply;
  apply();
}

export function setUpSplitter(): void {
  const splitter = byId("splitter");
  const moveTo = (wanted: number) => {
    const percent = Math.max(25, Math.min(75, wanted)).toFixed(1);
    document.body.style.setProperty("--split", `${percent}%`);
    splitter.ariaValueNow = percent;
    remember("split", percent);
  };
  splitter.onpointerdown = (event) => {
    event.preventDefault();
    splitter.setPointerCapture(event.pointerId);
  };
  splitter.onpointermove = (event) => {
    if (splitter.hasPointerCapture(event.pointerId)) moveTo((100 * event.clientX) / innerWidth);
  };
  splitter.onkeydown = (event) => {
    const step = { ArrowLeft: -2, ArrowRight: 2 }[event.key];
    if (step) moveTo(Number(splitter.ariaValueNow) + step);
  };
  moveTo(Number(recall("split")) || 45);
}
