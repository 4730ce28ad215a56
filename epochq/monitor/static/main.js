// Holds the stream of frames, and chooses between the overview and one controller.

import { post } from "./actions.js";
import { showDetail } from "./detail.js";
import { $, number, write } from "./dom.js";
import { showOthers, showTable, showTally } from "./fleet.js";

const SILENT_AFTER_MS = 3000;

let stream = null;
let deadline = null;

function showTrouble(text, state = "fault") {
  $("trouble").hidden = !text;
  $("trouble").dataset.state = state;
  write($("trouble"), text);
  document.body.classList.toggle("cut-off", Boolean(text) && state === "fault");
}

function expectFrames() {
  clearTimeout(deadline);
  const lost = () => showTrouble("The monitor is not answering. All below is old, and Stop will not work.");
  deadline = setTimeout(lost, SILENT_AFTER_MS);
}

function show({ source, trouble, ignored, closing, fleet, detail }) {
  expectFrames();
  if (closing && !source) {
    clearTimeout(deadline);
    showTrouble("The run is over. This page shows how it ended.", "finished");
  } else showTrouble(trouble && `No broker (${trouble}). All below is old, and a stop must wait for the broker.`);
  write($("source"), source);
  write($("empty"), `No controller has reported yet.${source ? ` Start one with --set telemetry.url=${source}` : ""}`);
  write($("ignored"), ignored ? `${number(ignored)} malformed or surplus messages were ignored.` : "");
  $("empty").hidden = fleet.length > 0;
  $("overview").hidden = !fleet.length || Boolean(detail);
  $("detail").hidden = !detail;
  showTally(fleet);
  if (!detail) return showTable(fleet, Boolean(source));
  showOthers(fleet, detail.name);
  showDetail(fleet.find((row) => row.name === detail.name), detail, Boolean(source));
}

/** A browser allows a server six connections. Hidden tabs give theirs up, so that one is free for Stop. */
function listen() {
  stream?.close();
  clearTimeout(deadline);
  if (document.hidden) return;
  stream = new EventSource(`events?name=${encodeURIComponent(location.hash.slice(1))}`);
  stream.onmessage = (event) => show(JSON.parse(event.data));
  expectFrames();
}

$("stop-all").onclick = () => post("stop", "all");
addEventListener("hashchange", listen);
document.addEventListener("visibilitychange", listen);
listen();
