// The sections that the dashboards of both services have, and the polling of /panel.json.

import { fetchJson, forceText, formatCount, formatFixed, formatRounded, formatTime, getElement, renderTable, setText } from "./page.js";
import { formatCodecLabel, groupStats } from "./runs.js";

const STAGE_ORDER = ["queue", "prepare", "svd", "predict", "encode", "transport", "decode", "score"];
const REFRESH_INTERVAL_MS = 1000;
const ACTIVE_WINDOW_S = 5;
let lastResponseTime = null;
let latestRequestNumber = 0;
let refreshTimer;
let extension;

const formatMebibytes = (bytes) => (bytes / 2 ** 20).toFixed(1);
const formatMilliseconds = (seconds) => formatFixed(seconds == null ? null : 1000 * seconds, 2);

function renderHealth(problems, activity) {
  const isHealthy = problems.length === 0;
  getElement("problems").hidden = isHealthy;
  forceText(getElement("problems"), problems.join("\n"));
  getElement("state").classList.toggle("error", !isHealthy);
  forceText(getElement("state"), isHealthy ? `Healthy; ${activity}` : "Not healthy");
}

function describeActivity(callStats, now) {
  if (!callStats.length) return "no traffic yet";
  const lastCallTime = Math.max(...callStats.map((stats) => stats.last));
  return now - lastCallTime < ACTIVE_WINDOW_S ? "receiving traffic" : `no traffic since ${formatTime(lastCallTime)}`;
}

function renderLatency(callStats) {
  const usedStages = new Set(callStats.flatMap((stats) => stats.latency.flatMap((latency) => Object.keys(latency.stages))));
  const stages = [...new Set([...STAGE_ORDER, ...usedStages])].filter((stage) => usedStages.has(stage));
  const buildRows = (stats) => stats.latency.map((latency) => {
    const durations = [latency.median, latency.slow, ...stages.map((stage) => latency.stages[stage])];
    return { cells: [formatCodecLabel(stats), latency.method, formatRounded(latency.samples, 0), ...durations.map(formatMilliseconds)] };
  });
  const rows = [...groupStats(callStats)].flatMap(([heading, members]) => [
    { heading, title: members[0].cell_fields },
    ...members.flatMap(buildRows),
  ]);
  getElement("latency").hidden = !callStats.length;
  renderTable("stages", ["Codec", "Call", "Samples", "Total, median", "95%", ...stages], rows);
}

/** List the counters of calls by status code, and of invalid samples by cause. */
function renderCounters({ calls, flagged: invalidSamples }) {
  const callRows = calls.filter((series) => series.value).map((series) => ({
    cells: [series.method, series.code, formatCount(series.value)],
    isError: series.code !== "OK",
  }));
  const sampleRows = invalidSamples.map(({ method, codec, cell, rank, status, value }) => ({
    cells: [`${method}, ${codec}, ${cell}, rank ${rank}`, `sample: ${status.replaceAll("_", " ")}`, formatCount(value)],
    isError: true,
  }));
  const rows = [...callRows, ...sampleRows];
  getElement("errors").hidden = !rows.length;
  renderTable("calls", ["Call", "Outcome", "Count"], rows);
}

function createStoreElement(name) {
  const element = Object.assign(document.createElement("p"), { id: `store-${name}` });
  const bar = Object.assign(document.createElement("progress"), { ariaLabel: `Capacity for ${name} in use` });
  element.append(document.createElement("span"), bar);
  return getElement("stores").appendChild(element);
}

function renderStores(stores) {
  getElement("stores").hidden = false;
  for (const { entries: name, held: entryCount, used: usedBytes, limit: maxBytes, full: isFull } of stores) {
    const element = getElement(`store-${name}`) ?? createStoreElement(name);
    const usage = `${formatMebibytes(usedBytes)} of ${formatMebibytes(maxBytes)} MiB`;
    setText(element.firstChild, `${formatCount(entryCount)} ${name} stored, in ${usage}${isFull ? ": full" : ""}`);
    element.lastChild.value = usedBytes / maxBytes;
    element.classList.toggle("error", isFull);
  }
}

function renderDashboard(data) {
  document.title = `csilink ${data.role}`;
  setText(getElement("role"), data.role);
  const problems = data.problems.map((problem) => `${problem.text}. Seen since ${formatTime(problem.since)}.`);
  renderHealth(problems, describeActivity(data.runs, data.now));
  getElement("empty").hidden = data.runs.length > 0;
  setText(getElement("commands"), data.commands.join("\n"));
  renderLatency(data.runs);
  renderCounters(data);
  renderStores(data.stores);
}

function renderOutage() {
  let problem = "This service does not respond.";
  if (lastResponseTime) problem += ` Its last response was at ${formatTime(lastResponseTime)}, and the metrics below are from then.`;
  renderHealth([problem]);
}

/**
 * Fetch and render /panel.json, schedule the next refresh, and return the data or null.
 * A response to a superseded request is discarded. A hidden tab does not poll.
 */
export async function refreshDashboard() {
  clearTimeout(refreshTimer);
  if (document.hidden) return null;
  latestRequestNumber += 1;
  const requestNumber = latestRequestNumber;
  const query = extension.getQuery();
  const data = await fetchJson("panel.json", query);
  if (requestNumber !== latestRequestNumber) return null;
  refreshTimer = setTimeout(refreshDashboard, REFRESH_INTERVAL_MS);
  document.querySelector("main").classList.toggle("stale", !data);
  if (data) {
    lastResponseTime = Date.now() / 1000;
    renderDashboard(data);
    extension.render(data, query);
  } else {
    renderOutage();
  }
  return data;
}

/**
 * Start polling. A service with sections of its own gives `getQuery()`, which returns each
 * request's parameters, and `render(data, query)`, which is called with each response.
 */
export function startDashboard({ getQuery = () => ({}), render = () => {} } = {}) {
  extension = { getQuery, render };
  document.addEventListener("visibilitychange", refreshDashboard);
  refreshDashboard();
}
