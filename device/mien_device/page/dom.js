// Labels and file names are user input, so they enter the document only as text nodes.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, className, children = [], style = {}) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  return element;
}

// Skips an unchanged text, since a screen reader announces every write to a live region.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Gives `parent` one child for each of `keys`, and returns them. A child whose key remains is neither replaced
// nor moved, so it keeps the focus, a click in progress and selected text. Keys must keep their relative order.
export function reconcileChildren(parent, keys, createChild) {
  const names = keys.map(String);
  for (const child of [...parent.children]) if (!names.includes(child.dataset.key)) child.remove();
  return keys.map((key, index) => {
    if (parent.children[index]?.dataset.key !== names[index]) {
      parent.insertBefore(createChild(key), parent.children[index] ?? null).dataset.key = key;
    }
    return parent.children[index];
  });
}

// Matches the canvas to its displayed size, clears it, and returns a context that draws in CSS pixels.
export function prepareCanvas(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((px) => Math.round(px * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.resetTransform();
  context.clearRect(0, 0, width, height);
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

export const clamp = (value, minimum, maximum) => Math.max(Math.min(value, maximum), minimum);

export const formatPercent = (fraction) => `${100 * clamp(fraction, 0, 1)}%`;
