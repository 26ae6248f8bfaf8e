// Draws the page from its embedded data. Text from the model only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { nodes } = data;
const reasons = new Map(data.unclustered.map(({ node, reason }) => [node, reason]));
const colour = (index) => (index === null ? "#fff" : `hsl(${(200 + index * 137) % 360} 70% 80%)`);
const tail = (name) => name.split("/").slice(-2).join("/");
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const maker = (namespace) => (tag, attributes, ...children) => {
  const made = document.createElementNS(namespace, tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  children.flat().forEach((child) => made.append(child));
  return made;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");

// A table that grows on request, so that a large model opens at once.
function showTable(id, headings, items, cellsOf) {
  if (!items.length) return;
  const body = html("tbody", {});
  const more = html("button", {});
  const grow = (size) => {
    const next = items.slice(body.rows.length, body.rows.length + size);
    body.append(...next.map((item) => html("tr", {}, cellsOf(item).map((cell) => html("td", {}, cell)))));
    more.textContent = `Show more (${items.length - body.rows.length} left)`;
    more.hidden = body.rows.length === items.length;
  };
  more.onclick = () => grow(200);
  grow(20);
  const head = html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading))));
  byId(id).append(html("table", {}, head, body), more);
}

const WIDTH = 132, HEIGHT = 24, COLUMN = 144, ROW = 46;
let boxes = new Map();
let selected = -1;

// A node goes below its sources, and one that no input reaches goes just above its first user.
// Edges to later nodes close loops, and are ignored.
function placeNodes(withConstants) {
  const earlier = (i) => nodes[i].sources.filter((source) => source < i);
  const varies = [], rank = [], nextUse = [];
  nodes.forEach((_, i) => {
    varies[i] = i < data.inputs.length || earlier(i).some((source) => varies[source]);
  });
  const shown = (i) => withConstants || varies[i];
  const order = [...nodes.keys()].filter(shown);
  order.forEach((i) => (rank[i] = earlier(i).filter(shown).reduce((low, j) => Math.max(low, rank[j] + 1), 0)));
  for (const i of order.toReversed()) {
    if ((!varies[i] || !earlier(i).length) && i in nextUse) rank[i] = nextUse[i] - 1;
    earlier(i).forEach((source) => (nextUse[source] = Math.min(nextUse[source] ?? Infinity, rank[i])));
  }
  const places = new Map();
  const rows = [];
  order.forEach((i) => (rows[rank[i]] ??= []).push(i));
  rows.forEach((row, y) => {
    const wish = (i) => Math.min(...earlier(i).slice(0, 99).map((source) => places.get(source)?.x ?? Infinity), 1e9);
    row.sort((a, b) => wish(a) - wish(b));
    row.forEach((i, x) => places.set(i, { x: 60 + x * COLUMN, y: 10 + y * ROW }));
  });
  return places;
}

function drawEdge(from, to, crosses) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  // An edge that skips rows bows out, to pass the nodes between.
  const bow = Math.abs(y2 - y1) > ROW ? WIDTH * 1.1 : 0;
  const d = `M${x1} ${y1}C${x1 - bow} ${y1 + 14} ${x2 - bow} ${y2 - 14} ${x2} ${y2}`;
  return svg("path", { d, class: crosses ? "edge border" : "edge" });
}

function drawGraph() {
  const places = placeNodes(byId("constants").checked);
  const edges = [];
  let [width, height] = [0, 0];
  boxes = new Map();
  for (const [i, place] of places) {
    const { name, op, sources, cluster } = nodes[i];
    for (const source of sources.filter((source) => places.has(source))) {
      edges.push(drawEdge(places.get(source), place, isBorder(source, i)));
    }
    const box = svg("g", { class: "node", transform: `translate(${place.x} ${place.y})` },
      svg("title", {}, name),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 5, fill: colour(cluster) }),
      svg("text", { x: WIDTH / 2, y: 16 }, (i < data.inputs.length ? name : op).replace(/^(.{18}).{2,}/, "$1…")));
    box.onclick = () => select(i);
    boxes.set(i, box);
    [width, height] = [Math.max(width, place.x + WIDTH + 60), Math.max(height, place.y + ROW)];
  }
  byId("canvas").replaceChildren(svg("svg", { width, height }, edges, [...boxes.values()]));
}

const isBorder = (source, user) => source >= data.inputs.length && nodes[source].cluster !== nodes[user].cluster;

