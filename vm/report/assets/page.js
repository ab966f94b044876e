// Unpack the data, and draw each chart when it is first shown.

const DRAW = {
  cause: drawCause, trend: drawTrend, pairs: drawPairs, periods: drawPeriods, biases: drawBiases, profile: drawProfile,
};

unpack().then((data) => {
  const { targets } = data;
  const targetOf = (element) => targets[element.closest("[data-target]").dataset.target];

  async function drawShown() {
    document.body.ariaBusy = "true";
    for (const element of all(".chart")) {
      if (element.closest("[hidden], details:not([open])")) continue;
      if (!element.data) await DRAW[element.dataset.chart](element, targetOf(element));
      // The window may have changed while the chart was hidden.
      else if (element._fullLayout.width !== element.clientWidth) Plotly.Plots.resize(element);
      await new Promise((resume) => setTimeout(resume)); // lets the reader scroll meanwhile
    }
    document.body.ariaBusy = "false";
  }

  for (const box of all(".options input")) {
    box.addEventListener("change", () => {
      for (const element of box.closest("[data-target]").querySelectorAll("[data-chart=trend], [data-chart=pairs]")) Plotly.purge(element);
      drawShown();
    });
  }
  for (const details of all("details")) details.addEventListener("toggle", drawShown);
  for (const legend of all(".contexts")) listContexts(legend, targetOf(legend));
  for (const element of all(".newest-maps")) showNewestMaps(element, targetOf(element));
  const search = offerWaferSearch(data);
  followAddress(({ find, target, at = find && "top" }) => {
    const number = String(Math.max(targets.findIndex(({ name }) => name === target), 0));
    for (const tab of all("nav a")) tab.ariaCurrent = String(tab.dataset.shows === number);
    for (const part of all("[data-target]")) part.hidden = part.dataset.target !== number;
    search(find);
    drawShown();
    return document.getElementById(`${at}-${number}`) ?? document.getElementById(at);
  });
});
