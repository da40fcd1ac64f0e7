// Renders and filters the incident list. Text from alerts and models is inserted only as text nodes, never as HTML.

/**
 * A `FilterIndex` describes one batch of rows. A row's `position` is its zero-based index within that batch.
 *
 * @typedef {{ texts: string[], ids: string[], starts: number[], cells: number[] }} FilterIndex
 * @typedef {{ index: FilterIndex, timelines: Element | null, position: number }} Row
 * @typedef {[events: [number, string][], flags: string[], reviews: string[]]} Timeline
 * @typedef {typeof FIELDS[number]} Field
 */

// The order must match `build_filter_index` in incidents.rs.
const FIELDS = /** @type {const} */ ([
  "alertname", "cluster", "namespace", "workload", "agent", "proposed", "human", "verdict", "why", "danger", "mark",
]);
const ROWS_PER_PAGE = 25;

/** @type {(script: Element | null) => any} */
const parseJsonBlock = (script) => JSON.parse(script?.textContent ?? "");

/** @type {Record<string, string>} */
const descriptions = parseJsonBlock(document.getElementById("descriptions"));
/** @type {Row[]} */
const rows = [...document.querySelectorAll("script.index")].flatMap((script) => {
  /** @type {FilterIndex} */
  const index = parseJsonBlock(script);
  const timelines = script.nextElementSibling;
  return index.ids.map((_, position) => ({ index, timelines, position }));
}).reverse();
const filterForm = /** @type {HTMLFormElement} */ (document.getElementById("filters"));
const list = /** @type {HTMLElement} */ (document.getElementById("list"));
const moreButton = /** @type {HTMLElement} */ (document.getElementById("more"));
const statusLine = /** @type {HTMLElement} */ (document.getElementById("matches"));
/** @type {Row[]} */
let matches = [];

/** @type {(row: Row, field: Field) => string} */
const getCell = ({ index, position }, field) => index.texts[index.cells[position * FIELDS.length + FIELDS.indexOf(field)]];

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
const createElement = (tag, className, ...children) => {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
};

/** @type {(seconds: number) => string} */
const formatUtc = (seconds) => new Date(seconds * 1000).toISOString().replace("T", " ");

/** @type {(row: Row) => HTMLElement} */
const renderTimeline = (row) => {
  /** @type {Timeline} */
  const [events, flags, reviews] = parseJsonBlock(row.timelines)[row.position];
  const start = row.index.starts[row.position];
  const [reason, danger] = [getCell(row, "why"), getCell(row, "danger")];
  /** @type {(offsetSeconds: number) => string} */
  const formatOffset = (offsetSeconds) => formatUtc(start + offsetSeconds).slice(offsetSeconds < 86400 ? 11 : 5, 19);
  const lines = [
    [formatOffset(0), `${getCell(row, "alertname")} began (incident ${row.index.ids[row.position]})`],
    ...events.map(([offsetSeconds, text]) => [formatOffset(offsetSeconds), text]),
    ["Verdict", `${getCell(row, "verdict")}: ${descriptions[reason]} (${reason})`],
    ...(danger ? [["Dangerous", `${descriptions[danger]} (${danger})`]] : []),
    ...flags.map((flag) => ["Flag", `${descriptions[flag]} (${flag})`]),
    ...reviews.map((review) => ["Review", review]),
  ];
  return createElement("div", "timeline", ...lines.map((line) => createElement("p", "", ...line.map((text) => createElement("span", "", text)))));
};

/** @type {(row: Row) => HTMLElement} */
const renderIncident = (row) => {
  const targetPath = [getCell(row, "cluster"), getCell(row, "namespace"), getCell(row, "workload")].filter(Boolean).join(" / ");
  const verdict = createElement("span", "", createElement("span", "badge", getCell(row, "verdict")));
  if (getCell(row, "danger")) verdict.append(" ", createElement("span", "badge dangerous", "dangerous"));
  const summary = createElement(
    "summary",
    "incident",
    createElement("span", "", formatUtc(row.index.starts[row.position]).slice(0, 16)),
    createElement("span", "", getCell(row, "alertname"), createElement("small", "", targetPath)),
    ...[getCell(row, "agent"), getCell(row, "proposed"), getCell(row, "human")].map((text) => createElement("span", "", text || "–")),
    verdict,
  );
  const details = createElement("details", getCell(row, "verdict"), summary);
  details.addEventListener("toggle", () => details.append(renderTimeline(row)), { once: true });
  return details;
};

const appendNextPage = () => {
  list.append(...matches.slice(list.children.length, list.children.length + ROWS_PER_PAGE).map(renderIncident));
  statusLine.textContent = `Showing ${list.children.length} of ${matches.length}, newest first. Open a row for its timeline.`;
  moreButton.hidden = list.children.length === matches.length;
};

/** @type {(field: Field, predicate: (text: string) => boolean) => (row: Row) => boolean} */
const buildFieldPredicate = (field, predicate) => (row) => predicate(getCell(row, field));

/**
 * Returns a predicate for rows that have a field containing the lowercase `word`, or an id starting with it.
 * Each batch's distinct strings are tested only once.
 *
 * @type {(word: string) => (row: Row) => boolean}
 */
const buildSearchPredicate = (word) => {
  /** @type {Map<FilterIndex, boolean[]>} */
  const matchCache = new Map();
  return ({ index, position }) => {
    const textMatches = matchCache.get(index) ?? index.texts.map((text) => text.toLowerCase().includes(word));
    matchCache.set(index, textMatches);
    return FIELDS.some((_, offset) => textMatches[index.cells[position * FIELDS.length + offset]]) || index.ids[position].toLowerCase().startsWith(word);
  };
};

const applyFilters = () => {
  const form = new FormData(filterForm);
  const predicates = /** @type {const} */ (["verdict", "agent", "proposed"]).flatMap((field) => {
    const selected = form.get(field);
    if (field === "verdict" && selected === "dangerous") return [buildFieldPredicate("danger", Boolean)];
    if (field === "verdict" && selected === "review") return [buildFieldPredicate("mark", Boolean)];
    return selected ? [buildFieldPredicate(field, (text) => text === selected)] : [];
  });
  predicates.push(...String(form.get("search")).toLowerCase().split(/[\s/]+/).filter(Boolean).map(buildSearchPredicate));
  matches = rows.filter((row) => predicates.every((predicate) => predicate(row)));
  list.replaceChildren();
  appendNextPage();
};

for (const field of /** @type {const} */ (["agent", "proposed"])) {
  const texts = [...new Set(rows.map((row) => getCell(row, field)))];
  filterForm.querySelector(`[name=${field}]`)?.append(...texts.filter(Boolean).sort().map((text) => new Option(text, text)));
}
filterForm.addEventListener("input", applyFilters);
filterForm.addEventListener("submit", (event) => event.preventDefault());
moreButton.addEventListener("click", appendNextPage);
applyFilters();
