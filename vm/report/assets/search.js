// Find a wafer or a lot. Each run shows its state against its limits first, and then all that is known of it.

const MOST_FOUND = 200; // runs; the worst come first, so none that is left out is worse than one shown

/** List every estimate, newest first. Each one's `of` gives its value in a column. */
function estimatesOf(targets) {
  return targets
    .flatMap((target) => target.tools.flatMap((tool) => indices(tool.wafers.key).map((row) => (
      { target, tool, of: (column) => tool.wafers[column]?.[row] ?? null }))))
    .sort((a, b) => b.of("processed_at") - a.of("processed_at"));
}

/** List the runs, each with its `estimates` and their worst `state`, and what has no estimate, with `why`. */
function runsOf({ targets, unestimated, unknownState }) {
  const runs = new Map();
  for (const estimate of estimatesOf(targets)) {
    const [key, lot, at, state] = ["key", "lot", "processed_at", "state"].map(estimate.of), id = `${at} ${key}`;
    if (!runs.has(id)) runs.set(id, { key, lot, at, state, names: namesOf(key, lot), estimates: [] });
    const run = runs.get(id);
    run.estimates.push(estimate);
    run.state = Math.min(run.state, state);
  }
  const { key, lot, since_at: at, why } = unestimated;
  for (const row of indices(key)) {
    const id = key[row];
    if (!runs.has(id)) runs.set(id, { key: id, lot: lot[row], at: at[row], state: unknownState, names: namesOf(id, lot[row]), why: [] });
    runs.get(id).why.push(`No estimate, ${minute(at[row])}: ${why[row]}`);
  }
  return [...runs.values()];
}

function withInterval(target, estimate, lower, upper) {
  if (estimate === null) return "no estimate";
  return written(target, estimate) + (lower === null ? "" : ` (${written(target, lower)} to ${written(target, upper)})`);
}

function limitsInWords(lower, upper) {
  if (lower === null) return upper === null ? "" : `up to ${upper}`;
  return upper === null ? `from ${lower}` : `${lower} to ${upper}`;
}

/** Say what a state rests on, in the words of `sentences.against_limits`. */
function againstLimits({ target, tool, of }) {
  const [own, ofSites] = [tool.limits, tool.siteLimits].map((limits) => limitsInWords(...["lower", "upper"].map((side) =>
    limits.find((limit) => limit.side === side && (limit.contexts?.includes(of("context")) ?? true))?.value ?? null)));
  const chances = [["out_of_spec", ""], ["site_out_of_spec", " at some site"]]
    .flatMap(([column, where]) => (of(column) === null ? [] : [chance(of(column)) + where])).join(", ");
  const grounds = of("measured") !== null ? [
    `measured ${written(target, of("measured"))}`,
    of("sites_outside") && `${several(of("sites_outside"), "site")} outside`,
  ] : [
    of("other_result") && `result ${of("other_result")}`,
    (of("estimate") === null ? "" : "estimated ") + withInterval(target, of("estimate"), of("lower"), of("upper")),
    chances && `chance outside ${chances}`,
    of("trust") !== "ok" && `trust ${of("trust")}`,
  ];
  const limits = [own && `spec ${own}`, ofSites && ofSites !== own && `sites ${ofSites}`].filter(Boolean).join(", ");
  return [...grounds, limits].filter(Boolean).join("; ");
}

/** List what `vm explain` prints: the estimates on record, and what was taken in or decided. */
function trailOf({ target, of }) {
  const { versions, events } = target, own = ({ number }) => indices(number).filter((row) => number[row] === of("number"));
  const lines = [
    ...own(versions).flatMap((row) => {
      const cell = (column) => versions[column][row];
      return [
        cell("skipped") && `Smaller revisions, which are not kept: ${counted(cell("skipped"))}`,
        `${cell("title")} at ${minute(cell("made_at"))}${cell("cause") && `, because ${cell("cause")}`}: `
          + withInterval(target, cell("estimate"), cell("lower"), cell("upper")),
      ];
    }),
    ...own(events).map((row) => `Recorded at ${minute(events.recorded_at[row])}: ${events.what[row]}`),
  ].filter(Boolean);
  if (!lines.length) return "This run is too old for the page to hold it. vm explain has it.";
  return make("ol", {}, ...lines.map((line) => make("li", {}, line)));
}

