// The UE's scores: the table of codecs, the choice of traffic for the plots, and the latest sample.

import { fetchJson, formatCount, formatFixed, formatRounded, formatTime, getElement, renderTable, setOptions, setText } from "./page.js";
import { plotComparison, plotPatterns, plotTimeSeries } from "./plots.js";
import { formatCodecLabel, formatGroupLabel, groupStats } from "./runs.js";

const ACTIVE_WINDOW_S = 10;
// Higher than any count of entries, so that a group with an active stream is preferred.
const ACTIVE_STREAM_PRIORITY = 100;
const GROUP_SELECT_IDS = ["compared", "followed"];
const manuallySetIds = new Set();
let latestSample = null;

for (const id of GROUP_SELECT_IDS) getElement(id).addEventListener("change", () => manuallySetIds.add(id));
getElement("chosen").addEventListener("change", () => {
  getElement("hold").checked = false;
  renderSample();
});

/** Return the layer that all plots show, counted from 1. */
export const getSelectedLayer = () => Number(getElement("layer").value || 1);

/** Format each layer's mean SGCS, or say why there is none. */
function formatSgcs(stats) {
  if (stats.sgcs.length) return stats.sgcs.map((mean) => mean.toFixed(3)).join(" / ");
  if (stats.pilots) return "none: the UE sees only precoded CSI-RS";
  return stats.latency.some((latency) => latency.method === "Report") ? "none: all invalid" : "none: Encode only";
}

function formatReportCount({ reports, scored }) {
  const isPartlyScored = scored && scored !== reports;
  return formatCount(reports) + (isPartlyScored ? ` (${formatCount(scored)} scored)` : "");
}

function renderCodecTable(callStats) {
  const buildRow = (stats) => ({
    cells: [
      formatCodecLabel(stats),
      formatRounded(stats.mean_bits, 1),
      formatSgcs(stats),
      formatRounded(stats.mean_rank, 2),
      formatFixed(stats.mean_cqi, 1),
      formatReportCount(stats),
      `${formatTime(stats.first)} to ${formatTime(stats.last)}`,
    ],
  });
  const rows = [...groupStats(callStats)].flatMap(([heading, members]) => [
    { heading, title: members[0].cell_fields },
    ...members.map(buildRow),
  ]);
  renderTable("codecs", ["Codec", "Bits", "SGCS by layer", "Rank", "CQI", "Reports", "Period"], rows);
}

/**
 * Update the `<select>` of groups `id`, and return the selected label and its entries with curves.
 * Until the viewer sets it, it moves to the group of highest priority, and stays on a tie.
 */
function selectGroup(id, groups, getPriority) {
  const select = getElement(id);
  const currentLabel = setOptions(select, [...groups.keys()].map((label) => [label, label]));
  if (!manuallySetIds.has(id)) {
    const outranks = (label, other) => getPriority(groups.get(label)) > getPriority(groups.get(other));
    select.value = [...groups.keys()].reduce((best, label) => (outranks(label, best) ? label : best), currentLabel);
  }
  return [select.value, groups.get(select.value).filter((stats) => stats.curves)];
}

/** Render the table and all plots. `callStats` has the curves of `layer`. */
export function renderScores(callStats, now, layer) {
  const scoredStats = callStats.filter((stats) => stats.scored);
  getElement("runs").hidden = !callStats.length;
  renderCodecTable(callStats);
  for (const id of ["compare", "time", "sample"]) getElement(id).hidden = !scoredStats.length;
  if (!scoredStats.length) return;

  const layerCount = Math.max(...scoredStats.map((stats) => stats.sgcs.length));
  const layerLabels = Array.from({ length: layerCount }, (_, index) => String(index + 1));
  setOptions(getElement("layer"), layerLabels.map((label) => [label, label]));

  const groups = groupStats(scoredStats);
  const isActive = (stats) => now - stats.last < ACTIVE_WINDOW_S;
  const getActivityPriority = (members) => {
    const activeMembers = members.filter(isActive);
    const hasActiveStream = activeMembers.some((stats) => stats.ahead !== null);
    return activeMembers.length + (hasActiveStream ? ACTIVE_STREAM_PRIORITY : 0);
  };
  plotComparison(...selectGroup("compared", groups, (members) => members.length), layer);
  plotTimeSeries(...selectGroup("followed", groups, getActivityPriority), layer, now);

  const options = scoredStats.map((stats) => [stats.id, `${formatCodecLabel(stats)}, ${formatGroupLabel(stats)}`]);
  const selectedId = setOptions(getElement("chosen"), options, scoredStats.find(isActive)?.id);
  updateSample(scoredStats.find((stats) => stats.id === selectedId));
  renderSample();
}

/** Fetch the latest sample of `stats`, unless it is already shown or the viewer holds an earlier one. */
async function updateSample(stats) {
  const isHeld = () => getElement("hold").checked && latestSample?.run === stats.id;
  const isCurrent = latestSample?.run === stats.id && latestSample.number === stats.scored;
  if (isCurrent || isHeld()) return;
  const sample = await fetchJson("panel/sample", { run: stats.id });
  // The viewer may have changed either control in the meantime.
  if (sample?.run === getElement("chosen").value && !isHeld()) latestSample = sample;
  renderSample();
}

/** Render the latest sample, if it belongs to the selected entry. */
function renderSample() {
  const sample = latestSample?.run === getElement("chosen").value ? latestSample : null;
  const layer = getSelectedLayer();
  const patterns = sample?.layers[layer - 1];
  getElement("patterns").style.visibility = patterns ? "visible" : "hidden";
  if (!sample) {
    getElement("caption").textContent = "Loading…";
    return;
  }
  const scores = sample.layers.map(({ sgcs }) => sgcs.toFixed(3)).join(" / ");
  let caption = `Sample ${formatCount(sample.number)}, at ${formatTime(sample.time)}: SGCS ${scores}.`;
  if (!patterns) caption += ` It has no layer ${layer}.`;
  else if (sample.layers.length > 1) caption += ` Layer ${layer} is drawn.`;
  setText(getElement("caption"), caption);
  if (patterns) plotPatterns(patterns);
}

/** Select the entry `stats` in every plot. */
export function focusPlots(stats) {
  for (const id of GROUP_SELECT_IDS) {
    getElement(id).value = formatGroupLabel(stats);
    manuallySetIds.add(id);
  }
  getElement("chosen").value = stats.id;
  getElement("hold").checked = false;
}
