// The server draws every page. This script fetches the page again and swaps the regions that
// changed, so users' data never passes through anything but the templates' escaping.

const REFRESH_MS = 1000;
const byId = (id) => document.getElementById(id);
const slider = byId("slider");
const preview = byId("preview");
const regions = [...document.querySelectorAll("[data-region]")];
const drawn = new Map(regions.map((region) => [region.id, region.innerHTML]));

async function fetchPage(url) {
  const response = await fetch(url, { headers: { "X-Refresh": "1" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent);
  return page;
}

function report(error) {
  const pulse = byId("pulse");
  const text = error ? "not updating; trying again" : "live";
  if (pulse.textContent !== text) pulse.textContent = text;
  pulse.className = error ? "bad" : "good";
  pulse.title = error?.message ?? "";
}

function swap(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement.id;
  const scrolled = [...region.querySelectorAll("[data-scroll]")].map((box) => ({
    id: box.id, top: box.scrollTop, left: box.scrollLeft,
  }));
  drawn.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  for (const { id, top, left } of scrolled) byId(id)?.scrollTo(left, top);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

// Scrolls only the box, never the page.
function revealChosen() {
  for (const box of document.querySelectorAll("[data-scroll]")) {
    const chosen = box.querySelector(".chosen:not(.is-rule)");
    const inner = (chosen ?? [...box.querySelectorAll(".open")].pop())?.getBoundingClientRect();
    const outer = box.getBoundingClientRect();
    if (inner && (inner.top < outer.top || inner.bottom > outer.bottom)) {
      box.scrollTop += inner.top - outer.top - outer.height / 2;
    }
  }
}

function show(page, moved) {
  const selection = getSelection();
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    const isBeingCopied = !moved && !selection.isCollapsed && region.contains(selection.anchorNode);
    if (fresh && fresh.innerHTML !== drawn.get(region.id) && !isBeingCopied) swap(region, fresh);
  }
  if (!slider) return;
  const fresh = page.getElementById("slider");
  const before = slider.value;
  Object.assign(slider, { min: fresh.min, max: fresh.max });
  slider.value = fresh.value;
  byId("history").hidden = page.getElementById("history").hidden;
  if (moved || slider.value !== before) revealChosen();
}

// One request at a time. A move made meanwhile is fetched as soon as that one is back.
let wanted = location.href;
let timer;
let isFetching = false;

async function refresh(moved = false) {
  if (isFetching) return;
  clearTimeout(timer);
  isFetching = true;
  const url = wanted;
  const began = performance.now();
  try {
    if (moved || !document.hidden) {
      const page = await fetchPage(url);
      if (url === wanted) show(page, moved);
      if (url === wanted && moved) history.replaceState(null, "", url);
      report();
    }
  } catch (error) {
    report(error);
  }
  isFetching = false;
  if (url !== wanted) return refresh(true);
  timer = setTimeout(refresh, Math.max(REFRESH_MS, 2 * (performance.now() - began)));
}

function go(url) {
  wanted = new URL(url, location.href).href;
  refresh(true);
}

// The end of the slider follows the run as it grows.
function moveTo(position) {
  slider.value = position;
  const url = new URL(wanted);
  if (slider.value === slider.max) url.searchParams.delete("at");
  else url.searchParams.set("at", slider.value);
  go(url);
}

let previewed;

async function showPreview(url) {
  previewed = url;
  try {
    const page = await fetchPage(url);
    if (url !== previewed) return;
    const focused = preview.open && document.activeElement.id;
    preview.replaceChildren(page.getElementById("plan"));
    if (!preview.open) preview.showModal();
    byId(focused)?.focus();
  } catch (error) {
    report(error);
  }
}

async function copyCommand(button) {
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Press Ctrl+C"; // Browsers keep the clipboard from plain HTTP.
  }
}

function step(by) {
  if (slider) return moveTo(slider.valueAsNumber + by);
  const runs = [...document.querySelectorAll("a.run")];
  runs[Math.max(runs.indexOf(document.activeElement) + by, 0)]?.focus();
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  u: () => byId("home").click(),
  "/": () => byId("find").focus(),
  "?": () => byId("keys").showModal(),
  ...(slider && {
    ArrowRight: () => step(1),
    ArrowLeft: () => step(-1),
    g: () => moveTo(slider.min),
    G: () => moveTo(slider.max),
    r: () => byId("rewind")?.click(),
  }),
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=range]), select");
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || isChord || document.querySelector("dialog[open]") || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, button");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (target.matches("[data-move]")) go(target.getAttribute("href"));
  else if (slider && target.matches("[data-preview]")) showPreview(target.href);
  else if (preview.open && target.id === "close-preview") preview.close();
  else if (target.id === "copy") copyCommand(target);
  else if (target.id === "show-keys") byId("keys").showModal();
  else return;
  event.preventDefault();
  if (target.id.startsWith("effect-")) byId("moment").scrollIntoView({ block: "nearest" });
});

slider?.addEventListener("input", () => moveTo(slider.value));

if ("live" in document.body.dataset) {
  report();
  revealChosen();
  if (byId("unfolded")) refresh(true);
  else timer = setTimeout(refresh, REFRESH_MS);
}