function factsOf(estimate, meanings) {
  const { target, of } = estimate;
  const explain = (reason) => make("p", {}, make("span", { className: "reason" }, reason), " ",
    make("small", {}, Object.entries(meanings).find(([start]) => reason.startsWith(start))?.[1]));
  const facts = {
    "Measured": of("measured") === null ? of("other_result") || "no" : written(target, of("measured")),
    "Estimate": `${withInterval(target, of("estimate"), of("lower"), of("upper"))}, trust ${of("trust")}`,
    "Why": of("reason") && make("div", {}, ...of("reason").split("; ").map(explain)),
    "Drivers": of("drivers"),
    "Map": waferMaps(target, of("number")),
    "Audit trail": trailOf(estimate),
  };
  return make("dl", {}, ...Object.entries(facts).flatMap(([name, fact]) => (fact ? [make("dt", {}, name), make("dd", {}, fact)] : [])));
}

function runCard(run, { states, unknownState, meanings }, isOpen) {
  const head = (...lines) => [
    make("span", { className: "state" }, badge(states[run.state])), make("b", {}, run.key), make("span", { className: "grounds" }, ...lines),
  ];
  if (run.why) return make("div", { className: "wafer" }, make("p", {}, ...head(...run.why.map((why) => make("span", {}, why)))));

  const estimates = [...run.estimates].sort((a, b) => a.of("state") - b.of("state")), [{ tool, of }] = estimates;
  const line = (estimate) => make("span", {}, `${estimate.target.name}: ${againstLimits(estimate)}`);
  const listed = estimates.filter((estimate, place) => !place || estimate.of("state") <= unknownState);
  const others = estimates.length - listed.length;
  const card = make("details", { className: "wafer", open: isOpen },
    make("summary", {}, ...head(...listed.map(line))));
  if (others) card.querySelector(".grounds").lastChild.append(make("small", {}, `and ${several(others, "more target")}`));
  function fill() {
    if (card.children.length > 1) return;
    card.append(
      make("p", { className: "note" }, [`Processed ${minute(run.at)}`, tool.name, of("context"), run.lot && "lot "].filter(Boolean).join(" · "),
        run.lot && make("a", { href: `#${new URLSearchParams({ find: run.lot })}` }, run.lot)),
      ...estimates.map((estimate) => make("div", {},
        estimates.length > 1 && make("h3", {}, badge(states[estimate.of("state")]), " ", line(estimate)), factsOf(estimate, meanings))));
  }
  if (isOpen) fill();
  card.addEventListener("toggle", fill);
  return card;
}

function offerWaferSearch(data) {
  let runs;
  return offerSearch((query) => {
    runs ??= runsOf(data);
    const found = matching(runs, query).sort((a, b) => a.state - b.state || b.at - a.at);
    if (!found.length) return [make("h2", {}, "No wafer or lot has that name")];
    const wafers = new Set(found.map(({ key }) => key)).size;
    const counts = data.states.map((_, state) => found.filter((run) => run.state === state).length);
    // The quarantine keeps only a wafer's key, which may not name its lot.
    const lotless = found.some(({ lot }) => lot) && wafers > 1 ? runs.filter((run) => run.why && !run.lot && !found.includes(run)) : [];
    return [
      make("h2", {}, `${several(wafers, "wafer")} found`, found.length > wafers && make("small", {}, "some more than once")),
      found.length > 1 && make("p", { className: "counts" }, ...counts.map((count, state) => count && badge(data.states[state], count))),
      lotless.length > 0 && make("p", { className: "note" }, "More may be in the ",
        make("a", { href: "#at=quarantine" }, "quarantine"), `, which holds ${several(lotless.length, "wafer")} of no known lot.`),
      ...found.slice(0, MOST_FOUND).map((run) => runCard(run, data, wafers === 1)),
      found.length > MOST_FOUND && make("p", { className: "note" }, `These are the worst ${MOST_FOUND}; type on.`),
    ];
  });
}
