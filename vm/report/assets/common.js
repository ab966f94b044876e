// What all pages share.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const indices = (list) => [...list.keys()];
const minute = (ms) => new Date(ms).toISOString().slice(0, 16).replace("T", " ");
const counted = (count) => count.toLocaleString("en-US");
const several = (count, noun) => `${counted(count)} ${noun}${count === 1 ? "" : "s"}`;

function unpack() {
  const text = atob(document.getElementById("data").textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Make an element with its children. Text is never read as HTML, and what is false or empty is left out. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Make the badge of one of the states in vm/results/conformance.py. */
const badge = ({ name, tone }, count) => make("span", { className: `badge ${tone}` }, count ? `${counted(count)} ${name}` : name);

// The address holds what the reader chose, so that a reload, Back and a copied link all show the same.

const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressWith(changes) {
  return `#${new URLSearchParams(Object.entries({ ...chosen(), at: "", ...changes }).filter(([, value]) => value))}`;
}

/** Call `show` with what is chosen, now and after each change. It returns any element to scroll to. */
function followAddress(show) {
  function follow() {
    const place = show(chosen());
    // On a reload or Back, the browser returns to where the reader was.
    if (history.state?.wasShown) return;
    history.replaceState({ wasShown: true }, "");
    place?.scrollIntoView();
  }
  // A link changes only what it names. The browser would ignore one to the present address.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const address = addressWith({ at: "top", ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))) });
    history[address === location.hash ? "replaceState" : "pushState"](null, "", address);
    follow();
  });
  addEventListener("popstate", follow);
  follow();
}

/** Note a choice that needs no entry of its own in the browser's history. */
const remember = (changes) => history.replaceState({ wasShown: true }, "", addressWith(changes));

// The search.

/** Return a name without what people type differently: case, width, and what stands between its parts. */
const plain = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s/_.,:;|-]+/g, " ");

/** Return the names that find a wafer: its key, its lot, and the key's first part, which is often the lot. */
const namesOf = (key, lot) => [key, lot, key.split(" / ")[0]].filter(Boolean).map(plain);

/** Return the items with one of their `names` equal to the query, or failing that, containing it. */
function matching(items, query) {
  const wanted = plain(query), partly = items.filter(({ names }) => names.some((name) => name.includes(wanted)));
  const exactly = partly.filter(({ names }) => names.includes(wanted));
  return exactly.length ? exactly : partly;
}

/** Show the elements that `find` gives for the search box's text. Return a function that sets that text. */
function offerSearch(find) {
  const box = document.getElementById("find"), found = document.getElementById("found");
  let shown = "";
  function show() {
    const query = box.value.trim();
    if (query === shown) return;
    shown = query;
    found.hidden = !query;
    found.replaceChildren(...(query ? find(query).filter(Boolean) : []));
  }
  box.addEventListener("input", () => {
    show();
    remember({ find: shown });
  });
  if (box.value) remember({ find: box.value.trim() }); // typed while the page was loading
  return (query = "") => {
    box.value = query;
    show();
  };
}

// A narrow screen stacks a row's cells, and shows each with its column's heading.
for (const table of all("table")) {
  const headings = all("th", table).map((heading) => heading.textContent);
  for (const cell of all("td:not([colspan])", table)) cell.dataset.label = headings[cell.cellIndex];
}
