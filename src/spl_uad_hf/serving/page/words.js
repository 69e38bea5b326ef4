// What the page tells a person, for each answer and each failure.

export const ADVICE = {
  none_found: "No face was found. Look straight at the camera, with your whole face in view.",
  too_small: "Come closer, with nobody else in the picture. A face is too small.",
  too_dark: "Find more light, and face it. A face is too dark.",
  blurred: "Hold still, and wipe the lens. A face is blurred.",
  no_colour: "Use a colour picture with no filter. A face is grey or oddly coloured.",
  turned: "Hold the camera upright, or turn the picture. A face is sideways or upside down.",
  too_few_frames: "Hold still, and keep your face in view for a whole second. Too few frames showed it clearly.",
};

export const ATTACKS = {
  physical: "This looks like a print, a screen or a mask.",
  digital: "This looks like a swapped or generated face.",
};

export const PURPOSES = {
  physical: "This looks for prints, screens and masks. It does not look for swapped or generated faces.",
  digital: "This looks for swapped or generated faces. It does not look for prints, screens or masks.",
};

export function legend({ note, attack_type: type }) {
  const colours = "Blue marks signs of a print or a screen, and magenta signs of a swapped or generated face.";
  return note ?? (type ? `${colours} As a hint, the closest kind is “${type.replaceAll("_", " ")}”.` : colours);
}

const NO_CAMERA = "No camera was found. Plug one in and try again, or choose a file.";
export const CAMERA_FAILURES = {
  Insecure: "Browsers allow the camera only over HTTPS or on localhost. Open the page that way, or choose a file.",
  NotAllowedError: "This page may not use the camera. Allow it in the settings beside the address, and try again.",
  NotFoundError: NO_CAMERA,
  OverconstrainedError: NO_CAMERA,
  NotReadableError: "The camera did not start. Close other programs that use it, and try again.",
  Ended: "The camera was unplugged or switched off. Connect it, and try again.",
};

export const TIMED_OUT = "The service did not answer in time. It may be overloaded or paused. Try again in a moment.";
export const UNREACHABLE = "The service cannot be reached. Check your connection and that it is running, and try again.";
export const UNREADABLE = "The file cannot be read. It may have been moved, or be a folder. Choose it again.";

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

// A proxy answers with a page of its own, which has no row.
export function failure(status, row) {
  if (status === 503 && row) return "The service is busy. Try again in a moment.";
  if (row?.error) return sentence(row.error);
  if (status === 413) return "A proxy before the service refused the upload as too large. Choose a smaller file.";
  if (status === 504) return TIMED_OUT;
  if (status === 502 || status === 503) return "The service behind the proxy is not running. Try again in a moment.";
  return `Something other than the service answered, with status ${status}. Reload the page, and try again.`;
}
