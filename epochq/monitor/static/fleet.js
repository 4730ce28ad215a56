// Every controller: the overview's table, and the list beside one controller's panels.

import { showButtons } from "./actions.js";
import { $, hasEnded, make, micros, number, percent, showState, write } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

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

function link(name, ...children) {
  return Object.assign(make("a", "", ...children), { href: `#${name}` });
}

/** Elements are kept and updated, so that a click is never lost to a redraw. */
function sync(parent, rows, create, update) {
  const known = new Map([...parent.children].map((child) => [child.dataset.name, child]));
  const names = new Set(rows.map((row) => row.name));
  for (const [name, element] of known) if (!names.has(name)) element.remove();
  rows.forEach((row, at) => {
    const element = known.get(row.name) ?? create(row);
    element.dataset.name = row.name;
    if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
    update(element, row);
  });
}

export function showTable(rows, onBroker) {
  const create = (row) => {
    const cells = [...document.querySelectorAll("thead th")].map((heading) => make("td", heading.className));
    cells[0].append(link(row.name, row.name));
    cells[1].append(make("span", "state"));
    cells[4].append(spark());
    cells[10].append(make("button", "forget", "Forget"), make("button", "stop outline"));
    cells[10].className = "number";
    return make("tr", "", ...cells);
  };
  sync($("rows"), rows, create, (line, row) => {
    const [, state, plant, episodes, learning, reward, rate, error, missed, sweep, buttons] = line.cells;
    line.dataset.state = row.state;
    state.title = row.reason;
    showState(state.firstChild, row);
    write(plant, `${row.plant} · ${row.learner}`);
    write(episodes, `${number(row.episodes)} / ${number(row.target)}`);
    drawSpark(learning.firstChild, row.spark);
    write(reward, number(row.reward));
    write(rate, row.rate_hz ? `${number(row.rate_hz)} Hz` : "–");
    write(error, micros(row.p99_us));
    write(missed, number(row.missed));
    write(sweep, percent(row.sweep_share));
    showButtons(...buttons.children, row, onBroker);
  });
}

export function showOthers(rows, chosen) {
  $("others").hidden = rows.length < 2;
  const create = (row) => link(row.name, make("b", "", row.name), make("div", "", make("span", "state"), spark()));
  sync($("others"), rows, create, (item, row) => {
    item.setAttribute("aria-current", row.name === chosen);
    showState(item.querySelector(".state"), row);
    drawSpark(item.querySelector(".spark"), row.spark);
  });
}

export function showTally(rows) {
  const counts = { silent: 0, live: 0, offline: 0, fault: 0, stopped: 0, finished: 0 };
  for (const row of rows) counts[row.state in counts ? row.state : "live"] += 1;
  const pills = Object.entries(counts).filter(([, count]) => count && rows.length > 1).map(([state, count]) => {
    const pill = make("span", "state", `${count} ${state}`);
    pill.dataset.state = state;
    return pill;
  });
  $("tally").replaceChildren(...pills);
  $("stop-all").hidden = rows.length < 2 || rows.every(hasEnded);
  document.title = counts.silent ? `⚠ ${counts.silent} silent · epochq` : "epochq";
}
