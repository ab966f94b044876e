// One tool's wafers over time. No line joins them: contexts differ in level, and tools idle between bursts.

const MOST_MARKS = 1200; // of one kind; SVG slows down beyond
const SLICES = 300;
const CHANGES = {
  "maintenance": { words: () => "Maintenance", symbol: "triangle-down", color: INK, hasLine: true },
  "counter-reset": { words: (counter) => `${counter} was reset`, symbol: "triangle-down-open", color: GREY },
  "shift": { words: (name) => `A lasting shift in ${name}`, symbol: "star", color: RED, hasLine: true },
};

/** Of too many rows, those with the lowest and highest value in each slice, so that no excursion is lost. */
function extremes(rows, sliceOf, lows, highs = lows) {
  if (rows.length <= MOST_MARKS) return rows;
  const slices = new Map();
  for (const row of rows) {
    const slice = sliceOf(row), kept = slices.get(slice);
    if (!kept) slices.set(slice, [row, row]);
    else {
      if (lows[row] < lows[kept[0]]) kept[0] = row;
      if (highs[row] > highs[kept[1]]) kept[1] = row;
    }
  }
  return [...new Set([...slices.values()].flat())];
}

function describeWafer(target, wafers, row) {
  const of = (column) => wafers[column][row], text = (column) => written(target, of(column));
  return hover(
    of("key"),
    [minute(of("processed_at")), of("context")].filter(Boolean).join(" · "),
    of("estimate") !== null && `Estimate: ${text("estimate")}`,
    of("lower") !== null && `Interval: ${text("lower")} to ${text("upper")}`,
    of("measured") !== null && `Measured: ${text("measured")}`,
    of("measured") === null && of("out_of_spec") > 0 && `Out of spec: ${percent(Math.min(of("out_of_spec"), 0.99))} chance`,
    of("reason") && `Trust ${of("trust")}: ${of("reason")}`,
    of("drivers") && `Sensors: ${of("drivers")}`,
  );
}

function waferTraces(target, wafers, rows, [from, to], width) {
  const { processed_at: time, estimate, measured, lower, upper } = wafers;
  const placeOf = colourPlaces(target), colourOf = (row) => placeOf(wafers.context[row]);
  const sliceOf = (row) => Math.floor((SLICES * (time[row] - from)) / (to - from)) * COLOURS.length + colourOf(row);
  const marks = (own, values, name, marker) => ({
    ...markers(own, time, values, (row) => describeWafer(target, wafers, row), marker), name,
  });
  const having = (values) => rows.filter((row) => values[row] !== null);
  const bounded = extremes(having(lower), sliceOf, lower, upper);
  const estimated = extremes(having(estimate), sliceOf, estimate);
  const doubted = extremes(having(estimate).filter((row) => wafers.trust[row] !== "ok"), sliceOf, estimate);
  const size = rows.length > 200 ? 4 : 6;
  const intervals = COLOURS.map((color, place) => {
    const own = bounded.filter((row) => colourOf(row) === place);
    return {
      type: "scatter", mode: "lines", name: "interval", hoverinfo: "skip", opacity: 0.2,
      line: { color, width: Math.max(3, width / SLICES), simplify: false },
      x: own.flatMap((row) => [time[row], time[row], null]), y: own.flatMap((row) => [lower[row], upper[row], null]),
    };
  });
  return [
    ...intervals,
    ...COLOURS.map((color, place) =>
      marks(estimated.filter((row) => colourOf(row) === place), estimate, "estimate", { color, size })),
    marks(doubted, estimate, "low trust", { ...LOW_TRUST, size: size + 3 }),
    marks(extremes(having(measured), sliceOf, measured), measured, "measured", {
      symbol: "diamond", size: size + 3, color: INK, line: { color: "white", width: 0.6 },
    }),
  ].filter((trace) => trace.x.length);
}

/** Changes sit on a strip of their own above the wafers, one of a kind in each slice. */
function changeMarks(changes, [from, to]) {
  const { happened_at: time, kind, subject } = changes, traces = [], shapes = [];
  for (const [name, { words, symbol, color, hasLine }] of Object.entries(CHANGES)) {
    const inView = indices(time).filter((row) => kind[row] === name && from <= time[row] && time[row] <= to);
    const rows = [...new Map(inView.map((row) => [Math.floor((SLICES * time[row]) / (to - from)), row])).values()];
    const describe = (row) => hover(words(subject[row]), minute(time[row]));
    const marks = markers(rows, time, time.map(() => 0), describe, { symbol, color, size: 9 });
    if (rows.length) traces.push({ ...marks, name, yaxis: "y2", cliponaxis: false });
    if (hasLine && rows.length <= 30) {
      const line = { color, width: 1, dash: "dot" };
      shapes.push(...rows.map((row) => (
        { type: "line", yref: "paper", x0: time[row], x1: time[row], y0: 0, y1: 0.94, line, opacity: 0.5, layer: "below" })));
    }
  }
  return { traces, shapes };
}

/** From the first run to the last on any tool, so that the panels line up. */
function wholeSpan(target) {
  const ends = target.tools.flatMap(({ wafers }) => [wafers.processed_at[0], wafers.processed_at.at(-1)]);
  const from = Math.min(...ends), to = Math.max(...ends), margin = Math.max((to - from) / 100, 60_000);
  return [from - margin, to + margin];
}

async function drawTrend(element, target) {
  const { wafers, changes } = target.tools[element.dataset.tool], time = wafers.processed_at;
  const limits = Object.entries(target.limits);

  function show(span) {
    const rows = indices(time).filter((row) => span[0] <= time[row] && time[row] <= span[1]);
    const marks = changeMarks(changes, span);
    element.previousElementSibling.querySelector(".thinned").textContent =
      rows.length > MOST_MARKS ? "Showing the highs and lows; zoom in for every wafer." : "";
    return plot(element, [...waferTraces(target, wafers, rows, span, element.clientWidth), ...marks.traces], {
      margin: { l: 64, r: 76, t: 10, b: 38 },
      dragmode: element.layout?.dragmode ?? "zoom",
      xaxis: axis("", { type: "date", range: [...span], automargin: false }),
      yaxis: axis(target.name, { domain: [0, 0.92], fixedrange: true }),
      yaxis2: { domain: [0.93, 1], visible: false, fixedrange: true },
      shapes: [...limits.map(([, limit]) => level(limit, RED)), ...marks.shapes],
      annotations: limits.map(([side, limit]) => ({
        text: `${side === "upper" ? "USL" : "LSL"} ${Number(limit.toPrecision(6))}`, font: { color: RED, size: 11 },
        xref: "paper", x: 1, xanchor: "left", y: limit, showarrow: false,
      })),
    });
  }

  await show(wholeSpan(target));
  element.on("plotly_relayout", (change) => {
    const { range, r2l } = element._fullLayout.xaxis;
    if (change["xaxis.autorange"]) show(wholeSpan(target));
    else if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) show(range.map((end) => r2l(end)));
  });
}

function listContexts(legend, target) {
  if (target.contexts.length < 2) return;
  legend.append(`Colour is ${legend.dataset.title}:`);
  target.contexts.slice(0, COLOURS.length).forEach((name, place) => {
    const entry = legend.appendChild(document.createElement("span")), dot = document.createElement("i");
    const others = target.contexts.length - place;
    dot.className = "dot";
    dot.style.background = COLOURS[place];
    entry.append(dot, place === COLOURS.length - 1 && others > 1 ? `${others} others` : name || "(blank)");
  });
}
