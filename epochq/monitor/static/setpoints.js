// A line for each setpoint: its value, a field to change it if the run allows that, and whether it is in reach.

import { post } from "./actions.js";
import { $, isLive, make, showBanner, write } from "./dom.js";

let shown = { described: "", lines: [] };

function line({ name, low, high }, row) {
  const [value, answer, warning] = [make("b"), make("span", "answer"), make("p", "banner")];
  const field = Object.assign(make("input"), { type: "number", min: low, max: high, step: "any", required: true });
  Object.assign(field, { placeholder: `${low} to ${high}`, ariaLabel: `New setpoint for ${name}` });
  const controls = make("fieldset", "", field, make("button", "", "Set"));
  const form = make("form", "", make("span", "", `${name} setpoint `, value), controls, answer, warning);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const reply = await post("setpoint", row, { sensor: name, value: field.value });
    write(answer, !reply ? "The monitor did not answer." : reply.ok ? "" : `Refused: ${await reply.text()}.`);
    if (reply?.ok) field.value = "";
  };
  return { form, value, controls, warning };
}

/** The lines are kept from frame to frame, so that what is being typed is not lost. */
export function showSetpoints(row, status) {
  const described = JSON.stringify([row.id, status.setpoints.map(({ name, low, high }) => [name, low, high])]);
  if (described !== shown.described) {
    shown = { described, lines: status.setpoints.map((setpoint) => line(setpoint, row)) };
    $("setpoints").replaceChildren(...shown.lines.map(({ form }) => form));
  }
  status.setpoints.forEach((setpoint, at) => {
    const { value, controls, warning } = shown.lines[at];
    write(value, setpoint.value == null ? "–" : String(Number(setpoint.value.toPrecision(6))));
    controls.hidden = !status.remote_setpoints;
    controls.disabled = !isLive(row);
    showBanner(warning, setpoint.unreachable && `Warning: ${setpoint.unreachable}.`, "silent");
  });
  $("setpoints-off").hidden = !status.operating || status.remote_setpoints || !status.setpoints.length;
}
