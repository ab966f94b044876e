// Sort the overview by any column, and find the steps that a wafer or lot went through.

const MOST_NAMES = 20;
const WORST_FIRST = all("tbody tr");

const valueOf = (row, { cellIndex }) => row.cells[cellIndex]?.dataset.value ?? row.cells[cellIndex]?.textContent ?? "";
const isNumeric = (heading) => WORST_FIRST.some((row) => row.cells[heading.cellIndex]?.dataset.value);

/** Sort by the column with this title, or else worst first. What is unknown always comes last. */
function sortBy(title, order) {
  const heading = all("th").find(({ textContent }) => textContent === title), rows = [...WORST_FIRST];
  for (const other of all("th")) other.ariaSort = other === heading ? order : null;
  if (heading) {
    const compare = isNumeric(heading) ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
    rows.sort((first, second) => {
      const a = valueOf(first, heading), b = valueOf(second, heading);
      return (a === "") - (b === "") || (order === "descending" ? compare(b, a) : compare(a, b));
    });
  }
  document.querySelector("tbody").append(...rows);
}

for (const heading of all("th")) {
  heading.addEventListener("click", () => {
    // Large numbers are the bad ones, so they come first.
    const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric(heading);
    const sort = heading.textContent, order = isDescending ? "descending" : "ascending";
    sortBy(sort, order);
    remember({ sort, order });
  });
}

/** List each wafer and lot with its `visits`: for each step, when it came and its worst state there. */
function travellersOf(steps) {
  const travellers = new Map();
  for (const step of steps) {
    const { key, lot, processed_at: at, state } = step.runs;
    for (const row of indices(key)) {
      for (const name of new Set([key[row], lot[row], key[row].split(" / ")[0]].filter(Boolean))) {
        if (!travellers.has(name)) travellers.set(name, { name, names: [plain(name)], visits: new Map() });
        const { visits } = travellers.get(name), before = visits.get(step) ?? { at: Infinity, state: Infinity };
        visits.set(step, { at: Math.min(before.at, at[row]), state: Math.min(before.state, state[row]) });
      }
    }
  }
  return [...travellers.values()];
}

unpack().then(({ steps, states }) => {
  let travellers;
  const route = ({ name, visits }) => make("div", { className: "route" }, make("h3", {}, name), make("ol", {},
    ...[...visits].sort(([, a], [, b]) => a.at - b.at).map(([step, { at, state }]) => make("li", {},
      make("span", { className: "state" }, badge(states[state])),
      make("a", { href: `${step.link}#${new URLSearchParams({ find: name })}` }, step.name), make("small", {}, minute(at))))));
  const search = offerSearch((query) => {
    const found = matching((travellers ??= travellersOf(steps)), query);
    return [
      make("h2", {}, found.length ? "The steps that it went through, in order" : "No recent wafer or lot has that name"),
      ...found.slice(0, MOST_NAMES).map(route),
      found.length > MOST_NAMES && make("p", { className: "note" }, `And ${counted(found.length - MOST_NAMES)} more; type on.`),
    ];
  });
  followAddress(({ find, sort, order }) => {
    search(find);
    sortBy(sort, order);
  });
  document.body.ariaBusy = "false";
});
