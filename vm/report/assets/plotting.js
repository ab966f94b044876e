// What all charts share.

const INK = "#1b2733", SOFT = "#5a6877", GREY = "#9aa6b2", RULE = "#e9edf1", RED = "#c0322b", AMBER = "#d97a00";
// One for each of the commonest contexts; the last is for all the others. Red and amber mean trouble.
const COLOURS = ["#2a6fbb", "#1a9c84", "#8b5fc7", "#8a7a2a", "#c261a0", "#7d8b99"];
const LOW_TRUST = { symbol: "circle-open", size: 7, color: AMBER, line: { width: 1.2 } };

const IS_NARROW = innerWidth < 600;
// On a touch screen a swipe must scroll the page. The chart's buttons still zoom and pan.
const DRAG = matchMedia("(pointer: coarse)").matches ? false : "zoom";
// A hover stands beside its point, so it fits wherever that lies only if it takes under half the width.
const HOVER_LINE = new RegExp(`\\S.{0,${Math.min(69, Math.floor(innerWidth / 19))}}(?=\\s|$)|\\S{1,${Math.floor(innerWidth / 19)}}`, "gsu");

// Plotly reads tags in labels. Hovers are given as finished text, never as templates, so `%{x}` stays too.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const percent = (share) => `${Math.round(100 * share)}%`;
const chance = (share) => (share < 0.005 ? "under 1%" : percent(Math.min(share, 0.99)));
const written = (target, value) => value.toFixed(target.decimals);

/** Return a hover's text: a bold title, and the lines that are not false or empty. */
function hover(title, ...lines) {
  const wrapped = (line) => (line.match(HOVER_LINE) ?? []).map(escaped).join("<br>");
  return [`<b>${wrapped(title)}</b>`, ...lines.filter(Boolean).map(wrapped)].join("<br>");
}

/** Return a function from a context to its place in COLOURS. */
function colourPlaces(target) {
  const places = new Map(target.contexts.slice(0, COLOURS.length - 1).map((name, place) => [name, place]));
  return (context) => places.get(context) ?? COLOURS.length - 1;
}

const isTicked = (element, name) => element.closest("[data-target]").querySelector(`[name=${name}]`)?.checked;

/** Return what a chart takes from each context's values, and a word for the axis if that is anything. */
function scaleOf(element, { levels }) {
  if (!levels || isTicked(element, "absolute")) return { levelOf: () => 0, suffix: "" };
  return { levelOf: (context) => levels[context] ?? 0, suffix: ", deviation" };
}

const less = (values, contexts, levelOf) => values.map((value, row) => (value === null ? null : value - levelOf(contexts[row])));

function markers(rows, x, y, describe, marker) {
  return {
    type: "scatter", mode: "markers", marker, hoverinfo: "text",
    x: rows.map((row) => x[row]), y: rows.map((row) => y[row]), hovertext: rows.map(describe),
  };
}

function axis(title, options) {
  return {
    title: { text: escaped(title), standoff: 8 }, gridcolor: RULE, zeroline: false, automargin: true,
    exponentformat: "e", ...options,
  };
}

function level(y, color, options) {
  const line = { color, width: 1.2, dash: "dash" };
  return { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line, ...options };
}

/** Draw or redraw. All is SVG, since remote desktops often lack WebGL. */
function plot(element, traces, layout) {
  const shared = {
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: SOFT },
    margin: { l: 60, r: 12, t: 24, b: 28 },
    showlegend: false,
    hovermode: "closest",
    dragmode: element.layout?.dragmode ?? DRAG,
    hoverlabel: { bgcolor: "white", bordercolor: GREY, font: { color: INK, size: IS_NARROW ? 11 : 12 }, align: "left" },
  };
  return Plotly.react(element, traces, { ...shared, ...layout }, {
    responsive: true, displaylogo: false, showTips: false, doubleClick: "autosize",
    modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
  });
}
