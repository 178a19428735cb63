"use strict";
const refreshEvery = 10_000, requestTimeout = 8_000, typingPause = 200;
const byId = id => document.getElementById(id);
const parts = page => [...page.querySelectorAll("[data-live]")];

// The HTML that the exporter last sent for each part. Unlike the DOM, it does not change when a <details> opens.
const served = new Map(parts(document).map(part => [part.id, part.outerHTML]));
// Ages count from here, since this device's clock may differ from the exporter's.
let lastUpdate = Date.now();
const form = byId("filter");
let shownQuery = location.search, lastRequest = 0, typing;

function formatAge(seconds) {
  for (const [size, unit] of [[86400, "days"], [3600, "hours"], [60, "minutes"]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.floor(seconds)}s`;
}

function showAge() {
  const age = byId("age");
  age.textContent = formatAge(Number(age.dataset.seconds) + (Date.now() - lastUpdate) / 1000);
}

// Opens the problem that the address names, or says that there is none.
function showLinked(reveal) {
  const id = location.hash.slice(1), linked = byId(id);
  byId("gone").hidden = linked !== null || !/^[0-9a-f]{10}$/.test(id);
  for (const problem of document.querySelectorAll(".problem, .hidden-problem")) {
    problem.classList.toggle("linked", problem === linked);
  }
  if (reveal && linked?.matches(".problem")) {
    linked.open = true;
    linked.scrollIntoView();
  }
}

function replace(part, newQuery) {
  const old = byId(part.id);
  if (served.get(part.id) === part.outerHTML) return;
  served.set(part.id, part.outerHTML);
  for (const details of part.querySelectorAll("details[id]")) {
    // A new filter opens the one problem that it leaves, as its link would.
    if (!(newQuery && details.open)) details.open = byId(details.id)?.open ?? details.open;
  }
  const focused = old.querySelector("details[id] > summary:focus")?.parentElement.id;
  old.replaceWith(part);
  if (focused) byId(focused)?.querySelector("summary")?.focus({preventScroll: true});
}

function setOffline(offline, title) {
  byId("lost").hidden = !offline;
  document.body.classList.toggle("lost", offline);
  document.title = title;
}

async function refresh() {
  const request = ++lastRequest, query = location.search;
  try {
    const response = await fetch(location.pathname + query, {signal: AbortSignal.timeout(requestTimeout)});
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // A slow answer must not undo a later one.
    if (request !== lastRequest) return;
    // A proxy's login page counts as a failure too.
    if (!response.ok || !page.getElementById("age")) throw new Error(response.statusText);
    for (const part of parts(page)) replace(part, query !== shownQuery);
    shownQuery = query;
    lastUpdate = Date.now();
    setOffline(false, page.title);
    showLinked(false);
  } catch {
    if (request === lastRequest) setOffline(true, "no answer · kube-auth-exporter");
  }
  showAge();
}

// The exporter does the filtering, so the address is all that changes here.
function applyFilter() {
  const url = new URL(location);
  url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", url);
  refresh();
}

function applyFilterSoon() {
  clearTimeout(typing);
  typing = setTimeout(applyFilter, typingPause);
}

// Going back from a link within the page may bring an earlier filter.
function restoreFilter() {
  if (location.search === shownQuery) return;
  const query = new URLSearchParams(location.search);
  for (const name of ["q", "status"]) form.elements[name].value = query.get(name) ?? "";
  refresh();
}

async function copy(button) {
  const block = button.parentElement.querySelector("pre") ?? button.parentElement.querySelector(".text");
  let copied = true;
  try {
    await navigator.clipboard.writeText(block.textContent);
  } catch {
    // Plain HTTP has no clipboard API, except on localhost.
    getSelection().selectAllChildren(block);
    copied = document.execCommand("copy");
  }
  const label = button.dataset.label ??= button.textContent;
  button.textContent = copied ? "Copied" : "Selected: copy it by hand";
  setTimeout(() => { button.textContent = label; }, 3000);
}

document.documentElement.classList.add("scripted");
document.addEventListener("click", event => { if (event.target.matches(".fix button")) copy(event.target); });
document.addEventListener("visibilitychange", () => { if (!document.hidden) refresh(); });
form.addEventListener("input", applyFilterSoon);
form.addEventListener("submit", event => { event.preventDefault(); applyFilterSoon(); });
addEventListener("popstate", restoreFilter);
addEventListener("hashchange", () => showLinked(true));
setInterval(refresh, refreshEvery);
setInterval(showAge, 1000);
showLinked(true);
