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
  return html("figure", {}, svg("svg", frame, cells), html("figcaption", {}, `${label}${folded}`));
}

const PLOT = { width: 760, height: 190, left: 52, right: 14, top: 12, bottom: 24 };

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

// A wrong layer is a triangle and any other a dot. The pointer or the arrow keys pick one for the caption.
function layerChart(layers, field, { title, unit, makeAxis, limit, lowIsBad }) {
  const points = layers
    .map((layer, at) => ({ layer, at, value: layer[field] === null ? NaN : Number(layer[field]) }))
    .filter((point) => !Number.isNaN(point.value));
  if (!points.length) return null;
  const { width, height, left, right, top, bottom } = PLOT;
  const axis = makeAxis(points.map((point) => point.value));
  const x = (at) => left + ((at + 0.5) / layers.length) * (width - left - right);
  const y = (value) => height - bottom - Math.max(0, Math.min(1, axis.share(value))) * (height - top - bottom);
  const across = (value, name) => svg("line", { class: name, x1: left, x2: width - right, y1: y(value), y2: y(value) });
  const mark = ({ layer, at, value }) => {
    const shared = { class: "mark", "data-state": layer.verdict };
    return layer.verdict === "mismatch"
      ? svg("path", { ...shared, d: `M${x(at)} ${y(value) - 6}l6 10h-12z` })
      : svg("circle", { ...shared, cx: x(at), cy: y(value), r: points.length > 150 ? 1.8 : 3 });
  };
  const cursor = svg("line", { class: "cursor", y1: top, y2: height - bottom });
  const caption = html("figcaption", { "aria-live": "polite" });
  let picked;
  const pick = (index) => {
    picked = Math.max(0, Math.min(points.length - 1, index));
    const { layer, at, value } = points[picked];
    filled(cursor, { x1: x(at), x2: x(at) }, []);
    const reading = ` (${layer.op}): ${figureText(value)} ${unit}, ${layer.verdict}`;
    caption.replaceChildren(`Layer ${at + 1}, `, html("code", {}, layer.node), reading);
  };
  const lowest = (cost) => points.reduce((best, point, at) => (cost(point) < cost(points[best]) ? at : best), 0);
  const chart = svg("svg", {
    class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", tabindex: 0,
    "aria-label": `${title}; the arrow keys step through the layers`,
    onpointermove: (event) => {
      const box = chart.getBoundingClientRect();
      pick(lowest((point) => Math.abs(x(point.at) - ((event.clientX - box.left) * width) / box.width)));
    },
    onkeydown: (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!step) return;
      event.preventDefault();
      pick(picked + step);
    },
  },
  axis.ticks.flatMap(([value, text]) =>
    [across(value, "rule"), svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, text)]),
  limit && [across(limit, "limit"), svg("text", { x: width - right, y: y(limit) - 4, "text-anchor": "end" }, "budget")],
  svg("text", { x: left, y: height - 6 }, "layer 1"),
  svg("text", { x: width - right, y: height - 6, "text-anchor": "end" }, `layer ${whole(layers.length)}`),
  cursor,
  svg("polyline", { class: "trace", points: points.map((point) => `${x(point.at)},${y(point.value)}`).join(" ") }),
  points.map(mark));
  pick(lowest((point) => (lowIsBad ? point.value : -point.value)));
  return titled(title, html("figure", {}, chart, caption));
}

const layerCharts = (layers) => [
  layerChart(layers, "budget_used", { title: "Error against budget, by layer", unit: "budgets", makeAxis: logarithmicAxis, limit: 1 }),
  layerChart(layers, "steps", { title: "Steps from the reference kernel, by layer", unit: "steps", makeAxis: linearAxis }),
  layerChart(layers, "sqnr", { title: "SQNR against the float model, by layer", unit: "dB", makeAxis: linearAxis, lowIsBad: true }),
];
