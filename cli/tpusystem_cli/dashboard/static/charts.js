// Gives each chart's figure to Plotly, which is loaded only on pages that have one.
const dark = matchMedia("(prefers-color-scheme: dark)");
const drawn = new WeakMap();
let plotly;

export async function drawCharts() {
  if (!document.querySelector("[data-figure]")) return;
  await (plotly ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/plotly.js", onload }));
  }));
  for (const chart of document.querySelectorAll("[data-figure]")) {
    const state = `${dark.matches} ${chart.clientWidth} ${chart.dataset.figure}`;
    if (drawn.get(chart) === state) continue;
    drawn.set(chart, state);
    const { data, layout } = JSON.parse(chart.dataset.figure);
    const { color, fontFamily, borderColor } = getComputedStyle(chart);
    const axis = { gridcolor: borderColor, zeroline: false, automargin: true, exponentformat: "e" };
    Plotly.react(chart, data, {
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
      font: { color, family: fontFamily },
      legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
      margin: { l: 8, r: 8, t: 8, b: 8 },
      width: chart.clientWidth,
      height: chart.clientHeight,
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      // On a phone, dragging has to scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    }, { displayModeBar: false });
  }
}
