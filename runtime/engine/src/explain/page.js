// Draws the page from its embedded data. Text from the model only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { nodes } = data;
const kernels = data.profile.Ok?.kernels ?? [];
const reasons = new Map(data.unclustered.map(({ node, reason }) => [node, reason]));
const borders = new Map(data.borders.map(({ clusters, reason }) => [clusters.join(), reason]));
const positions = new Map(nodes.map(({ name }, i) => [name, i]));
const kernelsOf = new Map();
kernels.forEach((kernel) => kernel.origins.forEach((name) => kernelsOf.set(name, [...kernelsOf.get(name) ?? [], kernel])));

const colour = (index) => (index === null ? "#fff" : `hsl(${(200 + index * 137) % 360} 70% 80%)`);
const tail = (name) => name.split("/").slice(-2).join("/");
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(share * 100).toFixed(1)}%`;

function duration(seconds) {
  const [size, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]].find(([size]) => seconds >= size) ?? [1e-9, "ns"];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

const maker = (namespace) => (tag, attributes, ...children) => {
  const made = document.createElementNS(namespace, tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  children.flat().forEach((child) => made.append(child));
  return made;
};
const html = maker("http://www.w3.org/1999/xhtml");
const svg = maker("http://www.w3.org/2000/svg");

// A name that leads to its node, if it has one.
function link(name) {
  if (!positions.has(name)) return name;
  const anchor = html("a", { href: "#graph", title: name }, tail(name));
  anchor.onclick = () => reveal(positions.get(name));
  return anchor;
}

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

const WIDTH = 176, HEIGHT = 34, COLUMN = 188, ROW = 54, MAX_CONTROLS = 8;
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
    row.forEach((i, x) => places.set(i, { x: 80 + x * COLUMN, y: 10 + y * ROW }));
  });
  return places;
}

function drawEdge(from, to, crosses) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  // An edge that skips rows bows out, to pass the nodes between.
  const bow = Math.abs(y2 - y1) > ROW ? WIDTH * 0.9 : 0;
  const d = `M${x1} ${y1}C${x1 - bow} ${y1 + 14} ${x2 - bow} ${y2 - 14} ${x2} ${y2}`;
  return svg("path", { d, class: crosses ? "edge border" : "edge" });
}

function drawNode(i, { x, y }) {
  const { name, op, cluster } = nodes[i];
  const time = (kernelsOf.get(name)?.[0].seconds ?? 0) / (kernels[0]?.seconds || 1);
  const box = svg("g", { class: i === selected ? "node selected" : "node", transform: `translate(${x} ${y})` },
    svg("title", {}, name),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 5, fill: colour(cluster) }),
    svg("path", { class: "time", d: `M4 ${HEIGHT}h${time * (WIDTH - 8)}` }),
    svg("text", { x: WIDTH / 2, y: 14 }, op.replace(/^(.{22}).{2,}/su, "$1…")),
    svg("text", { x: WIDTH / 2, y: 27, class: "name" }, tail(name).slice(-200).replace(/^.{2,}(.{28})$/su, "…$1")));
  box.onclick = () => select(i);
  return box;
}

function drawGraph() {
  const places = placeNodes(byId("constants").checked);
  const edges = [];
  let [width, height] = [0, 0];
  boxes = new Map();
  for (const [i, place] of places) {
    const { sources, controls } = nodes[i];
    // A function ends in a node that waits for each read of a variable. Those edges would bury all others.
    const isDrawn = (source, k) => places.has(source) && (k < sources.length - controls || controls <= MAX_CONTROLS);
    for (const source of sources.filter(isDrawn)) {
      edges.push(drawEdge(places.get(source), place, isBorder(source, i)));
    }
    boxes.set(i, drawNode(i, place));
    [width, height] = [Math.max(width, place.x + WIDTH + 80), Math.max(height, place.y + ROW)];
  }
  byId("canvas").replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}` }, edges, [...boxes.values()]));
  zoom();
}

