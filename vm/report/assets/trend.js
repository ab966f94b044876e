// One tool's wafers over time. No line joins them: contexts differ in level, and tools idle between bursts.

const MOST_WAFERS = 2500; // in view; beyond, SVG slows down and the marks run together
const SLICES = 150;
const CHANGES = {
  "counter-reset": { symbol: "triangle-down-open", color: GREY },
  "maintenance": { symbol: "triangle-down", color: INK, hasLine: true },
  "shift": { symbol: "star", color: RED, hasLine: true },
};

/** Return the rows with the lowest and highest value in each slice, so that no excursion is lost. */
function extremes(rows, sliceOf, lows, highs) {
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
    [minute(of("processed_at")), of("context"), of("lot")].filter(Boolean).join(" · "),
    of("estimate") !== null && `Estimate: ${text("estimate")}`,
    of("lower") !== null && `Interval: ${text("lower")} to ${text("upper")}`,
    of("measured") !== null && `Measured: ${text("measured")}`,
    of("measured") === null && of("out_of_spec") > 0 && `Chance outside: ${chance(of("out_of_spec"))}`,
    of("measured") === null && of("site_out_of_spec") > 0 && `At some site: ${chance(of("site_out_of_spec"))}`,
    of("sites_outside") && `Sites out of spec: ${of("sites_outside")}`,
    // A narrow chart has no room for more. The search gives it all.
    of("reason") && `Trust ${of("trust")}${IS_NARROW ? "" : `: ${of("reason")}`}`,
    of("drivers") && !IS_NARROW && `Sensors: ${of("drivers")}`,
  );
}

function waferTraces(target, wafers, levelOf, rows, x, [from, to], width) {
  const [estimate, measured, lower, upper] = ["estimate", "measured", "lower", "upper"].map((column) => less(wafers[column], wafers.context, levelOf));
  const value = measured.map((reading, row) => reading ?? estimate[row]);
  const placeOf = colourPlaces(target), colourOf = (row) => placeOf(wafers.context[row]);
  const sliceOf = (row) => Math.floor((SLICES * (x[row] - from)) / (to - from)) * COLOURS.length + colourOf(row);
  const marks = (subset, values, name, marker) => ({
    ...markers(subset, x, values, (row) => describeWafer(target, wafers, row), marker), name,
  });
  const having = (values) => rows.filter((row) => values[row] !== null);
  const isCrowded = rows.length > MOST_WAFERS;
  const thinned = (subset, lows, highs = lows) => (isCrowded ? extremes(subset, sliceOf, lows, highs) : subset);
  const bounded = thinned(having(lower), lower, upper);
  const estimated = thinned(having(estimate), estimate);
  const untrusted = thinned(having(estimate).filter((row) => wafers.trust[row] !== "ok"), estimate);
  const size = rows.length > 200 ? 4 : 6;
  const intervals = COLOURS.map((color, place) => {
    const subset = bounded.filter((row) => colourOf(row) === place);
    return {
      type: "scatter", mode: "lines", name: "interval", hoverinfo: "skip", opacity: 0.2,
      line: { color, width: Math.min(6, Math.max(2, width / (isCrowded ? SLICES : rows.length))), simplify: false },
      x: subset.flatMap((row) => [x[row], x[row], null]), y: subset.flatMap((row) => [lower[row], upper[row], null]),
    };
  });
  return [
    ...intervals,
    ...COLOURS.map((color, place) =>
      marks(estimated.filter((row) => colourOf(row) === place), estimate, "estimate", { color, size })),
    marks(untrusted, estimate, "low trust", { ...LOW_TRUST, size: size + 3 }),
    marks(thinned(having(value).filter((row) => wafers.is_at_risk[row]), value), value, "at risk", {
      symbol: "square-open", size: size + 7, color: RED, line: { width: 1.2 },
    }),
    marks(thinned(having(measured), measured), measured, "measured", {
      symbol: "diamond", size: isCrowded ? 3.5 : size + 3, color: INK, line: { color: "white", width: isCrowded ? 0 : 0.6 },
    }),
  ].filter((trace) => trace.x.length);
}

/** Return a tool's limits as they are drawn, each with its `contexts`, or with none if it holds for all. */
function drawnLimits({ wafers, limits }, levelOf) {
  const every = [...new Set(wafers.context)], drawn = new Map();
  for (const { side, value: limit, contexts } of limits) {
    for (const context of contexts ?? every) {
      const value = Number((limit - levelOf(context)).toPrecision(9)), id = `${side} ${value}`;
      if (!drawn.has(id)) drawn.set(id, { side, value, contexts: [] });
      drawn.get(id).contexts.push(context);
    }
  }
  return [...drawn.values()].map((limit) => ({ ...limit, contexts: limit.contexts.length < every.length && limit.contexts }));
}

