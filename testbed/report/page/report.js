const { charts, data, choice } = JSON.parse(document.getElementById("study").textContent);
const all = (selector) => [...document.querySelectorAll(selector)];
const views = new Map();
const AXIS_WIDTH = 95;

async function draw(figure) {
  const rows = data[figure.dataset.rows].filter((row) =>
    Object.entries(row.when).every(([name, places]) => places.includes(choice[name])),
  );
  const spec = structuredClone(charts[figure.dataset.chart]);
  figure.hidden = !rows.some((row) => spec.usermeta.needs in row);
  if (figure.hidden) return;
  const room = document.querySelector("h1").clientWidth;
  if (typeof spec.width === "number") spec.width = Math.min(spec.width, room - AXIS_WIDTH);
  if (room < 700 && spec.columns) spec.columns /= 2;
  spec.data = { name: "rows", values: rows };
  spec.params = Object.entries({ ...choice, clickable: true }).map(([name, value]) => ({ name, value }));
  spec.background = "transparent";
  views.get(figure)?.finalize();
  const drawn = await vegaEmbed(figure.querySelector(".chart"), spec, {
    mode: "vega-lite",
    renderer: "svg",
    actions: false,
    defaultStyle: false,
  });
  views.set(figure, drawn);
  drawn.view.addEventListener("click", async (_, item) => {
    if (item?.datum?.a === undefined) return;
    await choose({ attack: item.datum.a, defense: item.datum.d });
    document.getElementById("cell").scrollIntoView({ behavior: "smooth" });
  });
}

// One drawing at a time, or a slow one could land on top of a later one.
let drawing = Promise.resolve();

function choose(changes) {
  Object.assign(choice, changes);
  for (const menu of all("select")) menu.selectedIndex = choice[menu.name];
  for (const part of all("[data-setting]")) {
    part.hidden = !part.dataset.setting.split(" ").includes(String(choice.setting));
  }
  document.body.ariaBusy = "true";
  drawing = drawing
    .then(() => Promise.all(all("figure").map(draw)))
    .catch(console.error)
    .finally(() => (document.body.ariaBusy = "false"));
  return drawing;
}

for (const menu of all("select")) {
  menu.addEventListener("change", () => choose({ [menu.name]: menu.selectedIndex }));
}
choose({});
