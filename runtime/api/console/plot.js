// A line chart over time. The pointer or the arrow keys select a time, and the legend shows the
// values at that time.

import { html, setText, svg } from "./dom.js";
import { truncateText } from "./values.js";

const HEIGHT = 340;
const MARGIN = { left: 64, right: 24, top: 12, bottom: 28 };
const TIME_TICK_SPACING = 120;
const MAX_MARKED_POINTS = 100;

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TIME_STEPS = [
  ...[1, 5, 15].map((count) => count * SECOND),
  ...[1, 5, 15].map((count) => count * MINUTE),
  ...[1, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
];

/** Returns the multiples of `step` from `min` to `max`, inclusive. */
function listMultiples(step, min, max) {
  const first = Math.ceil(min / step);
  const length = Math.floor(max / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

/** Formats `time` as `YYYY-MM-DD hh:mm:ss`, in UTC. */
const formatTime = (time) => new Date(time).toISOString().replace("T", " ").slice(0, 19);

const formatTick = (value) =>
  value.toLocaleString("en", {
    notation: Math.abs(value) < 1e4 ? "standard" : "compact",
    maximumSignificantDigits: 6,
  });

/** Returns round values that span `values`. They include zero, unless that flattens the lines. */
function chooseValueTicks(values) {
  let min = values.reduce((left, right) => Math.min(left, right));
  let max = values.reduce((left, right) => Math.max(left, right));
  if (min === max || (min > 0 && min < 0.7 * max) || (max < 0 && max > 0.7 * min)) {
    min = Math.min(0, min);
    max = Math.max(0, max);
  }
  const minStep = (max - min || 1) / 5;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10]
    .map((factor) => factor * magnitude)
    .find((candidate) => candidate >= minStep);
  const first = Math.floor(min / step);
  const last = Math.max(Math.ceil(max / step), first + 1);
  return listMultiples(1, first, last).map((multiple) => multiple * step);
}

/** Returns about `maxCount` round times from `start` to `end`, each as `{ time, label }`. */
function chooseTimeTicks(start, end, maxCount) {
  if (start === end) return [{ time: start, label: formatTime(start).slice(0, 16) }];
  const step = TIME_STEPS.find((candidate) => (end - start) / candidate <= maxCount);
  if (!step) return chooseMonthTicks(start, end, maxCount);
  return listMultiples(step, start, end).map((time) => {
    const [date, timeOfDay] = formatTime(time).split(" ");
    if (time % DAY === 0) return { time, label: date };
    return { time, label: step < MINUTE ? timeOfDay : timeOfDay.slice(0, 5) };
  });
}

function chooseMonthTicks(start, end, maxCount) {
  const toMonthNumber = (time) =>
    new Date(time).getUTCFullYear() * 12 + new Date(time).getUTCMonth();
  const firstMonth = toMonthNumber(start);
  const lastMonth = toMonthNumber(end);
  const minStep = (lastMonth - firstMonth) / maxCount;
  const step = [1, 3, 6].find((candidate) => candidate >= minStep) ?? 12 * Math.ceil(minStep / 12);
  return listMultiples(step, firstMonth, lastMonth)
    .map((month) => new Date(0).setUTCFullYear(0, month))
    .filter((time) => time >= start)
    .map((time) => ({ time, label: formatTime(time).slice(0, 7) }));
}

function createLine(series, index, toX, toY) {
  const sortedPoints = [...series.points].sort(([left], [right]) => left - right);
  const pixels = sortedPoints.map(([time, value]) => ({ x: toX(time), y: toY(value) }));
  const path = svg("path", { d: `M${pixels.map(({ x, y }) => `${x},${y}`).join("L")}` });
  const markers =
    pixels.length <= MAX_MARKED_POINTS &&
    pixels.map(({ x, y }) => svg("circle", { cx: x, cy: y, r: 2.8 }));
  return svg("g", { class: `series-${index}` }, path, markers);
}

/** Each of `allSeries` has a `name`, and `points` that map a time to a value as text. */
export function createPlot(allSeries, width) {
  const times = [...new Set(allSeries.flatMap(({ points }) => [...points.keys()]))];
  times.sort((left, right) => left - right);
  const start = times[0];
  const end = times.at(-1);
  const valueTicks = chooseValueTicks(
    allSeries.flatMap(({ points }) => [...points.values()].map(Number)),
  );
  const right = width - MARGIN.right;
  const bottom = HEIGHT - MARGIN.bottom;
  const toX = (time) =>
    MARGIN.left + (right - MARGIN.left) * (end > start ? (time - start) / (end - start) : 0.5);
  const toY = (value) =>
    bottom -
    ((bottom - MARGIN.top) * (value - valueTicks[0])) / (valueTicks.at(-1) - valueTicks[0]);

  const valueAxis = valueTicks.map((value) => [
    svg("line", { x1: MARGIN.left, x2: right, y1: toY(value), y2: toY(value) }),
    svg(
      "text",
      { class: "faint", x: MARGIN.left - 8, y: toY(value) + 4, "text-anchor": "end" },
      formatTick(value),
    ),
  ]);
  const timeTicks = chooseTimeTicks(start, end, Math.max(2, width / TIME_TICK_SPACING));
  const timeAxis = timeTicks.map(({ time, label }) => {
    const anchor = toX(time) > width - 40 ? "end" : "middle";
    return svg(
      "text",
      { class: "faint", x: toX(time), y: HEIGHT - 8, "text-anchor": anchor },
      label,
    );
  });
  const lines = allSeries.map((series, index) => createLine(series, index, toX, toY));

  const cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: bottom });
  const timeLabel = html("span", { class: "faint" });
  const valueLabels = allSeries.map(() => html("strong"));
  let selectedIndex;
  const selectTime = (index) => {
    selectedIndex = Math.max(0, Math.min(times.length - 1, index));
    const time = times[selectedIndex];
    cursor.setAttribute("x1", toX(time));
    cursor.setAttribute("x2", toX(time));
    setText(timeLabel, formatTime(time));
    for (const [seriesIndex, { points }] of allSeries.entries())
      setText(valueLabels[seriesIndex], points.get(time) ?? "–");
  };
  const onpointermove = ({ offsetX }) => {
    const getDistance = (index) => Math.abs(toX(times[index]) - offsetX);
    let nearestIndex = 0;
    for (const index of times.keys()) {
      if (getDistance(index) < getDistance(nearestIndex)) nearestIndex = index;
    }
    selectTime(nearestIndex);
  };
  const onkeydown = ({ key }) => {
    if (key === "ArrowLeft") selectTime(selectedIndex - 1);
    if (key === "ArrowRight") selectTime(selectedIndex + 1);
  };
  selectTime(times.length - 1);

  const attributes = {
    class: "chart",
    height: HEIGHT,
    tabindex: 0,
    role: "img",
    "aria-label": "Chart. The arrow keys pick a time.",
    onpointermove,
    onkeydown,
  };
  const legend = allSeries.map(({ name }, index) =>
    html(
      "span",
      {},
      html("i", { class: `series-${index}` }),
      `${truncateText(name, 40)} `,
      valueLabels[index],
    ),
  );
  return [
    svg("svg", attributes, valueAxis, timeAxis, cursor, lines),
    html("div", { class: "row legend", role: "status" }, timeLabel, legend),
  ];
}
