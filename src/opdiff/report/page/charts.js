// Where in a tensor the error lies, and how it goes along a model's layers.

function errorPicture({ picture, shape, wrong }) {
  const [rows, columns] = [picture.length, picture[0].length];
  const side = Math.max(6, Math.min(22, Math.floor(300 / columns)));
  const tall = Math.max(6, Math.min(22, Math.floor(132 / rows)));
  const size = shape.reduce((product, each) => product * each, 1);
  const label = `${whole(wrong)} of ${whole(size)} wrong`;
  const cells = picture.flatMap((row, y) => [...row].map((digit, x) => {
    const place = { x: x * side, y: y * tall, width: side - 1, height: tall - 1, rx: Math.min(side, tall) > 9 ? 2 : 0 };
    if (digit === "0") return svg("rect", { ...place, class: "inside" });
    const hint = svg("title", {}, digit === "9" ? "over 1e8 budgets, or none allowed" : `up to 1e${digit} budgets`);
    return svg("rect", { ...place, class: "outside", opacity: 0.7 + digit / 30 }, hint);
  }));
  const frame = { class: "picture", width: columns * side, height: rows * tall, role: "img", "aria-label": label };
  const folded = rows * columns < size ? "; a cell shows the worst of several" : "";
  return html("figure", {}, svg("svg", frame, cells), html("figcaption", {}, `${label}, shown in colour${folded}`));
}

const PLOT = { height: 190, left: 56, right: 12, top: 22, bottom: 24 };

function logarithmicAxis(values) {
  const most = values.reduce((a, b) => Math.max(a, b), 1);
  const high = Math.min(9, Math.floor(Math.log10(most)) + 1);
  const stride = high > 4 ? 3 : 1;
  const ticks = [];
  for (let power = -3; power <= high; power += stride) {
    ticks.push([10 ** power, `${power === -3 ? "≤" : ""}${Math.abs(power) > 3 ? `1e${power}` : Number(`1e${power}`)}`]);
  }
  return { ticks, share: (value) => (Math.log10(value) + 3) / (high + 3) };
}

function linearAxis(values) {
  const finite = values.filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), 0);
  const high = finite.reduce((a, b) => Math.max(a, b), 1);
  const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
  const stride = unit * [1, 2, 5, 10, 20].find((each) => (high - low) / (unit * each) <= 5);
  const [first, last] = [Math.floor(low / stride), Math.ceil(high / stride)];
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => (first + at) * stride);
  return {
    ticks: ticks.map((value) => [value, figureText(value)]),
    share: (value) => (value / stride - first) / (last - first),
  };
}

// It is drawn at the width that it has, so that its text stays readable. `pick` is told the layer under a finger,
// the pointer or the arrow keys; the chart's own `show` moves its cursor.
function layerChart(layers, field, { title, unit, makeAxis, limit }, { focus, pick }) {
  const points = layers
    .map((layer, at) => ({ layer, at, value: layer[field] === null ? NaN : Number(layer[field]) }))
    .filter((point) => !Number.isNaN(point.value));
  if (!points.length) return null;
  const { height, left, right, top, bottom } = PLOT;
  const axis = makeAxis(points.map((point) => point.value));
  let [width, picked] = [0, focus];
  const x = (at) => left + ((at + 0.5) / layers.length) * (width - left - right);
  const y = (value) => height - bottom - Math.max(0, Math.min(1, axis.share(value))) * (height - top - bottom);
  const across = (value, name) => svg("line", { class: name, x1: left, x2: width - right, y1: y(value), y2: y(value) });
  const mark = ({ layer, at, value }) => (layer.verdict === "mismatch"
    ? svg("path", { class: "mark", "data-state": "wrong", d: `M${x(at)} ${y(value) - 6}l6 10h-12z` })
    : svg("circle", { class: "mark", "data-state": layer.verdict, cx: x(at), cy: y(value), r: points.length > width / 5 ? 1.6 : 3 }));
  const cursor = svg("line", { class: "cursor", y1: top, y2: height - bottom });
  const caption = html("figcaption");
  const show = (at) => {
    picked = at;
    const layer = layers[at];
    filled(cursor, { x1: x(at), x2: x(at) }, []);
    const reading = layer[field] === null ? "not measured" : `${figureText(layer[field])} ${unit}`;
    caption.replaceChildren(`Layer ${at + 1}, `, html("code", {}, layer.node), ` (${layer.op}): ${reading}, ${layer.verdict}`);
  };
  // A finger is wider than a layer, so it takes the nearest mark, which lets it hit one that stands out.
  const point = (event) => {
    const box = chart.getBoundingClientRect();
    const away = ({ at, value }) => Math.hypot(x(at) - event.clientX + box.left, (y(value) - event.clientY + box.top) / 4);
    pick(points.reduce((best, each) => (away(each) < away(best) ? each : best)).at);
  };
  const chart = svg("svg", {
    class: "chart", height, role: "img", tabindex: 0, "aria-label": `${title}; the arrow keys step through the layers`,
    onpointerdown: point,
    onpointermove: (event) => event.buttons && point(event),
    onkeydown: (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!step) return;
      event.preventDefault();
      pick(picked + step);
    },
  });
  const draw = () => filled(chart, {}, [
    axis.ticks.flatMap(([value, text]) =>
      [across(value, "rule"), svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, text)]),
    limit && [across(limit, "limit"), svg("text", { x: width - right, y: y(limit) - 4, "text-anchor": "end" }, "budget")],
    svg("text", { x: left, y: height - 6 }, "layer 1"),
    svg("text", { x: width - right, y: height - 6, "text-anchor": "end" }, `layer ${whole(layers.length)}`),
    svg("path", { class: "focus", d: `M${x(focus)} ${top - 4}l-6 -10h12z` }),
    cursor,
    svg("polyline", { class: "trace", points: points.map((each) => `${x(each.at)},${y(each.value)}`).join(" ") }),
    points.map(mark),
  ]);
  const figure = html("figure", {}, chart, caption);
  new ResizeObserver(() => {
    if (!figure.clientWidth || figure.clientWidth === width) return;
    width = figure.clientWidth;
    chart.replaceChildren();
    draw();
    show(picked);
  }).observe(figure);
  return { node: titled(title, figure), show };
}

// All of them point at one layer, which at first is `focus`.
function layerCharts(layers, focus) {
  let picked;
  const pick = (at) => {
    picked = Math.max(0, Math.min(layers.length - 1, at));
    for (const chart of charts) chart.show(picked);
  };
  const charts = Object.entries({
    budget_used: { title: "Error against budget, by layer", unit: "× the budget", makeAxis: logarithmicAxis, limit: 1 },
    steps: { title: "Steps from the reference kernel, by layer", unit: "step(s)", makeAxis: linearAxis },
    sqnr: { title: "SQNR against the float model, by layer", unit: "dB", makeAxis: linearAxis },
  }).map(([field, kind]) => layerChart(layers, field, kind, { focus, pick })).filter(Boolean);
  if (!charts.length) return null;
  pick(focus);
  const button = (text, at) => html("button", { type: "button", onclick: () => pick(at()) }, text);
  return html("div", { class: "charts" },
    html("p", { class: "soft" }, "▼ is the layer named above, ▲ one that is wrong by itself, and ● any other. Press a plot to pick a layer."),
    html("div", { class: "steps" },
      button("Previous layer", () => picked - 1), button("Next layer", () => picked + 1), button("Back to ▼", () => focus)),
    charts.map((chart) => chart.node));
}
