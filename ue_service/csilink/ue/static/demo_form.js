// The form "Try a codec", which sends the shipped channels through both services.

import { MISSING_VALUE, fetchJson, formatCount, formatFixed, formatRounded, getElement, setOptions } from "./page.js";
import { getCodecFamily } from "./runs.js";

const RETRY_INTERVAL_MS = 1000;
const form = getElement("demo-form");
const fields = form.elements;
let compatibleCodecs = [];

const buildOptions = (values) => values.map((value) => [value, value]);

function updateRateOptions() {
  const codecs = compatibleCodecs.filter((codec) => getCodecFamily(codec) === fields.family.value);
  setOptions(fields.codec, buildOptions(codecs), "pursuit-30");
}

/** Fetch the codecs that support the selected cell and rank, and offer them. */
export async function updateCodecOptions() {
  const query = { cell: fields.cell.value, rank: fields.rank.value };
  const choices = await fetchJson("panel/choices", query);
  const isOutdated = query.cell !== fields.cell.value || query.rank !== fields.rank.value;
  if (isOutdated) return;
  if (!choices) {
    setTimeout(updateCodecOptions, RETRY_INTERVAL_MS);
    return;
  }
  compatibleCodecs = choices.codecs;
  setOptions(fields.cell, buildOptions(choices.cells));
  setOptions(fields.family, buildOptions([...new Set(compatibleCodecs.map(getCodecFamily))]), "pursuit");
  updateRateOptions();
}

function showOutcome(message, { isError = false } = {}) {
  getElement("outcome").textContent = message;
  getElement("outcome").classList.toggle("error", isError);
}

function describeResult(request, result) {
  const scores = result.sgcs.filter((mean) => mean !== null).map((mean) => mean.toFixed(3)).join(" / ");
  const validCount = result.reports - result.flagged;
  const invalidNote = result.flagged ? `; ${formatCount(result.flagged)} more were invalid` : "";
  return `${request.codec} on ${request.cell}: SGCS ${scores || MISSING_VALUE} from ${formatRounded(result.bits, 1)} bits, `
    + `at rank ${formatRounded(result.rank, 2)} and CQI ${formatFixed(result.cqi, 1)}. `
    + `These are means of ${formatCount(validCount)} reports${invalidNote}.`;
}

/** Handle the form's submissions, and call `callback` with each request that succeeds. */
export function onDemoSent(callback) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    const request = {
      codec: fields.codec.value,
      cell: fields.cell.value,
      rank: Number(fields.rank.value) || fields.rank.value,
      snr_db: Number(fields.snr.value),
      speed_kmh: Number(fields.speed.value) || null,
    };
    button.disabled = true;
    showOutcome(`Sending with ${request.codec}… A codec's first use takes longer.`);
    const result = await fetch("panel/send", { method: "POST", body: JSON.stringify(request) })
      .then((response) => response.json())
      .catch(() => ({ error: "the service does not respond" }));
    button.disabled = false;
    if (result.error) {
      showOutcome(`It failed: ${result.error}.`, { isError: true });
      return;
    }
    showOutcome(describeResult(request, result));
    callback(request);
  });
}

fields.cell.addEventListener("change", updateCodecOptions);
fields.rank.addEventListener("change", updateCodecOptions);
fields.family.addEventListener("change", updateRateOptions);
