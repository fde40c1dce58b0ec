// The plots of the UE's dashboard. A `callStats` is a list of entries from `runs` in /panel.json.

import "./plotly/plotly-cartesian.min.js"; // Defines the global `Plotly`.
import { formatCount, getElement } from "./page.js";
import { formatCodecLabel, getCodecFamily } from "./runs.js";

const COLOURS = ["#2a7de1", "#e8833a", "#2fa37c", "#b565c9", "#d6556b", "#8a8f2b", "#3aa8c1", "#a0714f", "#7c86a0", "#d9a916"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];
const BIT_TICKS = [0, 6, 12, 24, 48, 96, 192, 384, 768, 1536];
const MAX_GAP_S = 3;
const FLOOR_DB = -30;
// In order of first appearance. A family's index selects its colour.
const familyLabels = [];
const drawnContentById = new Map();

/** Draw a plot if its content has changed. A zoom lasts until `zoomKey` changes. A `note` replaces the axes. */
function drawPlot(id, { zoomKey, traces, xaxis, yaxis, note = "" }) {
  const style = getComputedStyle(document.body);
  const axisDefaults = { gridcolor: style.getPropertyValue("--line"), zeroline: false, automargin: true, visible: !note };
  const { clientWidth: width, clientHeight: height } = getElement(id);
  const layout = {
    width,
    height,
    xaxis: { ...axisDefaults, ...xaxis },
    yaxis: { ...axisDefaults, ...yaxis },
    annotations: note ? [{ text: note, showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 }] : [],
    font: { color: style.color },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 50, r: 10, t: 10, b: 40 },
    showlegend: true,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom", font: { size: width < 400 ? 10 : 11 } },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    uirevision: zoomKey,
  };
  const content = JSON.stringify([traces, layout]);
  if (drawnContentById.get(id) !== content) Plotly.react(id, traces, layout, { displayModeBar: false });
  drawnContentById.set(id, content);
}

const formatFamilyLabel = (stats) => formatCodecLabel({ ...stats, codec: getCodecFamily(stats.codec) });

/** Return a line style. A family keeps its colour in every plot, and its members differ in their dashes. */
function getLineStyle(stats, callStats) {
  const family = formatFamilyLabel(stats);
  if (!familyLabels.includes(family)) familyLabels.push(family);
  const memberIndex = callStats.filter((other) => formatFamilyLabel(other) === family).indexOf(stats);
  return { color: COLOURS[familyLabels.indexOf(family) % COLOURS.length], dash: DASHES[memberIndex % DASHES.length], width: 1.5 };
}

/** Return one trace for each entry, whose `x` and `y` are `getPoints(stats.curves)`. */
function buildTraces(callStats, getPoints, mode) {
  return callStats.map((stats) => ({
    name: formatCodecLabel(stats),
    line: getLineStyle(stats, callStats),
    marker: { size: 4 },
    mode,
    ...getPoints(stats.curves),
  }));
}

/** Return an axis that fits `scores`. Plotly's own range for a single score is about 0 to 2. */
function buildSgcsAxis(layer, scores) {
  const minScore = scores.reduce((a, b) => Math.min(a, b), 1);
  const maxScore = scores.reduce((a, b) => Math.max(a, b), 0);
  return { title: { text: `SGCS of layer ${layer}` }, range: [Math.max(minScore - 0.02, 0), Math.min(maxScore + 0.02, 1.005)] };
}

const describeMissingLayer = (callStats, layer) => (callStats.length ? "" : `This traffic has no layer ${layer}`);

/** Map bits to a logarithmic axis, with an offset that gives 0 bits a position. */
const getBitsPosition = (bits) => Math.log2(bits + 3);

function getDistributionPoints({ quantiles }) {
  return { x: quantiles, y: quantiles.map((_, index) => index / (quantiles.length - 1)) };
}

