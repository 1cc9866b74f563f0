// Messages update the state below, and `render` derives the whole page from it, so nothing stale stays displayed.

import { buildUrl, Connection } from "./connection.js";
import { createElement, getElement, reconcileChildren, setText } from "./dom.js";
import { findFace, History } from "./history.js";
import { drawPreview } from "./preview.js";
import { createReadings } from "./readings.js";
import { drawTimeline } from "./timeline.js";

const STATE_NAMES = { stalled: "waiting for frames", delayed: "picture delayed", offline: "not responding" };
const FINAL_STATES = ["finished", "stopped", "failed"];
const PROMPT_CONFIRMATION_INTERVAL_MS = 300;
const MIN_FRAME_TIMEOUT_S = 1.5;
const FRAME_TIMEOUT_PERIODS = 3;

let model = null;
let updateReadings = null;
let status = { state: "connecting", notes: [], prompt: "" };
let history = new History();
let frame = null;
let image = null;
let frameReceivedMs = 0;
let needsAcknowledgement = false;
let promptConfirmedMs = -Infinity;
let renderRequest = 0;

const getSourceName = () => new URLSearchParams(location.search).get("source") ?? model.sources[0];
const getPinStorageKey = () => `face:${getSourceName() ?? ""}`;

const handlers = {
  labels(message) {
    model = message;
    updateReadings = createReadings(model);
    needsAcknowledgement = true;
    getElement("calibration").hidden = model.rest_label === null;
    getElement("sources").hidden = !model.sources.length;
    reconcileChildren(getElement("sources"), model.sources, (name) => new Option(name, name));
    getElement("sources").value = getSourceName();
  },
  history(message) {
    history = new History(message, JSON.parse(sessionStorage.getItem(getPinStorageKey())));
    frame = null;
  },
  frame(message) {
    needsAcknowledgement ||= message.needsAcknowledgement;
    if (!message.image) return;
    image?.close();
    ({ frame, image } = message);
    frameReceivedMs = performance.now();
    for (const sample of [...message.skipped, frame]) if (!(sample.time_s < history.nowS)) history.addFrame(sample);
  },
  gesture: (message) => history.addGesture(message),
  status(message) {
    if (message.state !== status.state) frameReceivedMs = performance.now();
    status = message;
  },
};

function handleMessage(kind, message) {
  handlers[kind]?.(message);
  requestRender();
}

function handleDisconnect(rejectionReason) {
  if (rejectionReason) status = { state: "refused", notes: [rejectionReason], prompt: "" };
  else if (!FINAL_STATES.includes(status.state)) {
    status = { state: "offline", notes: ["Mien does not answer. This page keeps trying."], prompt: "" };
  }
  requestRender();
}

function requestRender() {
  renderRequest ||= requestAnimationFrame(render);
}

// The server's state, or "delayed" if it is running but no frame has arrived in time.
function getState() {
  const maxFps = Number(new URLSearchParams(location.search).get("fps") ?? Infinity);
  const timeoutS = Math.max(MIN_FRAME_TIMEOUT_S, FRAME_TIMEOUT_PERIODS / Math.min(frame?.fps || Infinity, maxFps));
  return status.state === "running" && performance.now() - frameReceivedMs > 1000 * timeoutS ? "delayed" : status.state;
}

function render() {
  renderRequest = 0;
  const state = getState();
  const currentFrame = state === "running" || state === "finished" ? frame : null;
  document.body.dataset.state = state;
  const fps = state === "running" && frame?.fps;
  setText(getElement("state"), fps ? `${fps.toFixed(fps < 10 ? 1 : 0)} fps` : (STATE_NAMES[state] ?? state));
  const sourceName = model?.sources.length ? "" : (frame?.source ?? "");
  setText(getElement("source"), sourceName + (status.synthetic ? " · synthetic clip" : ""));
  renderNotes(status.notes);
  renderPrompt(status.prompt);
  if (!model) return;
  getElement("stage").hidden = !frame;
  if (frame) drawPreview(image, frame, currentFrame?.faces ?? [], history.selectedId, model);
  renderFace(currentFrame, findFace(currentFrame, history.selectedId), state);
  drawTimeline(history, model);
  // Acknowledging after drawing limits the server to the rate that this browser achieves.
  if (needsAcknowledgement) {
    const width = getElement("stage").clientWidth || getElement("view").clientWidth;
    connection.send({ width_px: Math.max(Math.round(width * devicePixelRatio), 1) });
    needsAcknowledgement = false;
  }
}

