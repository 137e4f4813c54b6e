// Uploads a dropped or selected directory or zip archive.

import { CSRF_TOKEN, capitalize, fetchJson, showToast, startPolling } from "./common.js";
import { createElement, findElement, patchChildren } from "./dom.js";

const POLL_INTERVAL_MS = 2000;
const ACTIVE_STATES = ["waiting", "reading"];
const INTERRUPTION_MESSAGE = "the upload was interrupted; unless the study appears below, nothing was stored";

const progressLine = findElement("#upload-status > p");
/** The server's summary of the last upload, whose `outcomes` follow the analysis of its studies. */
let summary = null;

export function isUploading() {
  return !progressLine.hidden;
}

/** Return all files under a FileSystemEntry, recursively. */
async function listFiles(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const fileLists = [];
  // `readEntries` returns one batch per call, and an empty batch at the end.
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return fileLists.flat();
    fileLists.push(...(await Promise.all(batch.map(listFiles))));
  }
}

function createMessage(text, className) {
  return createElement("p", { class: className }, `${capitalize(text)}.`);
}

function createOutcomeMessage({ outcome, detail }) {
  if (outcome === "declined") return createMessage(`the study was declined: ${detail}`, "warning");
  if (outcome === "failed") return createMessage(`the study could not be read: ${detail}`, "error");
  if (outcome === "queued") return createMessage("the study is being read");
  if (outcome === "done") return createMessage("the study has been read");
  return createMessage("the study is already on the node, so it was not read again", "warning");
}

function showMessages(...messages) {
  patchChildren(findElement("#upload-status > div"), messages);
}

function renderSummary() {
  const { images: imageCount, studies: studyCount, passed_over: skippedCount, faults: warnings, outcomes } = summary;
  const counts = [`received ${imageCount} images of ${studyCount} ${studyCount > 1 ? "studies" : "study"}`];
  if (skippedCount > 0) counts.push(`other files skipped: ${skippedCount}`);
  showMessages(
    createMessage(counts.join("; ")),
    warnings.map((warning) => createMessage(warning, "warning")),
    outcomes.map(createOutcomeMessage),
  );
}

/** An analysis may still decline a study whose headers were accepted. */
async function pollQueuedStudies() {
  for (const entry of summary?.outcomes.filter(({ outcome }) => outcome === "queued") ?? []) {
    const body = { group: "all", search: entry.key };
    const [study] = (await fetchJson("/api/worklist", { body, isPolling: true })).studies;
    if (!summary || !study || ACTIVE_STATES.includes(study.state)) continue;
    Object.assign(entry, { outcome: study.state, detail: study.note });
    renderSummary();
  }
}

function uploadFiles(files) {
  if (isUploading()) return showToast("wait until the current upload has finished");
  const form = new FormData();
  for (const file of files) form.append("file", file, "file");

  const progressBar = progressLine.querySelector("progress");
  // `fetch` does not report upload progress.
  const request = new XMLHttpRequest();
  request.open("POST", "/api/uploads");
  request.setRequestHeader("X-CSRF-Token", CSRF_TOKEN);
  request.responseType = "json";
  request.upload.addEventListener("progress", (event) => {
    progressBar.value = event.loaded / event.total;
  });
  request.addEventListener("loadend", () => {
    progressLine.hidden = true;
    summary = request.status === 200 ? request.response : null;
    if (summary) renderSummary();
    else showMessages(createMessage(request.response?.detail ?? INTERRUPTION_MESSAGE, "error"));
  });
  summary = null;
  showMessages();
  progressLine.hidden = false;
  progressLine.scrollIntoView({ block: "nearest" });
  request.send(form);
}

async function handleDrop(event) {
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  if (items.length === 0) return;
  const fileLists = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? listFiles(entry) : [item.getAsFile()];
  });
  uploadFiles((await Promise.all(fileLists)).flat());
}

for (const input of document.querySelectorAll("#drop input")) {
  input.addEventListener("change", () => {
    uploadFiles([...input.files]);
    input.value = "";
  });
}
for (const eventName of ["dragover", "dragleave", "drop"]) {
  addEventListener(eventName, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", eventName === "dragover");
  });
}
addEventListener("drop", handleDrop);
addEventListener("beforeunload", (event) => {
  if (isUploading()) event.preventDefault();
});
startPolling(pollQueuedStudies, POLL_INTERVAL_MS);
