// Sort the overview by any column, and find the steps that a wafer or lot went through.

const MOST_NAMES = 20;

function sortBy(heading) {
  const body = document.querySelector("tbody"), valueOf = (row) => {
    const cell = row.cells[heading.cellIndex];
    return cell ? cell.dataset.value ?? cell.textContent : "";
  };
  const isNumeric = all("tr", body).some((row) => row.cells[heading.cellIndex]?.dataset.value);
  // Large numbers are the bad ones, so they come first. What is unknown always comes last.
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  const compare = isNumeric ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
  for (const other of all("th")) other.ariaSort = null;
  heading.ariaSort = isDescending ? "descending" : "ascending";
  body.append(...all("tr", body).sort((first, second) => {
    const a = valueOf(first), b = valueOf(second);
    return (a === "") - (b === "") || (isDescending ? compare(b, a) : compare(a, b));
  }));
}

for (const heading of all("th")) heading.addEventListener("click", () => sortBy(heading));

unpack().then((steps) => {
  const visits = new Map();
  for (const step of steps) {
    for (const name of new Set([...step.lots, ...step.wafers])) {
      if (!visits.has(name)) visits.set(name, []);
      visits.get(name).push(step);
    }
  }
  const names = [...visits.keys()];
  offerSearch((query) => {
    const found = matching(names, (name) => [name], query);
    const link = (step, name) => make("a", { href: `${step.link}#${new URLSearchParams({ find: name })}` }, step.step);
    return [
      make("h2", {}, found.length ? "The steps that it went through" : "No recent wafer or lot has that name"),
      ...found.slice(0, MOST_NAMES).map((name) =>
        make("p", { className: "visits" }, make("b", {}, name), ...visits.get(name).map((step) => link(step, name)))),
      found.length > MOST_NAMES && make("p", { className: "note" }, `And ${found.length - MOST_NAMES} more; type on.`),
    ].filter(Boolean);
  });
  document.body.ariaBusy = "false";
});
