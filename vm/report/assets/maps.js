// Wafer maps, worked out from each wafer's scores as vm/maps/basis.py does, and the radial profile.

const MAP_COLOURS = [[42, 111, 187], [236, 236, 230], [200, 110, 20]]; // low, middle, high

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Return each site's `value` and the `half` width of its interval; null where the wafer has no such site. */
function estimatedSites(maps, number) {
  const [shape, mean, factor, meanStd, ...rest] = maps.wafers[number];
  const { offset, gain, noise, loadings } = maps.shapes[shape];
  return offset.map((start, site) => {
    if (start === null) return null;
    const terms = (from) => loadings.map((loading, k) => loading[site] * (rest[from + k] ?? 0));
    const half = factor ? factor * Math.hypot(gain[site] * meanStd, noise[site], ...terms(loadings.length)) : null;
    return { value: terms(0).reduce((sum, term) => sum + term, start + gain[site] * mean), half };
  });
}

/** Place the sites within a circle of radius 1, and choose their size. Without coordinates they form rows. */
function siteLayout(maps) {
  const side = Math.ceil(Math.sqrt(maps.sites.length)), middle = (side - 1) / 2;
  const points = maps.sites.map((_, n) => (maps.x ? [maps.x[n], -maps.y[n]] : [(n % side) - middle, Math.floor(n / side) - middle]));
  const reach = Math.max(...points.map((point) => Math.hypot(...point))) || 1;
  const gaps = points.map(([x, y]) => Math.min(reach, ...points.map(([u, v]) => Math.hypot(u - x, v - y) || Infinity)));
  const size = Math.min(0.48 * gaps.sort((a, b) => a - b)[Math.floor(gaps.length / 4)], reach / 6);
  return { points: points.map((point) => point.map((place) => place / (reach + size))), size: size / (reach + size) };
}

function mapColour(share) {
  const [from, to] = share < 0.5 ? MAP_COLOURS : MAP_COLOURS.slice(1), along = share < 0.5 ? 2 * share : 2 * share - 1;
  return `rgb(${from.map((part, n) => Math.round(part + along * (to[n] - part)))})`;
}

/** Draw a wafer's estimated map, and its measured one on the same scale. Return null if it has no map. */
function waferMaps(target, number) {
  const { maps } = target;
  if (!maps?.wafers[number]) return null;
  const { points, size } = (maps.layout ??= siteLayout(maps));
  const [lower, upper] = maps.shapes[maps.wafers[number][0]].limits;
  const measured = maps.measured[number]?.map((value) => (value === null ? null : { value, half: null }));
  const sides = Object.entries({ Estimated: estimatedSites(maps, number), Measured: measured }).filter(([, sites]) => sites);
  const values = sides.flatMap(([, sites]) => sites.filter(Boolean).map(({ value }) => value));
  const least = Math.min(...values), most = Math.max(...values);

  const isOutside = ({ value }) => value < (lower ?? -Infinity) || value > (upper ?? Infinity);
  const inWords = ({ value, half }) => withInterval(target, value, half && value - half, value + half);
  const readout = make("output", {}, "Tap or point at a site for its value.");

  function dot(found, site) {
    return svg("circle", {
      "data-site": site, cx: points[site][0], cy: points[site][1], r: size, fill: mapColour((found.value - least) / (most - least || 1)),
      stroke: isOutside(found) ? RED : "white", "stroke-width": isOutside(found) ? 0.03 : 0.005,
    }, svg("title", {}, `${maps.sites[site]}: ${inWords(found)}`));
  }
  /** Give the values of the site nearest to the pointer, since a finger is larger than a site. */
  function read(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(event.currentTarget.getScreenCTM().inverse());
    const distance = (site) => Math.hypot(points[site][0] - x, points[site][1] - y);
    const [site] = indices(points).filter((n) => sides.some(([, sites]) => sites[n])).sort((a, b) => distance(a) - distance(b));
    for (const circle of all("[data-site]", readout.parentElement)) circle.classList.toggle("chosen", circle.dataset.site === String(site));
    readout.replaceChildren(
      make("b", {}, `Site ${maps.sites[site]}`), (lower ?? upper) === null ? "" : `, spec ${limitsInWords(lower, upper)}`,
      ...sides.filter(([, sites]) => sites[site]).map(([name, sites]) =>
        make("span", {}, `${name} ${inWords(sites[site])}`, isOutside(sites[site]) && make("em", {}, ", outside"))));
  }
  const scale = make("i", {});
  scale.style.background = `linear-gradient(to right, ${[0, 0.5, 1].map(mapColour)})`;
  return make("div", { className: "map" },
    ...sides.map(([name, sites]) => make("figure", {},
      Object.assign(svg("svg", { viewBox: "-1.05 -1.05 2.1 2.1", role: "img", "aria-label": `${name} map` },
        svg("circle", { r: 1.03, fill: "white", stroke: maps.x ? GREY : "none", "stroke-width": 0.01 }),
        ...sites.flatMap((found, site) => (found ? [dot(found, site)] : []))), { onpointerdown: read, onpointermove: read }),
      make("figcaption", {}, name))),
    make("p", {}, written(target, least), scale, written(target, most)), readout);
}

function showNewestMaps(element, target) {
  const runs = estimatesOf([target]).filter(({ of }) => target.maps.wafers[of("number")]);
  for (const isMeasured of [true, false]) {
    const run = runs.find(({ of }) => (of("number") in target.maps.measured) === isMeasured);
    if (run) element.append(make("div", {}, make("h3", {}, run.of("key")), waferMaps(target, run.of("number"))));
  }
}

function drawProfile(element, target) {
  const traces = target.maps.profiles.flatMap(({ name, radius, estimate, measured }, place) => {
    const color = COLOURS[place], rings = (values) => indices(radius).filter((ring) => values[ring] !== null);
    const trace = (values, kind, marker) => markers(rings(values), radius, values, (ring) =>
      hover(name, `Radius ${Number(radius[ring].toPrecision(3))}`, `${kind}: ${written(target, values[ring])}`), marker);
    return [
      { ...trace(estimate, "Estimated", { color, size: 3 }), mode: "lines+markers", line: { color }, name: escaped(name) },
      { ...trace(measured, "Measured", { color, size: 8, symbol: "diamond" }), showlegend: false },
    ];
  });
  return plot(element, traces, {
    xaxis: axis("Distance from the centre"), yaxis: axis("Less the wafer's mean", { zeroline: true, zerolinecolor: GREY }),
    showlegend: traces.length > 2, legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", itemclick: false },
    margin: { l: 60, r: 12, t: 8, b: 28 },
  });
}
