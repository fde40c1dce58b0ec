// The entry point of the UE's dashboard, which adds the scores and the demo form.
// The service serves this directory and the shared serving/web/static together, as /static.

import { onDemoSent, updateCodecOptions } from "./demo_form.js";
import { getElement } from "./page.js";
import { refreshDashboard, startDashboard } from "./panel.js";
import { focusPlots, getSelectedLayer, renderScores } from "./scores.js";

function renderUeSections(data, { layer }) {
  if (getElement("try").hidden) updateCodecOptions();
  getElement("try").hidden = false;
  renderScores(data.runs, data.now, layer);
}

/** Return whether `stats` has the scores of a request from the demo form. */
function matchesDemoRequest(stats, request) {
  const isStream = stats.ahead !== null;
  const isMoving = request.speed_kmh !== null;
  const hasSameCodec = ["codec", "cell", "rank"].every((key) => stats[key] === request[key]);
  return stats.from_panel && stats.scored > 0 && hasSameCodec && isStream === isMoving;
}

onDemoSent(async (request) => {
  const data = await refreshDashboard();
  const stats = data?.runs.find((candidate) => matchesDemoRequest(candidate, request));
  if (stats) focusPlots(stats);
  refreshDashboard();
});
for (const id of ["compared", "followed", "layer", "chosen", "hold"]) {
  getElement(id).addEventListener("change", refreshDashboard);
}
startDashboard({ getQuery: () => ({ layer: getSelectedLayer() }), render: renderUeSections });