function renderNotes(notes) {
  const container = getElement("notes");
  const key = JSON.stringify(notes);
  if (container.dataset.key === key) return;
  container.dataset.key = key;
  container.replaceChildren(...notes.map(createNote));
  if (notes.length && FINAL_STATES.includes(status.state)) scrollTo({ top: 0 });
}

// A command at the end of a note is set apart, and one click selects it.
function createNote(note) {
  const [, text, command] = note.match(/^(.*?: )(mien .*)$/) ?? [];
  if (!command) return createElement("p", "", [note]);
  const words = command.split(/( )/).map((word) => (word === " " ? word : createElement("span", "", [word])));
  return createElement("p", "", [text, createElement("code", "", words)]);
}

// A recording continues only while a page confirms that it shows the prompt.
function renderPrompt(prompt) {
  const element = getElement("prompt");
  const isNew = element.textContent !== prompt;
  setText(element, prompt);
  if (!prompt) return;
  if (isNew) element.scrollIntoView({ block: "nearest" });
  if (performance.now() - promptConfirmedMs >= PROMPT_CONFIRMATION_INTERVAL_MS) {
    promptConfirmedMs = performance.now();
    connection.send({ prompt });
  }
}

function renderFace(currentFrame, face, state) {
  const ids = currentFrame?.faces.map(({ id }) => id) ?? [];
  const placeholder = ids.length ? `#${history.selectedId} is away` : currentFrame ? "no face" : "–";
  setText(getElement("label"), face?.label ?? placeholder);
  setText(getElement("detail"), face ? formatAngles(face) : (!history.hasRecentFace && currentFrame?.hint) || "");
  renderFaceButtons(ids.length ? [...new Set([...ids, history.selectedId])].sort((a, b) => a - b) : []);
  const disabledReason = getCalibrationDisabledReason(face, state);
  getElement("calibrate").disabled = Boolean(disabledReason);
  setText(getElement("calibrate"), face && ids.length > 1 ? `Calibrate #${face.id}` : "Calibrate");
  const captions = { gathering: "Keep your face at rest…", complete: "Calibrated: this face's rest is known." };
  setText(getElement("calibrated"), disabledReason ?? captions[face.calibration] ?? "Press while this face is at rest.");
  updateReadings(face, history, state === "running");
}

function getCalibrationDisabledReason(face, state) {
  if (FINAL_STATES.includes(state)) return "Unavailable: the run has ended.";
  if (state !== "running") return "Unavailable: no frames are arriving.";
  if (!face) return "Unavailable: the face is not in view.";
  return face.calibration === undefined ? "Unavailable for still images." : null;
}

function formatAngles(face) {
  const formatLine = (title, prefix, axes) => {
    const known = axes.filter((axis) => Number.isFinite(face[`${prefix}${axis}_deg`]));
    return known.length ? title + known.map((axis) => `${axis} ${Math.round(face[`${prefix}${axis}_deg`])}°`).join(" · ") : "";
  };
  return `${formatLine("head: ", "", ["yaw", "pitch", "roll"])}\n${formatLine("gaze: ", "gaze_", ["yaw", "pitch"])}`;
}

function renderFaceButtons(ids) {
  const container = getElement("faces");
  const visibleIds = ids.length > 1 || container.contains(document.activeElement) ? ids : [];
  const createButton = (id) => Object.assign(createElement("button", "", [`#${id}`]), { onclick: () => selectFace(id) });
  reconcileChildren(container, visibleIds, createButton).forEach((button, index) => {
    button.ariaPressed = visibleIds[index] === history.selectedId;
  });
}

function selectFace(id) {
  history.pinFace(id);
  sessionStorage.setItem(getPinStorageKey(), id);
  requestRender();
}

getElement("tags").addEventListener("click", ({ target }) => selectFace(Number(target.dataset.key)));
getElement("sources").addEventListener("change", ({ target }) => {
  window.history.replaceState(null, "", buildUrl(location.pathname, { source: target.value }));
  connection.open();
});
// The outcome, or a lost connection, is reported through the socket.
getElement("calibrate").addEventListener("click", () =>
  fetch(buildUrl("calibrate", { id: history.selectedId }), { method: "POST" }).catch(() => {}),
);
addEventListener("resize", requestRender);

const connection = new Connection(handleMessage, handleDisconnect);
connection.open();