/** Plot a group's mean SGCS against bits, and the distribution of its recent scores. */
export function plotComparison(groupLabel, callStats, layer) {
  const getSgcs = (stats) => stats.sgcs[layer - 1];
  const note = describeMissingLayer(callStats, layer);
  const sortedStats = callStats.toSorted((a, b) => a.mean_bits - b.mean_bits);
  const rateTraces = [...new Set(callStats.map(formatFamilyLabel))].map((family) => {
    const members = sortedStats.filter((stats) => formatFamilyLabel(stats) === family);
    return {
      name: family,
      x: members.map((stats) => getBitsPosition(stats.mean_bits)),
      y: members.map(getSgcs),
      text: members.map((stats) => `${formatCodecLabel(stats)}: ${getSgcs(stats).toFixed(3)} at ${stats.mean_bits.toFixed(0)} bits`),
      hoverinfo: "text",
      mode: "lines+markers",
      marker: { color: getLineStyle(members[0], members).color, size: 8 },
    };
  });
  const minBits = sortedStats[0]?.mean_bits ?? 0;
  const maxBits = sortedStats.at(-1)?.mean_bits ?? 0;
  drawPlot("rates", {
    zoomKey: groupLabel,
    traces: rateTraces,
    xaxis: {
      title: { text: "Mean bits a report" },
      tickvals: BIT_TICKS.map(getBitsPosition),
      ticktext: BIT_TICKS,
      range: [getBitsPosition(minBits) - 0.6, getBitsPosition(maxBits) + 0.6],
    },
    yaxis: buildSgcsAxis(layer, callStats.map(getSgcs)),
    note,
  });
  drawPlot("distribution", {
    zoomKey: groupLabel,
    traces: buildTraces(callStats, getDistributionPoints, "lines"),
    xaxis: { title: { text: `SGCS of layer ${layer}` }, range: [0, 1.01] },
    yaxis: { title: { text: "Fraction of reports below" }, tickformat: ".0%" },
    note,
  });
}

/** Return the mean SGCS of each second. A null before a second that follows a gap breaks the line. */
function getHistoryPoints({ history }) {
  const points = history.flatMap(([second, mean], index) => {
    const followsGap = index > 0 && second - history[index - 1][0] > MAX_GAP_S;
    return followsGap ? [[second, null], [second, mean]] : [[second, mean]];
  });
  return { x: points.map(([second]) => new Date(1000 * second)), y: points.map(([, mean]) => mean) };
}

function getConvergencePoints({ reports }) {
  return {
    x: reports.map(([period]) => period),
    y: reports.map(([, mean]) => mean),
    text: reports.map(([, , scoreCount]) => `${formatCount(scoreCount)} scores`),
  };
}

/** Plot a group's mean SGCS over the last minutes and, for streams, over their first periods. */
export function plotTimeSeries(groupLabel, callStats, layer, now) {
  const listMeans = (curve) => callStats.flatMap((stats) => stats.curves[curve].map(([, mean]) => mean));
  const firstSecond = Math.min(...callStats.flatMap((stats) => stats.curves.history[0]?.[0] ?? []));
  const range = [Math.min(firstSecond - 2, now - 60), now + 2].map((second) => new Date(1000 * Math.floor(second)));
  const idleNote = firstSecond === Infinity ? "No reports in the last 5 minutes" : "";
  const hasStreams = callStats.some((stats) => stats.curves.reports.length);
  getElement("streams").hidden = !hasStreams;
  drawPlot("history", {
    zoomKey: groupLabel,
    traces: buildTraces(callStats, getHistoryPoints, "lines+markers"),
    xaxis: { type: "date", range, tickformat: "%H:%M:%S", nticks: 5 },
    yaxis: buildSgcsAxis(layer, listMeans("history")),
    note: describeMissingLayer(callStats, layer) || idleNote,
  });
  if (!hasStreams) return;
  drawPlot("convergence", {
    zoomKey: groupLabel,
    traces: buildTraces(callStats, getConvergencePoints, "lines+markers"),
    xaxis: { title: { text: "Report" }, rangemode: "tozero", tick0: 0, dtick: 5 },
    yaxis: buildSgcsAxis(layer, listMeans("reports")),
  });
}

/** Plot one layer's beam patterns and angle-delay maps. Each pair is the true one, then the recovered one. */
export function plotPatterns({ degrees, delays_us: delaysUs, beams, maps }) {
  const azimuthAxis = { title: { text: "Azimuth, degrees" }, dtick: 30, range: [-90, 90] };
  drawPlot("beams", {
    zoomKey: "sample",
    traces: ["True", "Recovered"].map((name, index) => ({
      name, x: degrees, y: beams[index], mode: "lines", line: { color: COLOURS[index], width: 1.5 },
    })),
    xaxis: azimuthAxis,
    yaxis: { title: { text: "dB" }, range: [FLOOR_DB, Math.max(...beams.flat()) + 3] },
  });
  ["map-true", "map-recovered"].forEach((id, index) => drawPlot(id, {
    zoomKey: "sample",
    traces: [{
      type: "heatmap", x: degrees, y: delaysUs, z: maps[index], zmin: FLOOR_DB, zmax: 0,
      colorscale: "Viridis", showlegend: false, name: "", colorbar: { thickness: 8, title: { text: "dB" }, outlinewidth: 0 },
    }],
    xaxis: azimuthAxis,
    yaxis: { title: { text: "Delay, µs" } },
  }));
}
