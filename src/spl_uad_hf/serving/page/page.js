// Text reaches the page through textContent alone, so a file's name can never become markup.
const $ = (id) => document.getElementById(id);

const ADVICE = {
  none_found: "No face was found. Look straight at the camera.",
  too_small: "A face is too small. Come closer, with nobody else in the picture.",
  too_dark: "A face is too dark. Find more light.",
  blurred: "A face is blurred. Hold still.",
  no_colour: "A face is grey or oddly coloured. Use a colour picture with no filter.",
  turned: "A face is sideways or upside down. Turn the picture upright.",
};

// Aborted when a newer picture takes its place, so that a verdict never stands beside the wrong picture.
let request = new AbortController();
let refusedFile = null;

function say(state, verdict, detail = "") {
  $("result").dataset.state = state;
  $("verdict").textContent = verdict;
  $("detail").textContent = detail;
}

function stage(shown) {
  for (const id of ["hint", "video", "frame"]) $(id).hidden = id !== shown;
  $("take").hidden = shown !== "video";
  $("camera").textContent = shown === "video" ? "Stop the camera" : "Use the camera";
}

function reset() {
  request.abort();
  request = new AbortController();
  refusedFile = null;
  stopStream($("video").srcObject);
  $("video").srcObject = null;
  URL.revokeObjectURL($("picture").src);
  $("boxes").replaceChildren();
  $("faces").tBodies[0].replaceChildren();
  $("faces").hidden = true;
  $("name").textContent = "";
  $("hint").textContent = "Drop a picture here";
  stage("hint");
  return request.signal;
}

async function judge(file) {
  const signal = reset();
  $("name").textContent = file.name;
  say("waiting", "Judging…");
  const [answer, isShown] = await Promise.all([ask(file, signal), preview(file)]);
  if (signal.aborted) return;
  if (!isShown) $("hint").textContent = "This browser cannot show the file";
  stage(isShown ? "frame" : "hint");
  if (answer.status === 401) {
    refusedFile = file;
    say("error", "Not judged", "Enter this service's access token, and press Enter.");
    $("token-field").hidden = false;
    $("token").focus();
    return;
  }
  show(answer.row, isShown);
  $("result").scrollIntoView({ block: "nearest" });
}

async function ask(file, signal) {
  const body = new FormData();
  body.append("file", file);
  // In a header, and kept by the field alone: a URL or the browser's storage would leak it.
  const token = $("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : {};
  try {
    const response = await fetch("v1/predict", { method: "POST", body, headers, signal });
    return { status: response.status, row: await response.json() };
  } catch {
    return { row: { verdict: "error", error: "the service did not answer, or the file cannot be read", faces: [] } };
  }
}

function preview(file) {
  $("picture").src = URL.createObjectURL(file);
  return $("picture").decode().then(() => true, () => false);
}

function show(row, isShown) {
  if (row.verdict === "live") say("live", "Live", "No sign of an attack was found.");
  else if (row.verdict === "attack") say("attack", "Attack", `The ${row.family} branch scored highest.`);
  else if (row.verdict === "no_face") say("no_face", "No face to judge", ADVICE[row.reason]);
  else say("error", "Not judged", `Cause: ${row.error}.`);
  (row.faces ?? []).forEach((face, index) => {
    const state = face.attack_score > row.threshold ? "attack" : "live";
    listFace(face, `${index + 1}: ${state}`, state);
    if (isShown) drawBox(face.box, `${index + 1}: ${state}`, state);
  });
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
  const { naturalWidth, naturalHeight } = $("picture");
  const box = Object.assign(document.createElement("div"), { className: "box" });
  box.dataset.state = state;
  Object.assign(box.style, {
    left: `${(100 * x) / naturalWidth}%`,
    top: `${(100 * y) / naturalHeight}%`,
    width: `${(100 * width) / naturalWidth}%`,
    height: `${(100 * height) / naturalHeight}%`,
  });
  box.append(Object.assign(document.createElement("span"), { textContent: name }));
  $("boxes").append(box);
}

async function toggleCamera() {
  const wasOn = $("video").srcObject !== null;
  const signal = reset();
  say("empty", "No picture yet", "Choose one, drop one, or take one with the camera.");
  if (wasOn) return;
  try {
    if (!navigator.mediaDevices) throw new Error("browsers allow it only on localhost or over HTTPS");
    const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user", width: 1280 } });
    if (signal.aborted) return stopStream(stream);
    $("video").srcObject = stream;
    await $("video").play();
    stage("video");
    $("take").focus();
  } catch (error) {
    if (!signal.aborted) say("error", "The camera is not available", `Cause: ${error.message}.`);
  }
}

function stopStream(stream) {
  stream?.getTracks().forEach((track) => track.stop());
}

function takePicture() {
  const { videoWidth: width, videoHeight: height } = $("video");
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").drawImage($("video"), 0, 0);
  $("camera").focus();
  canvas.toBlob((blob) => judge(new File([blob], "camera.jpg", { type: blob.type })), "image/jpeg", 0.95);
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  const [file] = $("file").files;
  $("file").value = ""; // The same file may be chosen again.
  if (file) judge(file);
};
$("camera").onclick = toggleCamera;
$("take").onclick = takePicture;
$("token").onkeydown = (event) => {
  if (event.key === "Enter" && refusedFile) judge(refusedFile);
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const { files } = event.dataTransfer;
  if (files.length === 1) return judge(files[0]);
  reset();
  say("error", "Not judged", "Drop one picture file at a time.");
};

$("token-field").hidden = !(await (await fetch("healthz")).json()).needs_token;
