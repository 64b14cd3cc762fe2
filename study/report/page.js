const axis = { gridcolor: "#e9ecef", linecolor: "#adb5bd", zeroline: false, automargin: true, title: { standoff: 8 } };
const template = {
  layout: {
    colorway,
    font: { family: "system-ui, sans-serif", size: 12, color: "#212529" },
    margin: { l: 50, r: 15, t: 25, b: 40 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { size: 11 } },
    hoverlabel: { namelength: -1 },
    xaxis: axis,
    yaxis: axis,
  },
};
const config = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  typesetMath: false,
  modeBarButtons: [["toImage", "resetScale2d"]],
  toImageButtonOptions: { format: "svg" },
};

// One chart at a time, so that the text can be read and scrolled while the rest are drawn.
async function draw() {
  const charts = [...document.querySelectorAll(".chart")].map((box) => {
    const { data, layout = {} } = JSON.parse(box.textContent);
    box.replaceChildren();
    box.style.height = `${layout.height ?? 340}px`;
    return { box, data, layout };
  });
  for (const { box, data, layout } of charts) {
    await new Promise((resume) => setTimeout(resume));
    await Plotly.newPlot(box, data, { ...layout, template }, config);
  }
  document.body.classList.add("drawn");
}
draw();
