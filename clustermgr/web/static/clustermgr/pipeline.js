// Lays a pipeline's boxes out with dagre. The server writes and colours them, at each refresh.

import dagre from "./vendor/dagre-3.1.5.min.js";

const BOX = { width: 176, height: 52 };
const places = new CSSStyleSheet(); // a refresh would wipe styles that were set on the boxes
document.adoptedStyleSheets.push(places);
let drawn = null;

function arranged(count, links) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "TB", nodesep: 16, ranksep: 36, marginx: 6, marginy: 6 });
  graph.setDefaultEdgeLabel(() => ({}));
  for (let box = 0; box < count; box++) graph.setNode(`step-${box}`, { ...BOX });
  links.forEach((link, number) => {
    let [parents, children] = link.map((side) => side.map((box) => `step-${box}`));
    if (parents.length > 1 && children.length > 1) {
      graph.setNode(`join-${number}`, { width: 1, height: 1 });
      for (const parent of parents) graph.setEdge(parent, `join-${number}`);
      parents = [`join-${number}`];
    }
    for (const parent of parents) for (const child of children) graph.setEdge(parent, child);
  });
  dagre.layout(graph);
  return graph;
}

function arrow(graph, edge) {
  const { points } = graph.edge(edge);
  const head = edge.w.startsWith("step") ? ' marker-end="url(#head)"' : "";
  return `<polyline points="${points.map(({ x, y }) => `${x},${y}`).join(" ")}"${head}/>`;
}

function draw() {
  const picture = document.querySelector(".graph");
  const count = picture.querySelectorAll(".step").length;
  const shape = `${count} ${picture.dataset.links}`;
  if (shape === drawn) return;
  const graph = arranged(count, JSON.parse(picture.dataset.links));
  const { width, height } = graph.graph();
  const rules = graph.nodes().map((id) => {
    const { x, y } = graph.node(id);
    return `#${id} { left: ${x - BOX.width / 2}px; top: ${y - BOX.height / 2}px; }`;
  });
  places.replaceSync(`
    .graph { display: block; }
    #arrows { display: block; width: ${width}px; height: ${height}px; }
    .step { position: absolute; width: ${BOX.width}px; height: ${BOX.height}px; }
    ${rules.join("\n")}`);
  picture.querySelector("#arrows").innerHTML = `
    <marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path d="M0,0L8,4L0,8z"/></marker>
    ${graph.edges().map((edge) => arrow(graph, edge)).join("")}`;
  if (drawn === null) picture.scrollLeft = graph.node("step-0")?.x - picture.clientWidth / 2;
  drawn = shape;
}

draw();
document.addEventListener("htmx:afterSettle", draw);