/** Draw the limits that differ among a tool's contexts, each along the stretches of wafers that it holds for. */
function limitTrace(wafers, limits, rows, x) {
  const points = [], margin = (x[rows.at(-1)] - x[rows[0]]) / 1000;
  for (const { value, contexts } of limits.filter((limit) => limit.contexts)) {
    const holds = (place) => contexts.includes(wafers.context[rows[place]]);
    rows.forEach((row, place) => {
      if (holds(place) && !holds(place - 1)) points.push([x[row] - margin, value]);
      if (holds(place) && !holds(place + 1)) points.push([x[row] + margin, value], [null, null]);
    });
  }
  return {
    type: "scatter", mode: "lines", name: "limits", hoverinfo: "skip", line: { color: RED, width: 1.2 },
    x: points.map(([at]) => at), y: points.map(([, value]) => value),
  };
}

/** Changes sit on a strip of their own above the wafers, one of a kind where they would overlap. */
function changeMarks(changes, x, [from, to]) {
  const { happened_at: time, kind, words } = changes, traces = [], shapes = [];
  for (const [name, { symbol, color, hasLine }] of Object.entries(CHANGES)) {
    const inView = indices(time).filter((row) => kind[row] === name && from <= x[row] && x[row] <= to);
    const rows = [...new Map(inView.map((row) => [Math.floor((2 * SLICES * x[row]) / (to - from)), row])).values()];
    const describe = (row) => hover(words[row], minute(time[row]));
    const marks = markers(rows, x, x.map(() => 0), describe, { symbol, color, size: 9 });
    if (rows.length) traces.push({ ...marks, name, yaxis: "y2", cliponaxis: false });
    if (hasLine && rows.length <= 30) {
      const line = { color, width: 1, dash: "dot" };
      shapes.push(...rows.map((row) => (
        { type: "line", yref: "paper", x0: x[row], x1: x[row], y0: 0, y1: 0.94, line, opacity: 0.5, layer: "below" })));
    }
  }
  return { traces, shapes };
}

/** Place wafers at their times. Every tool's panel has the same span, so that they line up. */
function byClock(target, { wafers, changes }) {
  const ends = target.tools.flatMap((tool) => [tool.wafers.processed_at[0], tool.wafers.processed_at.at(-1)]);
  const from = Math.min(...ends), to = Math.max(...ends), margin = Math.max((to - from) / 100, 60_000);
  return {
    wafers: wafers.processed_at, changes: changes.happened_at, span: [from - margin, to + margin],
    ticks: () => ({ type: "date" }),
  };
}

/** Space wafers evenly, as on a control chart, so that bursts do not pile up. Ticks give their times. */
function byOrder({ wafers: { processed_at: time }, changes }) {
  const margin = Math.max(time.length / 200, 1);
  let next = 0;
  const gapBefore = (at) => {
    while (time[next] < at) next++;
    return next - 0.5;
  };
  return {
    wafers: indices(time), changes: changes.happened_at.map(gapBefore), span: [-margin, time.length - 1 + margin],
    ticks(rows, width) {
      const step = Math.ceil(rows.length / (width / 130)), tickvals = rows.filter((_, place) => place % step === 0);
      return { type: "linear", tickvals, ticktext: tickvals.map((row) => minute(time[row]).replace(" ", "<br>")) };
    },
  };
}

async function drawTrend(element, target) {
  const tool = target.tools[element.dataset.tool], { levelOf, suffix } = scaleOf(element, target);
  const drawn = drawnLimits(tool, levelOf), limits = drawn.filter(({ contexts }) => !contexts);
  const x = isTicked(element, "idle") ? byClock(target, tool) : byOrder(tool);

  function show(span) {
    const rows = indices(x.wafers).filter((row) => span[0] <= x.wafers[row] && x.wafers[row] <= span[1]);
    const marks = changeMarks(tool.changes, x.changes, span), width = element.clientWidth;
    element.previousElementSibling.querySelector(".thinned").textContent =
      rows.length > MOST_WAFERS ? "Showing the highs and lows; zoom in for every wafer." : "";
    const traces = [
      ...waferTraces(target, tool.wafers, levelOf, rows, x.wafers, span, width), limitTrace(tool.wafers, drawn, rows, x.wafers),
    ];
    return plot(element, [...traces.filter((trace) => trace.x.length), ...marks.traces], {
      margin: { l: IS_NARROW ? 44 : 64, r: limits.length && !IS_NARROW ? 76 : 12, t: 10, b: 42 },
      xaxis: axis("", { range: [...span], automargin: false, tickangle: 0, ticks: "outside", ticklen: 6, tickcolor: RULE,
        ...x.ticks(rows, width) }),
      yaxis: axis(target.name + suffix, { domain: [0, 0.92], fixedrange: true }),
      yaxis2: { domain: [0.93, 1], visible: false, fixedrange: true },
      shapes: [...limits.map(({ value }) => level(value, RED)), ...marks.shapes],
      annotations: limits.map(({ side, value: limit }) => ({
        text: `${side === "upper" ? "USL" : "LSL"} ${Number(limit.toPrecision(6))}`, font: { color: RED, size: 11 },
        xref: "paper", x: 1, xanchor: IS_NARROW ? "right" : "left", yanchor: IS_NARROW ? "bottom" : "middle", y: limit, showarrow: false,
      })),
    });
  }

  await show(x.span);
  element.on("plotly_relayout", (change) => {
    const { range, r2l } = element._fullLayout.xaxis; // r2l reads a date axis's texts as numbers
    if (change["xaxis.autorange"]) show(x.span);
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
