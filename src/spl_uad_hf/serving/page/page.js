// Text reaches the page through textContent alone, so a file's name can never become markup.
import { pause, startCamera, takeBurst } from "./camera.js";
import * as words from "./words.js";

const $ = (id) => document.getElementById(id);

const TIMEOUT_MS = 30_000;
const SLOWEST_BYTES_PER_MS = 250;
// A camera needs this long to set its exposure, and the second half of a double press falls within it.
const WARM_UP_MS = 700;

// Aborted by the next step, which stops the camera and keeps a verdict from standing beside the wrong picture.
let step = new AbortController();
let upload = null; // { route, files, name, isFromCamera }
let shown = null; // The pixels that the service judged, and their evidence map.
let waitsForToken = false;
let limits = {};

function say(state, verdict, detail = "", ...buttons) {
  $("result").dataset.state = state;
  $("verdict").textContent = verdict;
  $("detail").textContent = detail;
  for (const id of ["take", "retry", "retake"]) $(id).hidden = !buttons.includes(id);
  if (state !== "empty") $("verdict").parentElement.scrollIntoView({ block: "nearest" });
  if (buttons.length && document.activeElement !== $("evidence")) $(buttons[0]).focus();
}

function stage(visible) {
  for (const id of ["hint", "video", "frame"]) $(id).hidden = id !== visible;
  $("camera").textContent = visible === "video" ? "Stop the camera" : "Use the camera";
}

function nextStep() {
  step.abort();
  step = new AbortController();
  waitsForToken = false;
  return step.signal;
}

function clear() {
  upload = shown = null;
  $("boxes").replaceChildren();
  $("faces").tBodies[0].replaceChildren();
  $("faces").hidden = true;
  $("name").textContent = $("legend").textContent = "";
  stage("hint");
}

function startAgain() {
  const signal = nextStep();
  clear();
  say("empty", "Nothing to judge yet", "Use the camera, or choose a picture or a short video.");
  return signal;
}

// Resolves to { status, row }, or to { problem } where no answer came.
async function call(route, options = {}, numBytes = 0) {
  // In a header, and kept by the field alone: a URL or the browser's storage would leak it.
  const token = $("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : {};
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(), TIMEOUT_MS + numBytes / SLOWEST_BYTES_PER_MS);
  options.signal?.addEventListener("abort", () => request.abort());
  try {
    const response = await fetch(route, { ...options, headers, signal: request.signal });
    const isJson = response.headers.get("content-type") === "application/json";
    return { status: response.status, row: isJson ? await response.json() : null };
  } catch {
    return { problem: request.signal.aborted ? words.TIMED_OUT : words.UNREACHABLE };
  } finally {
    clearTimeout(timer);
  }
}

async function send({ route, files }, signal) {
  const numBytes = files.reduce((sum, file) => sum + file.size, 0);
  if (numBytes > limits.max_upload_mb * 1e6) {
    return { status: 413, problem: `The limit is ${limits.max_upload_mb} MB. Choose a smaller file.` };
  }
  const body = new FormData();
  try {
    // Read here, or a file that is gone would look like a service that is gone.
    for (const file of files) body.append("file", new Blob([await file.arrayBuffer()]));
  } catch {
    return { status: 422, problem: words.UNREADABLE };
  }
  body.append("show", $("evidence").checked ? "evidence" : "picture");
  return signal.aborted ? {} : call(route, { method: "POST", body, signal }, numBytes);
}

async function judge(next) {
  const signal = nextStep();
  if (next !== upload) clear();
  upload = next;
  $("name").textContent = next.name;
  say("waiting", "Judging…");
  const { status, row, problem } = await send(next, signal);
  if (signal.aborted) return;
  clear();
  upload = next;
  $("name").textContent = next.name;
  const retake = next.isFromCamera ? ["retake"] : [];
  if (status === 200 && row?.verdict) {
    noteToken("");
    show(row, retake);
  } else if (status === 401 && row) {
    waitsForToken = true;
    say("error", "Not judged", "This service needs its access token. Enter it above.");
    askForToken();
  } else {
    const retry = status === 413 || status === 422 ? [] : ["retry"];
    say("error", "Not judged", problem ?? words.failure(status, row), ...retry, ...retake);
  }
}

function judgeFile(file) {
  const isVideo = file.type.startsWith("video/") || /\.(mp4|m4v|mov|avi|webm|mkv)$/i.test(file.name);
  judge({ route: isVideo ? "v1/attempt" : "v1/predict", files: [file], name: file.name });
}

function show(row, buttons) {
  shown = row.shown;
  if (shown) {
    // The space is taken before the picture is decoded, so that the verdict is scrolled to where it will stay.
    $("frame").style.setProperty("--shape", shown.width / shown.height);
    showPicture();
    stage("frame");
  }
  if (row.frames_judged > 1) {
    $("name").textContent = `${upload.name}: one of ${row.frames_judged} frames that were judged`;
  }
  row.faces.forEach((face, index) => {
    const state = face.attack_score > row.threshold ? "attack" : "live";
    listFace(face, `${index + 1}: ${state}`, state);
    if (shown) drawBox(face.box, `${index + 1}: ${state}`, state);
  });
  if (row.verdict === "live") say("live", "Live", "No sign of an attack was found.", ...buttons);
  else if (row.verdict === "attack") say("attack", "Attack", words.ATTACKS[row.family], ...buttons);
  else say("no_face", "No face to judge", words.ADVICE[row.reason], ...buttons);
}

