// The label beside each face. Tags are document text, so they are legible at any size and never mirrored.

import { clamp, createElement, getElement, reconcileChildren, setText } from "./dom.js";

const GAP_PX = 2;

// Each of `tags` is {face, colour, x, top, bottom}, in CSS pixels of an image of `width` × `height`. Tags never
// overlap: one goes above its face or below it, is shortened to the id if neither is free, and then moves outward.
export function layOutTags(tags, selectedId, width, height) {
  const ids = tags.map(({ face }) => face.id);
  const elements = reconcileChildren(getElement("tags"), ids, () => createElement("span", "tag"));
  const occupied = [];
  const isFree = (box) =>
    occupied.every(
      (other) =>
        box.x >= other.x + other.width + GAP_PX ||
        other.x >= box.x + box.width + GAP_PX ||
        Math.abs(box.y - other.y) >= box.height,
    );

  function placeTag(element, text, { x, top, bottom }, rowCount) {
    setText(element, text);
    const size = { width: element.offsetWidth, height: element.offsetHeight };
    const offsets = Array.from({ length: rowCount }, (_, row) => GAP_PX + row * (size.height + GAP_PX));
    const box = offsets
      .flatMap((offset) => [top - size.height - offset, bottom + offset])
      .map((y) => ({ ...size, x: clamp(x - size.width / 2, 0, width - size.width), y: clamp(y, 0, height - size.height) }))
      .find(isFree);
    if (box) {
      occupied.push(box);
      element.style.translate = `${box.x}px ${box.y}px`;
    }
    return Boolean(box);
  }

  const isSelected = (index) => ids[index] === selectedId;
  for (const index of [...tags.keys()].sort((a, b) => isSelected(b) - isSelected(a))) {
    const [tag, element] = [tags[index], elements[index]];
    const { id, label } = tag.face;
    const isPlaced =
      placeTag(element, tags.length > 1 ? `#${id} ${label}` : label, tag, 1) || placeTag(element, `#${id}`, tag, 4);
    Object.assign(element.style, { background: tag.colour, visibility: isPlaced ? "" : "hidden" });
    element.classList.toggle("selected", tags.length > 1 && isSelected(index));
  }
}
