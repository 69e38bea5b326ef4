// The camera, and an attempt: a burst of frames over one second.

const NUM_FRAMES = 6;
const DURATION_MS = 1000;

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// The camera is on until the signal aborts, even where that happens while the browser still asks for permission.
export async function startCamera(video, signal, onEnded) {
  if (!navigator.mediaDevices) throw new DOMException("", "Insecure");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user", width: 1280 } });
  const [track] = stream.getVideoTracks();
  if (signal.aborted) return track.stop();
  signal.addEventListener("abort", () => {
    track.stop();
    video.srcObject = null;
  });
  track.onended = onEnded;
  video.srcObject = stream;
  await video.play();
}

export async function takeBurst(video, signal, maxFrames = NUM_FRAMES) {
  const count = Math.min(NUM_FRAMES, maxFrames);
  const frames = [];
  while (frames.length < count && !signal.aborted) {
    const canvas = Object.assign(document.createElement("canvas"), { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d").drawImage(video, 0, 0);
    frames.push(new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.95)));
    if (frames.length < count) await pause(DURATION_MS / (count - 1));
  }
  return Promise.all(frames);
}
