// Shows only the lines that are in view, so that a log of any length scrolls.
const LINE_PX = 18;
// Browsers cannot make an element much taller. Beyond it, a pixel stands for more than a pixel.
const TALLEST_PX = 8e6;
let box, shown, query, total, first, placedAt, isBusy, isStale;

const rows = () => Math.floor(box.clientHeight / LINE_PX);
const hidden = () => Math.max(total - rows(), 0);
const range = () => box.scrollHeight - box.clientHeight;

// `first` is null while the view follows the end.
function goTo(line) {
  first = line >= hidden() ? null : Math.max(line, 0);
  refreshLog();
}

function scrollBy(lines, event) {
  const from = first ?? hidden();
  if (!lines || (lines > 0 ? first === null : from === 0)) return;
  event.preventDefault();
  goTo(from + lines);
}

function attach(element) {
  box = element;
  query = undefined;
  box.onscroll = () => {
    if (Math.abs(box.scrollTop - placedAt) < 1) return;
    placedAt = box.scrollTop;
    goTo(range() - placedAt < 1 ? total : Math.round((placedAt / range()) * hidden()));
  };
  box.onwheel = (event) => {
    if (Math.abs(event.deltaY) > Math.abs(event.deltaX)) scrollBy(event.deltaY / LINE_PX, event);
  };
  box.onkeydown = (event) => {
    const page = rows() - 1;
    scrollBy({ ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -total, End: total }[event.key], event);
  };
}

function row([number, attempt, worker, stream, text], address) {
  const wanted = address.searchParams.get("q") ?? "";
  const context = new URL(address);
  for (const name of ["q", "attempt"]) context.searchParams.delete(name);
  context.searchParams.set("line", number);
  context.hash = "log";
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const line = make("div", { className: `${stream} ${number == address.searchParams.get("line") ? "chosen" : ""}` });
  line.append(make("a", { href: context, textContent: number, tabIndex: wanted ? 0 : -1, title: `Attempt ${attempt}. Show it in its place.` }));
  if (worker !== null) line.append(make("i", { textContent: `[${worker}] ` }));
  const at = wanted ? text.toLowerCase().indexOf(wanted.toLowerCase()) : -1;
  const end = at + wanted.length;
  line.append(...(at < 0 ? [text] : [text.slice(0, at), make("mark", { textContent: text.slice(at, end) }), text.slice(end)]));
  return line;
}

async function show() {
  const address = new URL(location);
  const filters = new URLSearchParams(["q", "workers", "attempt"].map((name) => [name, address.searchParams.get(name) ?? ""]));
  if (query !== filters.toString()) {
    const line = address.searchParams.get("line");
    [query, total, first] = [filters.toString(), 0, line ? Math.max(line - 6, 0) : null];
  }
  const asked = first;
  const part = `count=${rows()}&first=${first === null ? "" : Math.round(first)}`;
  const answer = await (await fetch(`${box.dataset.log}?${query}&${part}`)).json();
  total = answer.total;
  document.getElementById("log-note").textContent = answer.note;
  const spacer = box.firstElementChild;
  const lines = JSON.stringify([query, answer.lines]);
  if (shown !== lines || !spacer.textContent) spacer.firstElementChild.replaceChildren(...answer.lines.map((one) => row(one, address)));
  shown = lines;
  spacer.style.height = `${Math.min(total * LINE_PX, TALLEST_PX)}px`;
  if (asked !== first) return;
  box.scrollTop = first === null ? range() : (first / hidden()) * range();
  placedAt = box.scrollTop;
}

export async function refreshLog() {
  const element = document.querySelector("[data-log]");
  isStale = true;
  if (!element || isBusy) return;
  if (element !== box) attach(element);
  for (isBusy = true; isStale; ) {
    isStale = false;
    // The page itself says when the connection is lost.
    await show().catch(() => {});
  }
  isBusy = false;
}