// Keeps the middle of the view where it is.
function zoom() {
  const canvas = byId("canvas"), picture = canvas.firstChild;
  const across = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
  const down = canvas.scrollTop && (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
  const isNew = !picture.hasAttribute("width");
  ["width", "height"].forEach((size) => picture.setAttribute(size, picture.viewBox.baseVal[size] * 2 ** byId("zoom").value));
  if (isNew) return;
  canvas.scrollTo(across * canvas.scrollWidth - canvas.clientWidth / 2, down * canvas.scrollHeight - canvas.clientHeight / 2);
}

const isBorder = (source, user) => source >= data.inputs.length && nodes[source].cluster !== nodes[user].cluster;

function whyApart(source, user) {
  const alone = [source, user].find(({ name }) => reasons.has(name));
  if (alone) return `${tail(alone.name)} runs alone: ${reasons.get(alone.name)}.`;
  const reason = borders.get([source.cluster, user.cluster].join());
  return `Clusters ${source.cluster} and ${user.cluster} are apart${reason ? `: ${reason}` : ""}.`;
}

function select(i, ...remarks) {
  boxes.get(selected)?.classList.remove("selected");
  boxes.get((selected = i))?.classList.add("selected");
  const node = nodes[i];
  const fact = (title, ...text) => html("p", {}, html("b", {}, title), " ", ...text);
  const border = (other, source, user) => fact(["Border with ", link(nodes[other].name), "."], whyApart(nodes[source], nodes[user]));
  const users = [...nodes.keys()].filter((user) => nodes[user].sources.includes(i));
  const layout = data.layouts.findLast(({ origin }) => origin === node.name);
  const place = node.cluster === null ? reasons.get(node.name) ?? data.inputs[i]?.type : `in cluster ${node.cluster}`;
  byId("selection").replaceChildren(html("div", {},
    remarks.map((remark) => html("p", {}, remark)),
    fact(node.name, html("br", {}), [node.op, place].filter(Boolean).join(": ")),
    node.controls > MAX_CONTROLS ? html("p", {}, `It waits for ${node.controls} nodes. Those edges are not drawn.`) : [],
    [...new Set(node.sources)].filter((source) => isBorder(source, i)).map((source) => border(source, source, i)),
    users.filter((user) => isBorder(i, user)).map((user) => border(user, i, user)),
    layout ? fact("Tiles.", layout.type, html("br", {}), drawTiles(layout)) : [],
    (kernelsOf.get(node.name) ?? []).map(({ name, seconds, share_of_time }) =>
      fact("Kernel.", `${name}: ${duration(seconds)}, ${percent(share_of_time)} of the time`))));
}

// Selects a node and brings it into view, even if it is a hidden constant.
function reveal(i, ...remarks) {
  if (!boxes.has(i)) {
    byId("constants").checked = true;
    drawGraph();
  }
  select(i, ...remarks);
  const [box, view] = [boxes.get(i), byId("canvas")].map((element) => element.getBoundingClientRect());
  byId("canvas").scrollBy(box.x - view.x + (box.width - view.width) / 2, box.y - view.y + (box.height - view.height) / 2);
}

// Steps through the nodes that match. Hidden ones count only if no other does.
function findNext(text) {
  const all = [...nodes.keys()].filter((i) => `${nodes[i].name} ${nodes[i].op}`.toLowerCase().includes(text));
  const found = all.some((i) => boxes.has(i)) ? all.filter((i) => boxes.has(i)) : all;
  if (!found.length) return byId("selection").replaceChildren(html("p", {}, "No node matches."));
  const next = (found.indexOf(selected) + 1) % found.length;
  reveal(found[next], `Match ${next + 1} of ${found.length}`);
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

function showKernels() {
  const failure = data.profile.Err;
  if (failure) return byId("kernels").append(html("p", {}, `The program did not run on these inputs: ${failure}`));
  showTable("kernels", ["Time", "Share of time", "GFLOP/s", "Of peak", "Kernel", "Source"], kernels, (kernel) => [
    html("nobr", {}, duration(kernel.seconds)),
    html("nobr", {}, html("meter", { value: kernel.seconds, max: kernels[0].seconds }), ` ${percent(kernel.share_of_time)}`),
    kernel.gflops.toFixed(1),
    `${(kernel.share_of_peak * 100).toFixed(0)}%`,
    kernel.name,
    kernel.origins.map((name) => html("div", {}, link(name))),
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
byId("zoom").oninput = zoom;
drawGraph();
showTable("unclustered", ["Node", "Reason"], data.unclustered, ({ node, reason }) => [link(node), reason]);
showTable("borders", ["From", "To", "Reason"], data.borders, ({ clusters, reason }) => [
  ...clusters.map((i) => html("span", { class: "tiles" }, html("span", { style: `background: ${colour(i)}` }, `cluster ${i}`))),
  reason,
]);
showTable("layouts", ["Source", "Tensor", "Type", "Sharding", "Tile", "Shards of each tile"], data.layouts, (layout) => [
  link(layout.origin ?? ""), layout.name, layout.type, `${layout.sharding} on ${layout.mesh}`, layout.tile.join("×"),
  drawTiles(layout),
]);
showTable("collectives", ["Kind", "Bytes", "Shards", "For", "Remarks"], data.collectives, (it) => [
  it.kind, it.bytes.toLocaleString("en"), it.devices, link(it.origin),
  [it.in_loop && "in a loop", it.gathers_whole && "gathers a whole tensor"].filter(Boolean).join(", "),
]);
showKernels();
data.stages.forEach(showStage);
