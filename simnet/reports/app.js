const element = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const cards = element("cards");

// Clear replaces the list, so that whatever still works on the earlier one changes nothing.
const newList = () => ({ waiting: [], passedOver: 0, isBusy: false, stop: new AbortController() });
let list = newList();

function showStatus() {
  const failed = cards.querySelectorAll(".failure").length;
  const done = cards.children.length - failed;
  const total = done + failed + list.waiting.length;
  const parts = total ? [`Captioned ${done} of ${total}${list.waiting.length ? "…" : "."}`] : [];
  if (failed) parts.push(`Failed: ${failed}.`);
  if (list.passedOver) parts.push(`Other files, which are left out: ${list.passedOver}.`);
  element("status").textContent = parts.join(" ");
  element("download").disabled = !done;
  element("clear").disabled = !parts.length;
}

async function describe({ name, file }, signal) {
  if (file.size > settings.largestFile) {
    return { error: `${name} is larger than ${settings.largestFile / 1e6} MB. Save a smaller copy.` };
  }
  try {
    const headers = { "Content-Type": settings.contentType };
    const address = `caption?${new URLSearchParams({ name })}`;
    return await (await fetch(address, { method: "POST", headers, body: file, signal })).json();
  } catch {
    return { error: `${name} got no caption. See whether the file is still there, and simnet app still runs.` };
  }
}

function showCard({ error, html, line }) {
  const card = make("article", error ? { className: "failure" } : { className: "photo", innerHTML: html, line });
  if (error) card.append(make("p", { className: "note", textContent: error }));
  card.append(make("button", { textContent: "Remove", onclick() { card.remove(); showStatus(); } }));
  cards.append(card);
}

async function work(own) {
  own.isBusy = true;
  while (own.waiting.length) {
    const outcome = await describe(own.waiting[0], own.stop.signal);
    if (own !== list) return;
    own.waiting.shift();
    showCard(outcome);
    showStatus();
  }
  own.isBusy = false;
}

// A file that is chosen by itself is always tried. A folder may hold anything.
function add(own, file, name, isInFolder) {
  const parts = name.toLowerCase().split("/").slice(1);
  if (parts.some((part) => settings.hidden.some((start) => part.startsWith(start)))) return;
  if (isInFolder && !settings.suffixes.some((suffix) => parts.at(-1).endsWith(suffix))) own.passedOver++;
  else own.waiting.push({ name, file });
  if (own === list && !own.isBusy) work(own);
}

async function addEntry(own, entry, isInFolder) {
  if (own !== list) return;
  if (entry.isFile) {
    add(own, await new Promise((...then) => entry.file(...then)), entry.fullPath.slice(1), isInFolder);
    return showStatus();
  }
  const reader = entry.createReader(), children = [];
  for (let some; (some = await new Promise((...then) => reader.readEntries(...then))).length; ) children.push(...some);
  children.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  for (const child of children) await addEntry(own, child, true).catch(() => showUnreadable(child));
}

function showUnreadable(entry) {
  showCard({ error: `${entry.fullPath.slice(1)} can't be read.` });
  showStatus();
}

for (const id of ["files", "folder"]) {
  element(`choose-${id}`).onclick = () => element(id).click();
  element(id).onchange = ({ target }) => {
    for (const file of target.files) add(list, file, file.webkitRelativePath || file.name, id === "folder");
    target.value = "";
    showStatus();
  };
}

document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = async (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  // The items can be read only before the first await. A picture from another page has no entry.
  const items = [...event.dataTransfer.items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const own = list;
  for (const [entry, file] of items) {
    if (entry?.isDirectory) await addEntry(own, entry, false).catch(() => showUnreadable(entry));
    else if (file) add(own, file, file.name, false);
  }
  showStatus();
};

element("clear").onclick = () => {
  list.stop.abort();
  list = newList();
  cards.replaceChildren();
  showStatus();
};

element("download").onclick = () => {
  const lines = [settings.header, ...[...cards.querySelectorAll(".photo")].map((card) => card.line)];
  // Excel takes a file for UTF-8 only if it has a byte order mark.
  const table = new Blob(["\ufeff", ...lines.map((line) => `${line}\r\n`)], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(table), download: "captions.csv" }).click();
};
