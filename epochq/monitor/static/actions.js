// The buttons that reach a controller.

import { hasEnded, write } from "./dom.js";

export async function post(action, name) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, signal: AbortSignal.timeout(3000) };
  const answer = await fetch(`${action}?name=${encodeURIComponent(name)}`, request).catch(() => null);
  if (!answer?.ok && action === "stop") alert(`The stop for ${name} may NOT have been sent: the monitor did not confirm it.`);
}

/** A live run's button stops it. An ended run's button clears it from the broker. */
export function showButton(button, row, onBroker) {
  const ended = hasEnded(row);
  // A second click on Stop must not land on Forget, and wipe the record of why the run ended.
  if (!ended) button.liveAt = performance.now();
  button.hidden = ended && (!onBroker || performance.now() - button.liveAt < 3000);
  button.classList.toggle("ended", ended);
  write(button, ended ? "Forget" : row.stopping ? "Stopping…" : "Stop");
  button.onclick = () => post(ended ? "forget" : "stop", row.name);
}
