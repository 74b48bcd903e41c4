// A few nodes as a column of boxes, narrow enough for a phone, and what each is given.

const BOX = { left: 150, width: 142, height: 30, gap: 26, line: 17, room: 330 };

const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const typeOf = (tensor) => (tensor ? `${tensor.dtype}[${tensor.shape.join(",")}]` : "");

function nodeDrawing({ nodes, tensors, omitted }) {
  const { left, width, height, gap, line, room } = BOX;
  const makers = new Map(nodes.flatMap((node, at) => node.outputs.filter(Boolean).map((name) => [name, at])));
  const read = new Set(nodes.flatMap((node) => node.inputs));
  const [middle, right, tops, parts] = [left + width / 2, left + width, [], []];
  const arrow = (path, x, y, down) => [
    svg("path", { class: "edge", d: path }),
    svg("path", { class: "head", d: down ? `M${x} ${y}l-4 -7h8z` : `M${x} ${y}l${x > middle ? 7 : -7} -4v8z` }),
  ];
  let y = 2;
  nodes.forEach((node, at) => {
    const outside = node.inputs.filter((name) => name && !makers.has(name)).slice(0, 6);
    const tall = Math.max(height, outside.length * line + 6);
    tops.push({ y, tall });
    outside.forEach((name, turn) => {
      const level = y + ((turn + 0.5) * tall) / outside.length;
      const tensor = tensors[name];
      parts.push(...arrow(`M${left - 18} ${level}h14`, left, level),
        svg("text", { x: left - 22, y: level + 4, "text-anchor": "end", class: tensor?.constant ? "constant" : "" },
          clipped(typeOf(tensor) || name, 19)));
    });
    for (const from of new Set(node.inputs.filter((name) => makers.has(name)).map((name) => makers.get(name)))) {
      const [start, end] = [tops[from].y + tops[from].tall / 2, y + tall / 2];
      const bow = Math.min(room - right + 10, 12 + 8 * (at - from));
      parts.push(...(from === at - 1
        ? arrow(`M${middle} ${y - gap}v${gap - 4}`, middle, y, true)
        : arrow(`M${right} ${start}C${right + bow} ${start} ${right + bow} ${end} ${right + 6} ${end}`, right, end)));
    }
    parts.push(svg("rect", { class: "node", x: left, y, width, height: tall, rx: 6 }),
      svg("text", { class: "op", x: middle, y: y + tall / 2 + 4, "text-anchor": "middle" }, clipped(node.op.replace(/^aten\./, ""), 19)));
    y += tall + gap;
    const leaving = node.outputs.filter((name) => name && !read.has(name) && (tensors[name] || !omitted));
    if (!leaving.length) return;
    parts.push(...arrow(`M${left + 14} ${y - gap}v14`, left + 14, y - gap + 18, true),
      svg("text", { x: left + 24, y: y - gap + 17 }, clipped(leaving.map((name) => typeOf(tensors[name]) || "output").join(" "), 22)));
  });
  const label = `The nodes, in order: ${nodes.map((node) => node.op).join(", ")}`;
  const constants = Object.values(tensors).some((tensor) => tensor.constant);
  const caption = [constants && "Constants are in italics.", omitted > 0 && `${counted(omitted, "more node")} not shown.`].filter(Boolean);
  return html("figure", {},
    svg("svg", { class: "drawing", width: room, viewBox: `0 0 ${room} ${y}`, role: "img", "aria-label": label }, parts),
    caption.length > 0 && html("figcaption", {}, caption.join(" ")));
}

function nodeFacts({ name, op, inputs, attributes }, tensors) {
  const operand = (each) => {
    const { constant, values, special = [] } = tensors[each] ?? {};
    const words = [constant && "constant", values, special.length > 0 && `has: ${special.join(", ")}`].filter(Boolean);
    return [html("code", {}, each), [html("code", {}, typeOf(tensors[each])), html("span", { class: "soft" }, ` ${words.join("; ")}`)]];
  };
  const given = [...new Set(inputs)].filter((each) => tensors[each]).map(operand);
  const set = Object.entries(attributes).map(([key, value]) => [key, html("code", {}, value)]);
  return html("div", { class: "node-facts" },
    html("p", {}, html("b", {}, op), name !== op && html("code", { class: "soft" }, ` ${name}`)),
    given.length + set.length > 0 && definitions([...given, ...set]));
}

const graphView = (title, graph) => graph?.nodes.length > 0 && titled(title, html("div", { class: "beside" },
  nodeDrawing(graph), html("div", { class: "nodes" }, graph.nodes.map((node) => nodeFacts(node, graph.tensors)))));
