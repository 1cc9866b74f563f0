// The frame with each face's landmarks, box and gaze, drawn at the resolution of the display.

import { getElement, prepareCanvas } from "./dom.js";
import { layOutTags } from "./tags.js";

// Ranges of the 68 iBUG landmarks, as [start, end).
const OPEN_CONTOURS = [[0, 17], [17, 22], [22, 27], [27, 31], [31, 36]];
const EYE_CONTOURS = [[36, 42], [42, 48]];
const CLOSED_CONTOURS = [...EYE_CONTOURS, [48, 60], [60, 68]];
const GAZE_LENGTH = 0.7; // in face widths, for a gaze at right angles to the camera's axis
const RADIANS_PER_DEGREE = Math.PI / 180;

export function drawPreview(image, frame, faces, selectedId, { labels, colours, mirror }) {
  const [frameWidth, frameHeight] = frame.size;
  getElement("view").style.setProperty("--aspect-ratio", frameWidth / frameHeight);
  const canvas = getElement("preview");
  const { clientWidth: width, clientHeight: height } = canvas;
  const scale = width / frameWidth;
  const context = prepareCanvas(canvas);
  if (mirror) context.transform(-1, 0, 0, 1, width, 0);
  context.drawImage(image, 0, 0, width, height);
  context.lineJoin = context.lineCap = "round";

  const tags = faces.map((face) => {
    const colour = colours[labels.indexOf(face.label)];
    const points = Array.from({ length: face.landmarks.length / 2 }, (_, index) =>
      [0, 1].map((axis) => (face.landmarks[2 * index + axis] + 0.5) * scale),
    );
    const bounds = computeBounds(face.box.map((side) => side * scale));
    drawLandmarks(context, points, colour);
    drawCorners(context, bounds, colour);
    if (Number.isFinite(face.gaze_yaw_deg)) drawGaze(context, face, points, scale);
    const centre = (bounds.left + bounds.right) / 2;
    return { face, colour, x: mirror ? width - centre : centre, top: bounds.top, bottom: bounds.bottom };
  });
  layOutTags(tags, selectedId, width, height);
}

// The box bounds the landmarks, which end at the brows, so the margin above is larger.
function computeBounds([x, y, width, height]) {
  const margin = 0.1 * width;
  return { left: x - margin, top: y - 2.5 * margin, right: x + width + margin, bottom: y + height + margin };
}

function drawLandmarks(context, points, colour) {
  const closeContour = ([start, end]) => [...points.slice(start, end), points[start]];
  const polylines = [...OPEN_CONTOURS.map((range) => points.slice(...range)), ...CLOSED_CONTOURS.map(closeContour)];
  strokePolylines(context, polylines, colour, 1.25);
}

function drawCorners(context, { left, top, right, bottom }, colour) {
  const length = (right - left) / 7;
  const polylines = [[left, length], [right, -length]].flatMap(([x, dx]) =>
    [[top, length], [bottom, -length]].map(([y, dy]) => [[x + dx, y], [x, y], [x, y + dy]]),
  );
  strokePolylines(context, polylines, colour, 2);
}

// A ray from each eye. The gaze angles precede the roll, as those of the head do.
function drawGaze(context, face, points, scale) {
  const [yaw, pitch, roll] = [face.gaze_yaw_deg, face.gaze_pitch_deg, face.roll_deg].map((a) => a * RADIANS_PER_DEGREE);
  const length = GAZE_LENGTH * face.box[2] * scale;
  const [x, y] = [length * Math.sin(yaw) * Math.cos(pitch), -length * Math.sin(pitch)];
  const [dx, dy] = [x * Math.cos(roll) - y * Math.sin(roll), x * Math.sin(roll) + y * Math.cos(roll)];
  const rays = EYE_CONTOURS.map(([start, end]) => {
    const centre = [0, 1].map((axis) => points.slice(start, end).reduce((sum, p) => sum + p[axis], 0) / (end - start));
    return [centre, [centre[0] + dx, centre[1] + dy]];
  });
  const tips = rays.map(([, [tipX, tipY]]) => [[tipX, tipY], [tipX + 0.01, tipY]]); // round caps make these dots
  for (const [colour, outlinePx] of [["#0008", 2], ["#fff", 0]]) {
    strokePolylines(context, rays, colour, 1.5 + outlinePx);
    strokePolylines(context, tips, colour, 5 + outlinePx);
  }
}

function strokePolylines(context, polylines, strokeStyle, lineWidth) {
  Object.assign(context, { strokeStyle, lineWidth }).beginPath();
  for (const [first, ...rest] of polylines) {
    context.moveTo(...first);
    for (const point of rest) context.lineTo(...point);
  }
  context.stroke();
}
