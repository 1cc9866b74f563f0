// Print the faces in an image, one line of JSON each, with pipeline.onnx and onnxruntime-web. Mien is not needed.
//
//     mien export --format onnx --out exported
//     npm install
//     node analyze.js exported photo.jpg
//
// `analyzeImage` also runs in a browser; take the grey pixels from a canvas there.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { InferenceSession, Tensor } from "onnxruntime-web";
import sharp from "sharp";

/** Return the faces in `pixels`, a Uint8Array of `height` rows of `width` grey values. */
async function analyzeImage(session, { labels, actions }, { pixels, width, height }) {
  const outputs = await session.run({ image: new Tensor("uint8", pixels, [height, width]) });
  return Array.from(outputs.scores.data, (score, faceIndex) => {
    const getRow = ({ data, dims: [, length] }) => [...data.subarray(faceIndex * length, (faceIndex + 1) * length)];
    const probabilities = getRow(outputs.probabilities);
    const [yaw_deg, pitch_deg, roll_deg] = getRow(outputs.poses_deg);
    return {
      box: getRow(outputs.boxes),
      score,
      yaw_deg,
      pitch_deg,
      roll_deg,
      label: labels[probabilities.indexOf(Math.max(...probabilities))],
      actions: Object.fromEntries(getRow(outputs.actions).map((intensity, index) => [actions[index], intensity])),
    };
  });
}

/** Decode an image, upright, with the BT.601 luma that Mien was trained on. */
async function readGreyImage(path) {
  const decoder = sharp(path, { autoOrient: true }).removeAlpha().toColourspace("srgb").raw();
  const { data: rgb, info: { width, height } } = await decoder.toBuffer({ resolveWithObject: true });
  const pixels = new Uint8Array(width * height).map((_, index) =>
    Math.round(0.299 * rgb[3 * index] + 0.587 * rgb[3 * index + 1] + 0.114 * rgb[3 * index + 2]),
  );
  return { pixels, width, height };
}

const [exportDirectory, imagePath] = process.argv.slice(2);
if (imagePath === undefined) {
  console.error("usage: node analyze.js EXPORT_DIRECTORY IMAGE");
  process.exit(2);
}
try {
  const description = JSON.parse(await readFile(join(exportDirectory, "model.json"), "utf8"));
  const image = await readGreyImage(imagePath);
  const session = await InferenceSession.create(await readFile(join(exportDirectory, "pipeline.onnx")));
  for (const face of await analyzeImage(session, description, image)) console.log(JSON.stringify(face));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
