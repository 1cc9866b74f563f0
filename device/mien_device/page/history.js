// The recent frames and gestures of the source, and the selection of the face that the page displays.

export const HISTORY_DURATION_S = 15;
const MIN_SAMPLE_INTERVAL_S = 1 / 40;
const ABSENCE_TIMEOUT_S = 1.5;

export const findFace = (frame, id) => frame?.faces.find((face) => face.id === id);

const findLargestFace = (faces) => [...faces].sort((a, b) => b.box[2] - a.box[2])[0];

export class History {
  frames = [];
  gestures = []; // {id, label, startS, endS}; endS is Infinity while the gesture is active
  selectedId = null;
  #pinnedId; // the user's choice, or null

  constructor({ frames = [], gestures = [] } = {}, pinnedId = null) {
    this.#pinnedId = pinnedId;
    gestures.forEach((event) => this.addGesture(event));
    frames.forEach((frame) => this.addFrame(frame));
  }

  get nowS() {
    return this.frames.at(-1)?.time_s ?? 0;
  }

  get hasRecentFace() {
    return this.frames.some((frame) => frame.faces.length && this.nowS - frame.time_s <= ABSENCE_TIMEOUT_S);
  }

  addFrame(frame) {
    if (this.nowS - this.frames.at(-2)?.time_s < MIN_SAMPLE_INTERVAL_S) this.frames.pop();
    this.frames.push(frame);
    while (this.frames[1]?.time_s < this.nowS - HISTORY_DURATION_S) this.frames.shift();
    this.gestures = this.gestures.filter(({ endS }) => endS > this.nowS - HISTORY_DURATION_S);
    this.#updateSelection();
  }

  addGesture({ id, label, kind, time_s, duration_s }) {
    this.gestures = this.gestures.filter((other) => other.id !== id || other.label !== label || other.endS < Infinity);
    this.gestures.push({ id, label, startS: time_s - duration_s, endS: kind === "ended" ? time_s : Infinity });
  }

  pinFace(id) {
    this.#pinnedId = this.selectedId = id;
  }

  // The uninterrupted segments of the selected face's track, each a list of {timeS, face}.
  getSegments() {
    const stepsS = this.frames.slice(1).map((frame, index) => frame.time_s - this.frames[index].time_s);
    const maxStepS = Math.max(1, 2.5 * (stepsS.sort((a, b) => a - b)[(stepsS.length - 1) >> 1] ?? 0));
    const segments = [[]];
    for (const frame of this.frames) {
      const face = findFace(frame, this.selectedId);
      const previous = segments.at(-1).at(-1);
      if (previous && (!face || frame.time_s - previous.timeS > maxStepS)) segments.push([]);
      if (face) segments.at(-1).push({ face, timeS: frame.time_s });
    }
    return segments;
  }

  // While the selected face is absent, a face that was never in view together with it replaces it at once: it is
  // probably the same person with a new id. A bystander does so only after a timeout, which is long if the user
  // has chosen a face.
  #updateSelection() {
    const current = this.frames.at(-1);
    if (findFace(current, this.#pinnedId)) this.selectedId = this.#pinnedId;
    if (findFace(current, this.selectedId)) return;
    const selectedFrames = this.frames.filter((frame) => findFace(frame, this.selectedId));
    const isPinnedInHistory = this.frames.some((frame) => findFace(frame, this.#pinnedId));
    const timeoutS = isPinnedInHistory ? HISTORY_DURATION_S : ABSENCE_TIMEOUT_S;
    const isExpired = this.nowS - (selectedFrames.at(-1)?.time_s ?? -Infinity) > timeoutS;
    const isNew = ({ id }) => !selectedFrames.some((frame) => findFace(frame, id));
    this.selectedId = findLargestFace(isExpired ? current.faces : current.faces.filter(isNew))?.id ?? this.selectedId;
  }
}
