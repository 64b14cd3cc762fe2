const FONT = "system-ui, sans-serif";
const LEGEND = { size: 11, symbol: 45, line: 14.5, gap: 5 }; // pixels
const PRINT_WIDTH = { half: 340, wide: 690 }; // as in page.css
const SAVED_WIDTH = 720;

const axis = { gridcolor: "#e9ecef", linecolor: "#adb5bd", zeroline: false, automargin: true, title: { standoff: 8 } };
const template = {
  layout: {
    colorway,
    font: { family: FONT, size: 12, color: "#212529" },
    margin: { l: 50, r: 15, t: 25, b: 40 },
    legend: {
      orientation: "h",
      traceorder: "normal",
      x: 0,
      y: 1.02,
      yanchor: "bottom",
      maxheight: 10000,
      font: { size: LEGEND.size },
    },
    hoverlabel: { namelength: -1 },
    xaxis: axis,
    yaxis: axis,
  },
};

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${LEGEND.size}px ${FONT}`;

// Plotly takes a legend's room from the plot, so the chart grows by about what its legend will need.
function legendHeight(data, layout, width) {
  if (layout.showlegend === false) return 0;
  const names = data.filter((trace) => trace.name && trace.showlegend !== false).map((trace) => trace.name.split("<br>"));
  const widths = names.map((lines) => LEGEND.symbol + Math.max(...lines.map((line) => ruler.measureText(line).width)));
  const room = width - template.layout.margin.l - template.layout.margin.r;
  const inOneRow = widths.reduce((sum, one) => sum + one, 0) <= room;
  const columns = inOneRow ? names.length : Math.max(1, Math.floor(room / Math.max(...widths)));
  let height = 0;
  for (let first = 0; first < names.length; first += columns) {
    const row = names.slice(first, first + columns);
    height += LEGEND.gap + LEGEND.line * Math.max(...row.map((lines) => lines.length));
  }
  return Math.round(height);
}

function sizeAt(chart, width, data = chart.data) {
  return { width, height: chart.plotHeight + legendHeight(data, chart.layout, width) };
}

// The saved figure has its own name and title, and only the traces that are shown.
function save(chart) {
  const { name, title } = chart.box.dataset;
  const data = chart.box.data.filter((trace) => (trace.visible ?? true) === true);
  const size = sizeAt(chart, SAVED_WIDTH, data);
  const words = `${document.title} ${name} ${title}`.toLowerCase().match(/[\p{L}\p{N}]+/gu);
  const text = title.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const heading = { text, font: { size: 12 }, yref: "container", y: 1, yanchor: "top", pad: { t: 8 } };
  const margin = { t: 40 + size.height - chart.plotHeight };
  const layout = { ...chart.box.layout, ...size, title: heading, margin };
  Plotly.downloadImage({ data, layout }, { format: "svg", ...size, filename: words.join("-").slice(0, 120) });
}

// Ticks at fixed steps suit the whole range. After a zoom none may be left, so Plotly then chooses them.
function keepTicks(chart) {
  const steps = Object.entries(chart.layout).filter(([, one]) => one?.dtick).map(([name, one]) => [name, one.dtick]);
  const whole = Object.fromEntries(steps.map(([name]) => [name, chart.box.layout[name].range.join()]));
  chart.box.on("plotly_relayout", () => {
    for (const [name, dtick] of steps) {
      const now = chart.box.layout[name];
      const zoomed = !now.autorange && now.range.join() !== whole[name];
      if (zoomed !== (now.tickmode === "auto")) {
        Plotly.relayout(chart.box, { [`${name}.tickmode`]: zoomed ? "auto" : "linear", [`${name}.dtick`]: dtick });
      }
    }
  });
}

function draw(chart, width) {
  if (width === chart.width || !width) return;
  const drawn = chart.width !== undefined;
  const size = sizeAt(chart, width);
  chart.width = width;
  chart.box.style.height = `${size.height}px`;
  if (drawn) return Plotly.relayout(chart.box, size);
  const saveButton = { name: "save", title: "Save as SVG", icon: Plotly.Icons.camera, click: () => save(chart) };
  const config = {
    displaylogo: false,
    showSendToCloud: false,
    typesetMath: false,
    modeBarButtons: [[saveButton, "resetScale2d"]],
  };
  const layout = { ...structuredClone(chart.layout), ...size, template };
  return Plotly.newPlot(chart.box, chart.data, layout, config).then(() => keepTicks(chart));
}

const charts = [...document.querySelectorAll(".chart")].map((box) => {
  const { data, layout = {} } = JSON.parse(box.textContent);
  const chart = { box, data, layout, plotHeight: layout.height ?? 320 };
  box.replaceChildren();
  box.style.height = `${sizeAt(chart, box.clientWidth).height}px`;
  return chart;
});

let printing = false;

// One chart at a time, so that the text can be read and scrolled while the rest are drawn.
async function drawForScreen() {
  for (const chart of charts) {
    await new Promise((resume) => setTimeout(resume));
    if (!printing) await draw(chart, chart.box.clientWidth);
  }
  document.body.classList.add("drawn");
}

addEventListener("resize", drawForScreen);
addEventListener("beforeprint", () => {
  printing = true;
  for (const chart of charts) draw(chart, chart.box.closest(".wide") ? PRINT_WIDTH.wide : PRINT_WIDTH.half);
});
addEventListener("afterprint", () => {
  printing = false;
  drawForScreen();
});

// MLflow shows the page in a sandboxed frame, where following a link to `#id` would leave the page.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}

drawForScreen();
