// The WebSocket to the server. It is open while the tab is visible, and reconnects after any failure.

const TIMEOUT_MS = 3000; // the server sends a heartbeat twice a second
const RETRY_DELAY_MS = 1000;
const LANDMARK_VALUE_COUNT = 2 * 68;

// The page's own query (token, source, fps) applies to every request.
export function buildUrl(path, parameters = {}) {
  const url = new URL(path + location.search, location);
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  return url;
}

export class Connection {
  #socket = null;
  #timer;
  #onMessage;
  #onDisconnect;

  // `onMessage(kind, data)` receives each message; `onDisconnect(reason)` the text of a rejection, or null.
  constructor(onMessage, onDisconnect) {
    this.#onMessage = onMessage;
    this.#onDisconnect = onDisconnect;
    document.addEventListener("visibilitychange", () => this.open());
  }

  open() {
    this.#close();
    if (document.hidden) return; // so that the server encodes nothing, and a recording waits
    const socket = (this.#socket = new WebSocket(buildUrl("socket").href.replace(/^http/, "ws")));
    socket.binaryType = "arraybuffer";
    // Messages are handled in order, although decoding an image is asynchronous.
    let queue = Promise.resolve();
    socket.onmessage = ({ data }) => {
      this.#setTimer(TIMEOUT_MS, () => this.#handleFailure(socket));
      queue = queue
        .then(async () => {
          const [kind, content] = typeof data === "string" ? JSON.parse(data) : ["frame", await decodeFrame(data)];
          if (socket === this.#socket) this.#onMessage(kind, content);
        })
        .catch(reportError);
    };
    socket.onclose = () => queue.then(() => this.#handleFailure(socket));
    this.#setTimer(TIMEOUT_MS, () => this.#handleFailure(socket));
  }

  send(message) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  async #handleFailure(socket) {
    if (socket !== this.#socket) return;
    const isClosed = socket.readyState === WebSocket.CLOSED;
    this.#close();
    const reason = isClosed ? await fetchRejectionReason() : null;
    if (this.#socket) return;
    this.#onDisconnect(reason);
    this.#setTimer(RETRY_DELAY_MS, () => this.open());
  }

  #close() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.#socket = null;
  }

  #setTimer(delayMs, callback) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(callback, delayMs);
  }
}

// The layout is described in viewer.py. `image` is null if the JPEG cannot be decoded.
async function decodeFrame(buffer) {
  let offset = 4 + new DataView(buffer).getUint32(0, true);
  const [frame, skipped, needsAcknowledgement] = JSON.parse(new TextDecoder().decode(buffer.slice(4, offset)));
  for (const face of frame.faces) {
    face.landmarks = new Float32Array(buffer.slice(offset, (offset += 4 * LANDMARK_VALUE_COUNT)));
  }
  const image = await createImageBitmap(new Blob([buffer.slice(offset)], { type: "image/jpeg" })).catch(() => null);
  return { frame, skipped, needsAcknowledgement, image };
}

// A WebSocket does not expose the body of a failed handshake, but the event stream has the same checks.
async function fetchRejectionReason() {
  try {
    const response = await fetch(buildUrl("events"), { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) return await response.text();
    await response.body.cancel();
  } catch {
    // The server is unreachable, which is no rejection.
  }
  return null;
}
