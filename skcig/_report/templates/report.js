// The page is whole without this script, which only hides the cases not searched for.
"use strict";

const FEW = 10;
const $ = (id) => document.getElementById(id);
const fold = (text) => text.trim().toLowerCase().replaceAll("−", "-");

// In a notebook's frame, a link to "#id" would load the notebook itself.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    const section = $(link.getAttribute("href").slice(1));
    event.preventDefault();
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });
}

const cases = [...document.querySelectorAll(".case")].map((element) => ({
  element,
  label: fold(element.querySelector(".label").textContent),
  texts: [...element.querySelectorAll(".label, td.note")].map((e) => fold(e.textContent)),
}));

function show(limit) {
  const query = fold($("search").value);
  const exact = cases.filter((c) => c.label === query);
  const found = query && exact.length ? exact : cases.filter((c) => c.texts.some((t) => t.includes(query)));
  const shown = new Set(found.slice(0, limit));
  for (const c of cases) {
    c.element.hidden = !shown.has(c);
    c.element.open = c === found[0];
  }
  $("all").hidden = shown.size === found.length;
  $("found").textContent = found.length
    ? `Showing ${shown.size} of ${found.length}${query ? " found" : ""}.`
    : "No row matches.";
  return found;
}

if (cases.length) {
  $("finder").hidden = false;
  $("search").addEventListener("input", () => show(FEW));
  // The button goes, so hand the keyboard's focus to the first of the new rows.
  $("all").addEventListener("click", () => show(Infinity)[FEW].element.firstElementChild.focus());
  show(FEW);
}

// Paper cannot be clicked open.
let closed = [];
addEventListener("beforeprint", () => {
  closed = [...document.querySelectorAll("details:not([open]):not([hidden])")];
  for (const details of closed) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of closed) details.open = false;
});
