// The difference between two texts, word by word.

const MOST_COMPARISONS = 4_000_000;

/** Runs of [tag, text], where the tag is "del", "ins", or "" for what both have. */
export function diff(before, after) {
  const [old, now] = [before, after].map(
    (text) => text.match(/\s*(?:[\p{sc=Han}\p{P}]|[^\s\p{sc=Han}\p{P}]+)|\s+/gu) ?? [],
  );
  if (old.length * now.length > MOST_COMPARISONS)
    return [
      ["del", before],
      ["ins", after],
    ];
  // common[i][j] is the length of the longest subsequence that old from i and now from j share.
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      common[i][j] =
        old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const runs = [];
  for (let i = 0, j = 0; i < old.length || j < now.length;) {
    const removed = j === now.length || (i < old.length && common[i + 1][j] >= common[i][j + 1]);
    const tag = old[i] === now[j] ? "" : removed ? "del" : "ins";
    if (runs.at(-1)?.[0] !== tag) runs.push([tag, ""]);
    runs.at(-1)[1] += tag === "ins" ? now[j] : old[i];
    if (tag !== "ins") i++;
    if (tag !== "del") j++;
  }
  return runs;
}
