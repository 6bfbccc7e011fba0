// A terminal in a job, over a tunnel. core/frames.py describes the frames.

import { Terminal } from "./vendor/xterm-6.0.0.min.js";
import { FitAddon } from "./vendor/xterm-addon-fit-0.11.0.min.js";

const [OPEN, INPUT, RESIZE, READY, OUTPUT, EXIT, PROBLEM] = [0, 1, 3, 5, 6, 9, 10];
const INPUT_BYTES = 64 * 1024;
// A browser cannot stop reading a WebSocket, so output that outruns the screen is dropped.
const BACKLOG_BYTES = 4 * 1024 * 1024;
const RETRY_MS = 1000;

const panel = document.getElementById("terminal");
const say = (text) => (panel.querySelector("[role=status]").textContent = text);
const encode = (text) => new TextEncoder().encode(text);

// The security policy bars the <style> elements and style attributes that xterm.js writes.
// It allows the same rules through the object model.
const createElement = document.createElement.bind(document);
document.createElement = (tag, options) => {
  if (tag !== "style") return createElement(tag, options);
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets.push(sheet);
  const set = (rules) => sheet.replaceSync(rules);
  return Object.defineProperty(createElement("template"), "textContent", { set });
};
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

const terminal = new Terminal({
  fontFamily: getComputedStyle(panel).getPropertyValue("--mono"),
  fontSize: 13,
  scrollback: 10_000,
  theme: { background: "#10141b", foreground: "#d7dce5" },
});
const fit = new FitAddon();
terminal.loadAddon(fit);

let socket = null;
let offset = null; // how much of an attached terminal's output is on the screen
let backlog = 0;

function send(kind, data) {
  const bytes = data instanceof Uint8Array ? data : encode(JSON.stringify(data));
  if (socket?.readyState === WebSocket.OPEN) socket.send(Uint8Array.of(kind, ...bytes));
}

function type(bytes) {
  for (let at = 0; at < bytes.length; at += INPUT_BYTES) send(INPUT, bytes.subarray(at, at + INPUT_BYTES));
}

const size = () => ({ rows: terminal.rows, columns: terminal.cols });
terminal.onData((text) => type(encode(text)));
terminal.onBinary((text) => type(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
terminal.onResize(() => send(RESIZE, size()));

function show(bytes) {
  offset += bytes.length;
  if (backlog > BACKLOG_BYTES) return say("Some output came too fast to be shown.");
  backlog += bytes.length;
  terminal.write(bytes, () => (backlog -= bytes.length));
}

// A browser does not say why a WebSocket was refused, but a plain GET gets the same answer.
async function refusal(address) {
  const reply = await fetch(address).catch(() => null);
  if (reply?.status === 426) return null;
  const message = (await reply?.json().catch(() => null))?.error?.message ?? "The server cannot be reached.";
  return { message, passing: !reply || reply.status >= 500 };
}

// Resolves with how it ended.
function converse(address, attaches) {
  return new Promise((resolve) => {
    socket = new WebSocket(address.replace(/^http/, "ws"));
    socket.binaryType = "arraybuffer";
    let closing = "A WebSocket could not be opened. A proxy in front of the server must pass them on.";
    socket.onopen = () => {
      closing = "The connection was cut.";
      send(OPEN, { window: size(), ...(attaches ? { offset } : { env: { TERM: "xterm-256color" } }) });
    };
    socket.onclose = () => resolve({ message: closing, passing: true });
    socket.onmessage = ({ data }) => {
      const [kind, bytes] = [new Uint8Array(data)[0], new Uint8Array(data, 1)];
      if (kind === OUTPUT) return show(bytes);
      const said = JSON.parse(new TextDecoder().decode(bytes));
      if (kind === READY) {
        offset = said.offset ?? 0;
        say(attaches ? "Attached. Leaving this page leaves it running." : "Connected. Leaving this page ends it.");
      }
      if (kind === PROBLEM) resolve(said);
      if (kind === EXIT) {
        resolve({ message: said.signal ? `Ended by signal ${said.signal}.` : `Exited with code ${said.exit_code ?? 0}.` });
      }
    };
  });
}

let isOpen = false;

export async function open({ tunnel, purpose }) {
  panel.hidden = false;
  if (!terminal.element) {
    terminal.open(panel.querySelector(".screen"));
    new ResizeObserver(() => fit.fit()).observe(terminal.element.parentElement);
    fit.fit();
  }
  terminal.focus();
  if (isOpen) return;
  isOpen = true;
  const [address, attaches] = [new URL(tunnel, location).href, purpose === "attach"];
  say("Connecting…");
  for (;;) {
    const ending = (await refusal(address)) ?? (await converse(address, attaches));
    if (socket) socket.onmessage = null;
    socket?.close();
    // Only an interactive job's terminal outlives its connection.
    const again = attaches && ending.passing;
    say(again ? `${ending.message} Trying again…` : ending.message);
    if (!again) break;
    await new Promise((wake) => setTimeout(wake, RETRY_MS));
  }
  isOpen = false;
}
