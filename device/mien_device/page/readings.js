// The expression, actions and gestures of the selected face.

import { createElement, formatPercent, getElement, setText } from "./dom.js";

const MIN_HIGHLIGHT_S = 0.4; // a blink has ended by the time it is reported
const ACTIONS_BY_REGION = { eyes: /^(eye|brow)[A-Z]/, mouth: /^(mouth|jaw)[A-Z]/ };

// Creates the rows for a model, and returns the function that updates them.
export function createReadings({ labels, colours, actions, gestures }) {
  const expressionBars = labels.map((label, index) => createBar(label, [label], { "--colour": colours[index] }));
  for (const { row } of expressionBars) row.append(createElement("span", "value"));
  const actionBars = [...groupBySide(sortActions(actions))].map(([title, names]) => createBar(title, names));
  const chips = gestures.map((name) => createElement("span", "", [name]));
  getElement("probabilities").replaceChildren(...expressionBars.map(({ row }) => row));
  getElement("actions").replaceChildren(...actionBars.map(({ row }) => row));
  getElement("gestures").replaceChildren(...chips);
  getElement("actions-card").hidden = !actions.length;

  return function updateReadings(face, history, isRunning) {
    const occludedRegions = face?.covered ?? [];
    getElement("label").style.color = colours[labels.indexOf(face?.label)] ?? "var(--muted)";
    setText(getElement("covered"), occludedRegions.length ? `${occludedRegions.join(" and ")} covered` : "");
    for (const { title, row, setValues } of expressionBars) {
      setValues(face?.probabilities);
      setText(row.lastChild, face ? `${Math.round(100 * face.probabilities[title])}%` : "");
    }
    for (const { title, row, setValues } of actionBars) {
      const isOccluded = occludedRegions.some((region) => ACTIONS_BY_REGION[region]?.test(title));
      row.classList.toggle("occluded", isOccluded);
      setValues(isOccluded ? undefined : face?.actions);
    }
    const activeLabels = history.gestures
      .filter(({ id, endS }) => isRunning && id === face?.id && endS > history.nowS - MIN_HIGHLIGHT_S)
      .map(({ label }) => label);
    for (const chip of chips) chip.classList.toggle("active", activeLabels.includes(chip.textContent));
  };
}

// Custom gestures, which are in lower case, come first. Alphabetical order then groups the rest by facial region.
function sortActions(names) {
  return [...names].sort((a, b) => /[A-Z]/.test(a) - /[A-Z]/.test(b) || a.localeCompare(b));
}

// Maps a row's title to its actions: eyeBlinkLeft and eyeBlinkRight share the row eyeBlink.
function groupBySide(names) {
  const rows = new Map();
  for (const name of names) {
    const stem = name.replace(/(Left|Right)$/, "");
    const pair = [`${stem}Left`, `${stem}Right`];
    const title = /[A-Z]/.test(stem) ? stem : `${stem}Left/Right`; // "mouth" alone names no action
    if (pair.every((side) => names.includes(side)) && !names.includes(stem)) rows.set(title, pair);
    else rows.set(name, [name]);
  }
  return rows;
}

function createBar(title, names, style) {
  const fills = names.map((name) => Object.assign(createElement("div", ""), { title: name }));
  const tracks = fills.map((fill) => createElement("div", "track", [fill]));
  const row = createElement("div", "bar", [createElement("span", "", [title]), ...tracks], style);
  const setValues = (values) =>
    names.forEach((name, index) => (fills[index].style.width = formatPercent(values?.[name] ?? 0)));
  return { title, row, setValues };
}
