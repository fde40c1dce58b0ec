// Labels and groups for the entries of `runs` in /panel.json.
// Each entry holds the statistics of all calls with one codec, cell, rank and report mode.

/** Return a codec's name without its rate, such as "pursuit" for "pursuit-30". */
export const getCodecFamily = (codec) => codec.replace(/-(\d+|(p\d+-)?pc\d|subband)$/, "").replace(/-q\d$/, "-q");

export const formatCodecLabel = (stats) => stats.codec + (stats.tdd ? " (TDD)" : "");

/** Describe the conditions under which the scores of two codecs can be compared. */
export function formatGroupLabel(stats) {
  const conditions = [stats.cell, `rank ${stats.rank}`];
  if (stats.ahead) conditions.push(`streams predicted ${stats.ahead} ahead and scored on the present channel`);
  if (stats.ahead === 0) conditions.push("streams");
  if (stats.from_panel) conditions.push("sent from the dashboard");
  return conditions.join(", ");
}

/** Return a map from each group's label to its entries. */
export const groupStats = (callStats) => Map.groupBy(callStats, formatGroupLabel);
