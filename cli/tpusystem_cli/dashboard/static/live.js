// Fetches the page again each second, and changes only what differs, so that focus and selections stay.
import { drawCharts } from "./charts.js";
import { refreshLog } from "./log.js";

const PAUSE_MS = 700;
const TYPING_MS = 250;
let latest = 0;
let typing;

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (!old.attributes) return void (old.nodeValue = fresh.nodeValue);
  if (old.dataset.own !== fresh.dataset.own) return old.replaceWith(fresh);
  // Its content belongs to a script.
  if ("own" in old.dataset) return void Object.assign(old.dataset, fresh.dataset);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const children = [...fresh.childNodes];
  const ids = new Set(children.map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  children.forEach((child, index) => {
    const there = old.childNodes[index];
    const same = child.id ? [...old.children].find((one) => one.id === child.id) : there?.id ? null : there;
    // Moving an element would take its focus, so what stands before it goes.
    while (same && old.childNodes[index] !== same) old.childNodes[index].remove();
    same ? morph(same, child) : old.insertBefore(child, there ?? null);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

async function refresh() {
  const number = ++latest;
  const disconnected = document.getElementById("disconnected");
  try {
    const text = await (await fetch(location.href, { signal: AbortSignal.timeout(10000) })).text();
    if (number !== latest) return;
    const page = new DOMParser().parseFromString(text, "text/html");
    disconnected.hidden = Boolean(page.getElementById("main"));
    if (!disconnected.hidden) return;
    document.title = page.title;
    for (const id of ["banners", "namespaces", "main"]) morph(document.getElementById(id), page.getElementById(id));
  } catch {
    disconnected.hidden = false;
  }
  drawCharts();
  refreshLog();
}

// A filter lives in the address, so that it survives a reload.
function filter(event) {
  if (!event.target.closest("form[data-live]")) return;
  if (event.type === "submit") return event.preventDefault();
  const address = new URL(location);
  const { name, value } = event.target;
  value ? address.searchParams.set(name, value) : address.searchParams.delete(name);
  for (const position of ["page", "line"]) address.searchParams.delete(position);
  history.replaceState(null, "", address);
  clearTimeout(typing);
  typing = setTimeout(refresh, TYPING_MS);
}

localStorage.setItem("home", document.querySelector("[data-home]").dataset.home);
addEventListener("input", filter);
addEventListener("submit", filter);
drawCharts();
refreshLog();
while (!document.querySelector("main[data-still]")) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  if (!document.hidden) await refresh();
}
