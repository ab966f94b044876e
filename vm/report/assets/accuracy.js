// How far the estimates were from the measurements: wafer by wafer, over time, and by tool.

function drawPairs(element, target) {
  const { pairs } = target, { levelOf, suffix } = scaleOf(element, target), rows = indices(pairs.key);
  const [measured, estimate] = [pairs.measured, pairs.estimate].map((values) => less(values, pairs.context, levelOf));
  const placeOf = colourPlaces(target);
  const describe = (row) => hover(
    pairs.key[row],
    [minute(pairs.processed_at[row]), pairs.tool[row], pairs.context[row]].filter(Boolean).join(" · "),
    `Estimate: ${written(target, pairs.estimate[row])}`,
    `Measured: ${written(target, pairs.measured[row])}`,
  );
  const values = Float64Array.from([...measured, ...estimate]).sort(), ends = [values[0], values.at(-1)];
  const size = rows.length > 500 ? 4 : 6;
  return plot(element, [
    { type: "scatter", mode: "lines", x: ends, y: ends, line: { color: GREY, width: 1 }, hoverinfo: "skip" },
    ...COLOURS.map((color, place) => markers(
      rows.filter((row) => placeOf(pairs.context[row]) === place), measured, estimate, describe, { color, size, opacity: 0.7 })),
    markers(rows.filter((row) => pairs.trust[row] !== "ok"), measured, estimate, describe, { ...LOW_TRUST, size: size + 3 }),
  ], { xaxis: axis(`Measured ${target.name}${suffix}`), yaxis: axis(`Estimate${suffix}`) });
}

function drawPeriods(element, target) {
  const { start_at: time, count, intervals, estimate, baseline, coverage } = target.periods;
  const describe = (row) => count[row] ? hover(
    `The ${target.period} from ${minute(time[row])}`,
    `Measurements: ${counted(count[row])}`,
    `RMSE: ${written(target, estimate[row])}`,
    baseline[row] !== null && `Baseline's RMSE: ${written(target, baseline[row])}`,
    intervals[row] && `Inside the interval: ${percent(coverage[row])} of ${counted(intervals[row])}`,
  ) : "";
  const line = (name, values, color, options) => ({
    ...markers(indices(time), time, values, describe, { color, size: 6 }),
    name, mode: "lines+markers", line: { color, width: 1.8 }, cliponaxis: false, ...options,
  });
  const lowest = Math.min(target.coverage - 0.2, ...coverage.filter((share) => share !== null));
  return plot(element, [
    line("Baseline", baseline, GREY),
    line("Estimate", estimate, COLOURS[0]),
    line("Coverage", coverage, COLOURS[0], { yaxis: "y2", showlegend: false }),
  ], {
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "reversed" },
    xaxis: axis(`One point per ${target.period}`, { type: "date", anchor: "y2" }),
    yaxis: axis("Error (RMSE)", { domain: [0.44, 1], rangemode: "tozero" }),
    yaxis2: axis("Coverage", {
      domain: [0, 0.35], tickformat: ".0%", fixedrange: true, range: [lowest - 0.04, 1.03],
    }),
    shapes: [level(target.coverage, SOFT, { yref: "y2" })],
  });
}

function drawBiases(element, target) {
  const { tool, bias, margin, count } = target.biases, rows = indices(tool);
  const nameOf = (row) => tool[row] || (rows.length > 1 ? "(no tool named)" : "All wafers");
  const isClear = (row) => margin[row] !== null && Math.abs(bias[row]) > margin[row];
  const describe = (row) => hover(
    nameOf(row),
    `Bias: ${bias[row] > 0 ? "+" : ""}${written(target, bias[row])}`,
    margin[row] === null ? "Too few for an interval" : `Give or take: ${written(target, margin[row])}`,
    `Measurements: ${counted(count[row])}`,
  );
  const dots = (subset, color) => ({
    ...markers(subset, bias, rows, describe, { color, size: 9 }),
    error_x: { type: "data", array: subset.map((row) => margin[row]), color, thickness: 1.5, width: 0 },
  });
  element.style.height = `${76 + 26 * rows.length}px`;
  return plot(element, [dots(rows.filter((row) => !isClear(row)), COLOURS[0]), dots(rows.filter(isClear), RED)], {
    xaxis: axis("← estimates too low · too high →", { zeroline: true, zerolinecolor: SOFT, rangemode: "tozero" }),
    yaxis: axis("", {
      tickvals: rows, ticktext: rows.map((row) => escaped(nameOf(row))), ticklabelstandoff: 8,
      range: [rows.length - 0.5, -0.5], fixedrange: true,
    }),
  });
}