function whyApart(a, b) {
  const alone = [a, b].find(({ name }) => reasons.has(name));
  if (alone) return `${alone.name} runs alone: ${reasons.get(alone.name)}.`;
  return "Joining the two clusters would make a cycle, mix devices or conditions, or pass the size limit.";
}

function select(i) {
  boxes.get(selected)?.classList.remove("selected");
  boxes.get((selected = i))?.classList.add("selected");
  const node = nodes[i];
  const users = [...nodes.keys()].filter((user) => nodes[user].sources.includes(i) && isBorder(i, user));
  const across = [...node.sources.filter((source) => isBorder(source, i)), ...users];
  const place = node.cluster === null ? reasons.get(node.name) ?? data.inputs[i]?.type : `In cluster ${node.cluster}`;
  byId("selection").replaceChildren(
    html("p", {}, html("b", {}, node.name), html("br", {}), node.op),
    html("p", {}, place ?? ""),
    ...across.map((j) => html("p", {}, html("b", {}, `Border with ${nodes[j].name}. `), whyApart(node, nodes[j]))));
}

function findNext(text) {
  const found = [...boxes.keys()].filter((i) => `${nodes[i].name} ${nodes[i].op}`.toLowerCase().includes(text));
  if (!found.length) return byId("selection").replaceChildren(html("p", {}, "No node that is shown matches."));
  select(found[(found.indexOf(selected) + 1) % found.length]);
  boxes.get(selected).scrollIntoView({ block: "center", inline: "center" });
}

// The shards that hold each tile. The first split dimension runs down, and the others across.
function drawTiles({ tile_of_shard: tiles }) {
  const parts = (tiles[0] ?? []).map((_, d) => 1 + Math.max(...tiles.map((tile) => tile[d])));
  const holders = [];
  tiles.forEach((tile, shard) => (holders[tile.reduce((at, i, d) => at * parts[d] + i, 0)] ??= []).push(shard));
  const rows = parts.slice(0, -1).find((part) => part > 1) ?? 1;
  const cells = holders.map((shards, i) => html("span", { style: `background: ${colour(i)}` }, shards.join(", ")));
  return html("span", { class: "tiles", style: `grid-template-columns: repeat(${holders.length / rows}, auto)` }, cells);
}

function showKernels({ Ok: profile, Err: failure }) {
  if (failure) return byId("kernels").append(html("p", {}, `The program did not run on these inputs: ${failure}`));
  const headings = ["Kernel", "µs", "Share of time", "GFLOP/s", "Of peak", "Source"];
  showTable("kernels", headings, profile.kernels, (kernel) => [
    kernel.name,
    html("nobr", {}, (kernel.seconds * 1e6).toFixed(1)),
    html("nobr", {}, html("meter", { value: kernel.share_of_time }), ` ${(kernel.share_of_time * 100).toFixed(1)}%`),
    kernel.gflops.toFixed(1),
    `${(kernel.share_of_peak * 100).toFixed(0)}%`,
    html("span", { title: kernel.origins.join("\n") }, kernel.origins.slice(0, 3).map(tail).join(", ")),
  ]);
}

function showStage({ cluster, name, text }) {
  const details = html("details", {}, html("summary", {}, `${cluster} after ${name}`));
  details.addEventListener("toggle", () => details.append(html("pre", {}, text)), { once: true });
  byId("stages").append(details);
}

document.title = byId("title").textContent = data.title;
byId("summary").textContent =
  [count(nodes.length, "node"), count(data.clusters.length, "cluster"), count(data.shards, "shard")].join(", ");
byId("constants").checked = nodes.length < 60 || !data.inputs.length;
byId("constants").onchange = drawGraph;
byId("search").onkeydown = (event) => event.key === "Enter" && findNext(event.target.value.toLowerCase());
drawGraph();
showTable("unclustered", ["Node", "Reason"], data.unclustered, ({ node, reason }) => [node, reason]);
showTable("layouts", ["Tensor", "Source", "Type", "Sharding", "Tile", "Shards of each tile"], data.layouts, (layout) => [
  layout.name, layout.origin ?? "", layout.type, `${layout.sharding} on ${layout.mesh}`, layout.tile.join("×"),
  drawTiles(layout),
]);
showTable("collectives", ["Kind", "Bytes", "Shards", "For", "Remarks"], data.collectives, (it) => [
  it.kind, it.bytes.toLocaleString("en"), it.devices, it.origin,
  [it.in_loop && "in a loop", it.gathers_whole && "gathers a whole tensor"].filter(Boolean).join(", "),
]);
showKernels(data.profile);
data.stages.forEach(showStage);
