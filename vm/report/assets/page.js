// Unpack the data, and draw each chart when it is first shown.

const DRAW = { trend: drawTrend, pairs: drawPairs, periods: drawPeriods, biases: drawBiases };
const all = (selector) => [...document.querySelectorAll(selector)];

function unpack() {
  const text = atob(document.getElementById("charts").textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

unpack().then((targets) => {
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

  const buttons = all("nav button");
  buttons.forEach((button, chosen) => button.addEventListener("click", () => {
    for (const other of buttons) other.ariaPressed = String(other === button);
    for (const part of all("[data-target]")) part.hidden = Number(part.dataset.target) !== chosen;
    drawShown();
  }));
  for (const box of all(".order input")) {
    box.addEventListener("change", () => {
      for (const element of box.closest("section").querySelectorAll(".chart")) Plotly.purge(element);
      drawShown();
    });
  }
  for (const details of all("details")) details.addEventListener("toggle", drawShown);
  for (const legend of all(".contexts")) listContexts(legend, targetOf(legend));
  drawShown();
});
