// The buttons that reach a run.

import { atRest, isLive, write } from "./dom.js";

const SAME_PRESS_MS = 3000;
const SAME_PRESS_PX = 8;

let last = null;

/** Gives the monitor's answer, or null if there is none. */
export async function post(action, { name, run = "" }, fields = {}) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, signal: AbortSignal.timeout(3000) };
  const answer = await fetch(`${action}?${new URLSearchParams({ name, run, ...fields })}`, request).catch(() => null);
  if (!answer?.ok && action === "stop") alert(`The stop for ${name} may NOT have been sent: the monitor did not confirm it.`);
  return answer;
}

/** A second click on one spot is meant for the same run, whatever has come to lie there since. */
function press(action, row, click) {
  const again = last && click.detail && click.timeStamp - last.at < SAME_PRESS_MS
    && Math.hypot(click.pageX - last.x, click.pageY - last.y) < SAME_PRESS_PX;
  if (again && last.id !== row.id) return;
  last = { id: row.id, at: click.timeStamp, x: click.pageX, y: click.pageY };
  post(action, row);
}

/** A silent or offline run may only have lost its network, so it can still be asked to stop. */
export function showButtons(forget, stop, row, { source, closing }) {
  forget.hidden = isLive(row) || !source;
  forget.onclick = (click) => press("forget", row, click);
  // Stop keeps its place and its width, so that a second click cannot land on Forget.
  stop.disabled = atRest(row) || closing;
  stop.style.visibility = stop.disabled && row.stop !== "confirmed" ? "hidden" : "";
  stop.dataset.stop = row.stop;
  stop.onclick = (click) => press("stop", row, click);
  write(stop, `Stop ${row.stop}`.trim());
}
