// Formatting, DOM updates and requests. Content is set as text, and a selected node is not changed.

const REQUEST_TIMEOUT_MS = 5000;
export const MISSING_VALUE = "–";

export const getElement = (id) => document.getElementById(id);
export const formatCount = (value) => value.toLocaleString("en");

/** Format a number with exactly `digits` decimals. */
export const formatFixed = (value, digits) => (value == null ? MISSING_VALUE : value.toFixed(digits));

/** Format a number with at most `digits` decimals. */
export const formatRounded = (value, digits) => (value == null ? MISSING_VALUE : String(Number(value.toFixed(digits))));

/** Format a Unix time as the time of day, with the date unless that is today. */
export function formatTime(unixSeconds) {
  const date = new Date(1000 * unixSeconds);
  const timeOfDay = date.toLocaleTimeString("en-GB");
  const day = date.toDateString();
  return day === new Date().toDateString() ? timeOfDay : `${day} ${timeOfDay}`;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

/** Set a node's text even if it is selected. Equal text is left alone, which keeps the selection. */
export function forceText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Set a node's text, unless the viewer has selected it. */
export function setText(node, text) {
  if (!isSelected(node)) forceText(node, text);
}

/** Fill a table. A row is `{cells, isError}`, or `{heading, title}` across all columns. */
export function renderTable(id, headers, rows) {
  const table = getElement(id);
  if (isSelected(table)) return;
  const buildRow = (cellTag, { cells, isError, heading, title }) => {
    const row = document.createElement("tr");
    for (const text of cells ?? [heading]) {
      row.appendChild(document.createElement(heading ? "th" : cellTag)).textContent = text;
    }
    if (heading) Object.assign(row.firstChild, { colSpan: headers.length, title });
    if (isError) row.className = "error";
    return row;
  };
  // Unchanged rows are kept, so that a click on one is not lost.
  const newRows = [buildRow("th", { cells: headers }), ...rows.map((row) => buildRow("td", row))];
  newRows.forEach((newRow, index) => {
    const oldRow = table.children[index];
    if (!oldRow) table.append(newRow);
    else if (!oldRow.isEqualNode(newRow)) oldRow.replaceWith(newRow);
  });
  while (table.children.length > newRows.length) table.lastChild.remove();
}

/**
 * Set the options of a `<select>` to `[value, label]` pairs, and return its value.
 * That is the previous value if it is still an option, or else `fallback`, or else the first.
 */
export function setOptions(select, options, fallback) {
  const previousValue = select.value;
  const previousOptions = [...select.options].map((option) => [option.value, option.text]);
  if (JSON.stringify(previousOptions) === JSON.stringify(options)) return previousValue;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  const values = options.map(([value]) => value);
  select.value = [previousValue, fallback, values[0]].find((value) => values.includes(value)) ?? "";
  return select.value;
}

/** Return the JSON response to a GET request, or null after an error or a timeout. */
export async function fetchJson(path, parameters) {
  try {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, { signal });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}