function showPicture() {
  const isOn = $("evidence").checked;
  $("picture").src = (isOn && shown.evidence) || shown.picture;
  $("legend").textContent = isOn ? words.legend(shown) : "";
}

function listFace(face, name, state) {
  const line = $("faces").tBodies[0].insertRow();
  line.dataset.state = state;
  line.append(Object.assign(document.createElement("th"), { scope: "row", textContent: name }));
  for (const score of [face.attack_score, face.physical_score, face.digital_score]) {
    line.insertCell().textContent = score === null ? "off" : score.toFixed(3);
  }
  $("faces").hidden = false;
}

function drawBox([x, y, width, height], name, state) {
  const box = Object.assign(document.createElement("div"), { className: "box" });
  box.dataset.state = state;
  Object.assign(box.style, {
    left: `${(100 * x) / shown.width}%`,
    top: `${(100 * y) / shown.height}%`,
    width: `${(100 * width) / shown.width}%`,
    height: `${(100 * height) / shown.height}%`,
  });
  box.append(Object.assign(document.createElement("span"), { textContent: name }));
  $("boxes").append(box);
}

async function useCamera() {
  const signal = startAgain();
  const fail = (name) => {
    startAgain();
    say("error", "The camera is not available", words.CAMERA_FAILURES[name] ?? words.CAMERA_FAILURES.NotReadableError);
  };
  say("waiting", "Starting the camera…", "If the browser asks, allow it.");
  try {
    await startCamera($("video"), signal, () => fail("Ended"));
    if (signal.aborted) return;
    stage("video");
    await pause(WARM_UP_MS);
    if (!signal.aborted) say("ready", "Look at the camera", "Come close, in good light. It takes a second.", "take");
  } catch (error) {
    if (!signal.aborted) fail(error.name);
  }
}

async function takeAttempt() {
  const { signal } = step;
  say("waiting", "Hold still…");
  const files = await takeBurst($("video"), signal, limits.max_frames);
  if (!signal.aborted) judge({ route: "v1/attempt", files, name: "The camera", isFromCamera: true });
}

function noteToken(note, state = "") {
  $("token-note").textContent = note;
  $("token-note").dataset.state = state;
  $("token").setAttribute("aria-invalid", state === "attack");
}

function askForToken() {
  $("token-field").hidden = false;
  noteToken($("token").value.trim() ? "That token is wrong." : "Enter the token that this service was given.", "attack");
  $("token").focus();
  $("token").select();
  $("token-field").scrollIntoView({ block: "nearest" });
}

async function checkToken() {
  noteToken("Checking…");
  const { status, row, problem } = await call("v1/token");
  if (status === 401 && row) return askForToken();
  if (status !== 204) return noteToken(problem ?? words.failure(status, row), "attack");
  noteToken("That token is right.", "live");
  if (waitsForToken) judge(upload);
}

// The second click of a double click, and a key that is held, would undo what the first one did.
function onPress(id, action) {
  $(id).onclick = (event) => event.detail > 1 || action();
  $(id).onkeydown = (event) => void (event.repeat && event.key === "Enter" && event.preventDefault());
}

onPress("choose", () => $("file").click());
onPress("camera", () => {
  const isStarting = $("result").dataset.state === "waiting" && !upload;
  if (!isStarting) ($("video").srcObject ? startAgain : useCamera)();
});
onPress("take", takeAttempt);
onPress("retake", useCamera);
onPress("retry", () => judge(upload));
onPress("use-token", checkToken);
$("token").onkeydown = (event) => void (event.key === "Enter" && checkToken());
$("token").oninput = () => noteToken("");
$("file").onchange = () => {
  const [file] = $("file").files;
  $("file").value = ""; // The same file may be chosen again.
  if (file) judgeFile(file);
};
$("evidence").onchange = () => {
  const isAnswered = $("result").dataset.state !== "waiting";
  if (shown && isAnswered && (!$("evidence").checked || "evidence" in shown)) showPicture();
  else if (upload && (shown || !isAnswered)) judge(upload);
};

const holdsFiles = (event) => event.dataTransfer.types.includes("Files");
document.ondragover = (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  if (!holdsFiles(event)) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  const { files } = event.dataTransfer;
  if (files.length === 1) return judgeFile(files[0]);
  startAgain();
  say("error", "Not judged", "Drop one file at a time.");
};

startAgain();
const { row: health } = await call("healthz");
if (health?.limits) {
  limits = health.limits;
  $("token-field").hidden = !health.needs_token;
  $("switch").hidden = !health.has_evidence;
  $("model").textContent = `Model ${health.model_id}.`;
  if (health.branches.length === 1) $("purpose").textContent = words.PURPOSES[health.branches[0]];
}
