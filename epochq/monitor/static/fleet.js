// Every run: the overview's table, the list beside one run's panels, and the tally.

import { showButtons } from "./actions.js";
import { $, atRest, isLive, make, micros, number, percent, showBanner, showState, write } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const HELD_AFTER_PRESS_MS = 10000; // a finger does not hover

let heldUntil = 0;
$("rows").onpointerdown = () => (heldUntil = performance.now() + HELD_AFTER_PRESS_MS);

function spark() {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("class", "spark");
  svg.setAttribute("viewBox", "0 0 96 22");
  svg.append(document.createElementNS(SVG, "polyline"));
  return svg;
}

function drawSpark(svg, values) {
  const points = values.map((value, at) => `${(at * 96) / Math.max(values.length - 1, 1)},${20 - value * 18}`).join(" ");
  if (svg.firstChild.getAttribute("points") !== points) svg.firstChild.setAttribute("points", points);
}

/** A name leads to whichever run has it, unless it is shared. */
function showLink(link, label, row) {
  link.href = `#${row.label === row.name ? row.name : `${row.name}/${encodeURIComponent(row.run)}`}`;
  link.title = row.host;
  write(label, row.label);
}

/** Elements are kept and updated, so that a click is never lost to a redraw. None moves while it may be aimed at. */
function sync(parent, rows, create, update) {
  const held = parent.matches(":hover, :has(:focus-visible)") || performance.now() < heldUntil;
  const known = new Map([...parent.children].map((child) => [child.dataset.id, child]));
  const ids = new Set(rows.map((row) => row.id));
  for (const [id, element] of known) {
    element.classList.toggle("gone", !ids.has(id));
    if (!ids.has(id) && !held) element.remove();
  }
  rows.forEach((row, at) => {
    const element = known.get(row.id) ?? parent.appendChild(create());
    Object.assign(element.dataset, { id: row.id, name: row.name });
    if (!held && parent.children[at] !== element) parent.insertBefore(element, parent.children[at]);
    update(element, row);
  });
}

export function showTable(rows, frame) {
  const create = () => {
    const cells = [...document.querySelectorAll("thead th")].map((heading) => make("td", heading.className));
    cells[0].append(make("a"));
    cells[1].append(make("span", "state"));
    cells[4].append(spark());
    cells[10].append(make("button", "forget", "Forget"), make("button", "stop outline"));
    cells[10].className = "number";
    return make("tr", "", ...cells);
  };
  sync($("rows"), rows, create, (line, row) => {
    const [name, state, plant, episodes, learning, reward, rate, error, missed, sweep, buttons] = line.cells;
    line.dataset.state = row.state;
    showLink(name.firstChild, name.firstChild, row);
    state.title = row.reason;
    showState(state.firstChild, row);
    write(plant, `${row.plant} · ${row.learner}`);
    write(episodes, row.operating ? "operation" : `${number(row.episodes)} / ${number(row.target)}`);
    drawSpark(learning.firstChild, row.spark);
    write(reward, number(row.reward));
    write(rate, row.rate_hz ? `${number(row.rate_hz)} Hz` : "–");
    write(error, micros(row.p99_us));
    write(missed, number(row.missed));
    write(sweep, percent(row.sweep_share));
    showButtons(...buttons.children, row, frame);
  });
}

export function showOthers(rows, chosen) {
  $("others").hidden = rows.length < 2;
  const create = () => make("a", "", make("b"), make("div", "", make("span", "state"), spark()));
  sync($("others"), rows, create, (item, row) => {
    showLink(item, item.firstChild, row);
    item.setAttribute("aria-current", row === chosen);
    showState(item.querySelector(".state"), row);
    drawSpark(item.querySelector(".spark"), row.spark);
  });
}

/** [value, count] for each of `values` that some row has. */
function counted(values, valueOf, rows) {
  return values.map((value) => [value, rows.filter((row) => valueOf(row) === value).length]).filter(([, count]) => count);
}

export function showTally(rows, { trouble, closing }, lost) {
  const failures = counted(["silent", "unknown", "offline", "fault", "waiting"], (row) => row.state, rows);
  const rest = counted(["live", "stopped", "finished"], (row) => (isLive(row) && row.state !== "waiting" ? "live" : row.state), rows);
  const pills = [...failures, ...rest].map(([state, count]) => {
    const pill = make("span", "state", `${count} ${state}`);
    pill.dataset.state = state;
    return pill;
  });
  $("tally").replaceChildren(...(rows.length > 1 ? pills : []));
  // Without the broker, there may be robots that this page has never heard of.
  $("stop-all").hidden = closing || (!trouble && rows.every(atRest));

  const words = (counts) => counts.map(([value, count]) => `${count} ${value}`).join(", ");
  const alarm = lost ? "no monitor" : trouble ? "no broker" : words(failures);
  document.title = alarm ? `⚠ ${alarm} · epochq` : rows.length ? `${words(rest)} · epochq` : "epochq";

  const stops = counted(["refused", "waiting", "sent", "confirmed"], (row) => row.stop, rows);
  const unconfirmed = stops.some(([stop]) => stop !== "confirmed");
  showBanner($("stops"), unconfirmed && `Stops: ${words(stops)}. Until its stop is confirmed, a robot may still be moving.`, "silent");
  const shared = [...new Set(rows.filter((row) => row.twins).map((row) => row.name))].join(", ");
  showBanner($("twins"), shared && `Several runs share the name ${shared}. Give each rig a name of its own.`, "silent");
}
