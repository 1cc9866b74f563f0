// The selected face over time: its stacked probabilities, and a named lane for each gesture.

import { createElement, formatPercent, getElement, prepareCanvas, reconcileChildren } from "./dom.js";
import { HISTORY_DURATION_S } from "./history.js";

const laneLabels = new Set(); // a lane stays after its first gesture, so that the others do not move

export function drawTimeline(history, model) {
  const toFraction = (timeS) => Math.min(1 - (history.nowS - timeS) / HISTORY_DURATION_S, 1);
  drawProbabilities(history.getSegments(), model, toFraction);
  drawGestures(history.gestures.filter(({ id }) => id === history.selectedId), toFraction);
}

function drawProbabilities(segments, { labels, colours, rest_label }, toFraction) {
  const canvas = getElement("timeline");
  const { clientWidth: width, clientHeight: height } = canvas;
  const context = prepareCanvas(canvas);
  for (const segment of segments) {
    const xs = segment.map(({ timeS }) => width * toFraction(timeS));
    let tops = segment.map(() => 0);
    for (const [labelIndex, label] of labels.entries()) {
      const bottoms = segment.map(({ face }, index) => tops[index] + height * face.probabilities[label]);
      context.beginPath();
      xs.forEach((x, index) => context.lineTo(x, tops[index]));
      for (let index = xs.length - 1; index >= 0; index--) context.lineTo(xs[index], bottoms[index]);
      context.fillStyle = colours[labelIndex];
      context.globalAlpha = label === rest_label ? 0.25 : 1;
      context.fill();
      tops = bottoms;
    }
  }
}

function drawGestures(gestures, toFraction) {
  for (const { label } of gestures) laneLabels.add(label);
  const createLane = (label) => createElement("div", "lane", [createElement("span", "", [label]), createElement("div", "")]);
  for (const lane of reconcileChildren(getElement("lanes"), [...laneLabels], createLane)) {
    const intervals = gestures
      .filter(({ label }) => label === lane.dataset.key)
      .map(({ startS, endS }) =>
        createElement("div", "", [], {
          right: formatPercent(1 - toFraction(endS)),
          width: formatPercent(toFraction(endS) - toFraction(startS)),
        }),
      );
    lane.lastChild.replaceChildren(...intervals);
  }
}
