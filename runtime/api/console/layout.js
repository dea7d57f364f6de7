// A layered graph layout (Sugiyama): every route points forward, and few routes cross.

const SWEEP_COUNT = 4;

/** Returns the layer of each cell by name. `cells` must be in topological order. */
function assignLayers(cells) {
  const layers = new Map(cells.map(({ name }) => [name, 0]));
  for (const { name, routes } of cells) {
    for (const { to } of routes) layers.set(to, Math.max(layers.get(to), layers.get(name) + 1));
  }
  // A cell without inputs moves to the layer before its first receiver.
  for (const { name, routes } of cells) {
    if (layers.get(name) === 0 && routes.length > 0) {
      layers.set(name, Math.min(...routes.map(({ to }) => layers.get(to))) - 1);
    }
  }
  return layers;
}

const getBarycenter = (vertices) =>
  vertices.reduce((sum, vertex) => sum + vertex.position, 0) / vertices.length;

/** Returns the start of `block` that minimizes the mean distance from its vertices' targets. */
const getBlockStart = (block) => block.startSum / block.vertices.length;

/** Moves each vertex of `layer` toward its `predecessors` or `successors`, without overlaps. */
function positionLayer(layer, direction, getSize) {
  // A vertex with no neighbors in that direction, such as a timer, follows the adjacent vertex.
  let anchor = layer.find((vertex) => vertex[direction].length > 0);
  for (const vertex of layer) {
    if (vertex[direction].length > 0) anchor = vertex;
    vertex.target = anchor ? getBarycenter(anchor[direction]) : vertex.position;
  }
  layer.sort((left, right) => left.target - right.target);
  // Vertices that would overlap are merged into a block, which is centered on their targets.
  const blocks = [];
  for (const vertex of layer) {
    const size = getSize(vertex);
    let block = { vertices: [vertex], size, startSum: vertex.target - size / 2 };
    while (
      blocks.length > 0 &&
      getBlockStart(blocks.at(-1)) + blocks.at(-1).size > getBlockStart(block)
    ) {
      const previous = blocks.pop();
      block = {
        vertices: [...previous.vertices, ...block.vertices],
        size: previous.size + block.size,
        startSum: previous.startSum + block.startSum - previous.size * block.vertices.length,
      };
    }
    blocks.push(block);
  }
  for (const block of blocks) {
    let offset = getBlockStart(block);
    for (const vertex of block.vertices) {
      vertex.position = offset + getSize(vertex) / 2;
      offset += getSize(vertex);
    }
  }
}

/**
 * Gives each cell a vertex with a `layer` and a `position` in that layer. A route has a dummy
 * vertex in each layer that it crosses. `getSize` returns the extent of a vertex along its layer.
 */
export function computeLayout(cells, getSize) {
  const layersByName = assignLayers(cells);
  const layers = [];
  const addVertex = (layer, cell) => {
    layers[layer] ??= [];
    const vertex = {
      layer,
      cell,
      position: layers[layer].length,
      predecessors: [],
      successors: [],
    };
    layers[layer].push(vertex);
    return vertex;
  };
  const verticesByName = new Map();
  for (const cell of cells)
    verticesByName.set(cell.name, addVertex(layersByName.get(cell.name), cell));

  const edges = [];
  for (const cell of cells) {
    for (const route of cell.routes) {
      const path = [verticesByName.get(cell.name)];
      const end = verticesByName.get(route.to);
      while (path.at(-1) !== end) {
        const last = path.at(-1);
        const next = last.layer + 1 === end.layer ? end : addVertex(last.layer + 1);
        last.successors.push(next);
        next.predecessors.push(last);
        path.push(next);
      }
      edges.push({ from: cell.name, route, path });
    }
  }

  const sweepForward = () =>
    layers.forEach((layer) => positionLayer(layer, "predecessors", getSize));
  for (let sweep = 0; sweep < SWEEP_COUNT; sweep++) {
    sweepForward();
    layers.toReversed().forEach((layer) => positionLayer(layer, "successors", getSize));
  }
  sweepForward();
  positionLayer(layers[0], "successors", getSize);

  const vertices = layers.flat();
  const start = Math.min(...vertices.map((vertex) => vertex.position - getSize(vertex) / 2));
  for (const vertex of vertices) vertex.position -= start;
  const breadth = Math.max(...vertices.map((vertex) => vertex.position + getSize(vertex) / 2));
  return { verticesByName, edges, layerCount: layers.length, breadth };
}
