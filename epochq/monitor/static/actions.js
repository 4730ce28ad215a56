// The buttons that reach a controller.

import { hasEnded, write } from "./dom.js";

export async function post(action, name) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, signal: AbortSignal.timeout(3000) };
  const answer = await fetch(`${action}?name=${encodeURIComponent(name)}`, request).catch(() => null);
  if (!answer?.ok && action === "stop") alert(`The stop for ${name} may NOT have been sent: the monitor did not confirm it.`);
}

/** An offline controller may only have lost its network, so it can still be asked to stop. */
export function showButtons(forget, stop, row, onBroker) {
  forget.hidden = !(hasEnded(row) && onBroker);
  forget.onclick = () => post("forget", row.name);
  // Stop keeps its place, so that a second click cannot land on Forget.
  stop.style.visibility = hasEnded(row) && row.state !== "offline" ? "hidden" : "";
  stop.onclick = () => post("stop", row.name);
  write(stop, row.stopping ? "Stop sent" : "Stop");
}
