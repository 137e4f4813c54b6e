// The worklist page: queries the studies, and renders one table row for each.

import { capitalize, createCategoryBadge, fetchJson, roles, showToast, startPolling, vocabulary } from "./common.js";
import { createElement, findElement, patchChildren } from "./dom.js";
import { isUploading } from "./upload.js";

const POLL_INTERVAL_MS = 2000;
const INITIAL_ROW_LIMIT = 100;
const ROW_LIMIT_INCREMENT = 200;
const RETRY_LABELS_BY_STATE = { waiting: "Read now", failed: "Retry", declined: "Retry", dismissed: "Retry" };

const QUERY_STORAGE_KEY = "worklist query";
const SCROLL_STORAGE_KEY = "worklist scroll position";

// The query is kept per tab, and not in the URL, so that names stay out of the browser's history and proxy logs.
const savedQuery = JSON.parse(sessionStorage.getItem(QUERY_STORAGE_KEY));
const query = { group: "to read", search: "", limit: INITIAL_ROW_LIMIT, ...savedQuery };
let latestRequestId = 0;

/** Fetch and render the worklist, unless a later request has superseded this one. */
async function loadWorklist({ isPolling = false } = {}) {
  const requestId = ++latestRequestId;
  const worklist = await fetchJson("/api/worklist", { body: query, isPolling });
  if (requestId === latestRequestId) renderWorklist(worklist);
}

function updateQuery(changes) {
  Object.assign(query, changes);
  sessionStorage.setItem(QUERY_STORAGE_KEY, JSON.stringify(query));
  return loadWorklist();
}

function renderWorklist({ counts, studies }) {
  for (const button of findElement("#groups").children) {
    button.ariaPressed = button.value === query.group;
    button.lastChild.textContent = counts[button.value];
    button.classList.toggle("error", button.value === "problems" && counts.problems > 0);
  }
  patchChildren(findElement("#worklist tbody"), studies.map(createStudyRow));
  findElement("#empty").hidden = studies.length > 0;
  findElement("#more").hidden = studies.length >= counts[query.group];
}

function createStudyRow(study) {
  const caseUrl = `/studies/${study.key}`;
  const patientName = study.patient_name || "No name";
  const cellContents = [
    createCategoryCell(study),
    study.has_case ? createElement("a", { href: caseUrl }, patientName) : patientName,
    study.patient_id,
    study.accession,
    `${study.modality} ${study.date}`,
    createStateCell(study),
    createActionButtons(study),
  ];
  function onclick(event) {
    if (!study.has_case || event.target.closest("button")) return;
    // Leaving the page would interrupt the upload.
    if (isUploading()) {
      event.preventDefault();
      open(caseUrl);
    } else if (!event.target.closest("a")) location.assign(caseUrl);
  }
  const cells = cellContents.map((content) => createElement("td", {}, content));
  return createElement("tr", { key: study.key, class: study.has_case && "clickable", onclick }, cells);
}

function createCategoryCell(study) {
  if (!study.has_case) return null;
  const { category, worst: highestPossibleCategory } = study;
  const isUncertain = highestPossibleCategory && highestPossibleCategory !== category;
  return [
    category ? createCategoryBadge(category) : "Nothing marked",
    isUncertain && createElement("span", { class: "dim" }, ` · could be ${highestPossibleCategory}`),
    study.suspects_tumour_in_vein && createElement("div", { class: "error" }, "Suspected tumour in vein"),
  ];
}

function formatState(study) {
  if (study.state !== "done") return capitalize(study.state);
  if (!study.signed_by) return "Provisional";
  return study.awaits_reader ? `Reopened; was signed by ${study.signed_by}` : `Signed by ${study.signed_by}`;
}

function createPhaseIndicator([phase, isReceived]) {
  const label = vocabulary.phases[phase] ?? phase;
  if (isReceived) return createElement("span", { class: "phase" }, `✓ ${label}`);
  return createElement("span", { class: "phase warning" }, `✗ ${label}`);
}

function createStateCell(study) {
  const showsNote = study.note && study.state !== "reading";
  return [
    createElement("span", { class: study.state === "failed" && "error" }, formatState(study)),
    study.state === "waiting" && Object.entries(study.phases ?? {}).map(createPhaseIndicator),
    showsNote && createElement("div", { class: "dim" }, capitalize(study.note)),
    study.undelivered.map((failure) => createElement("div", { class: "error" }, `Not delivered to ${failure}`)),
    study.problems.map((problem) => createElement("div", { class: "error" }, capitalize(problem))),
    study.has_mask_offer && createElement("div", { class: "warning" }, "A SEG is waiting to be accepted"),
  ];
}

function createActionButtons(study) {
  function createButton(label, action, confirmation) {
    async function onclick() {
      await fetchJson(`/api/studies/${study.key}/${action}`, { body: {} });
      showToast(confirmation, { isError: false });
      await loadWorklist();
    }
    return createElement("button", { key: action, onclick }, label);
  }
  const retryLabel = RETRY_LABELS_BY_STATE[study.state];
  const isAdmin = roles.includes("admin");
  const canResend = isAdmin && (study.state === "done" || study.undelivered.length > 0);
  return [
    retryLabel && createButton(retryLabel, "retry", "It will be read"),
    canResend && createButton("Resend", "resend", "It will be sent again"),
    isAdmin && study.problems.length > 0 && createButton("Acknowledge", "acknowledge", "It was acknowledged"),
    isAdmin && createElement("button", { key: "delete", onclick: () => confirmDeletion(study) }, "Delete"),
  ];
}

async function confirmDeletion(study) {
  const dialog = findElement("#delete-study");
  const details = [study.patient_name, study.patient_id, study.accession, `${study.modality} ${study.date}`];
  dialog.querySelector("strong").textContent = details.filter(Boolean).join(" · ");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "delete") return;
  const summary = await fetchJson(`/api/studies/${study.key}/delete`, { body: {} });
  const messages = ["the study was deleted"];
  if (summary.destination_names.length > 0) messages.push(`its results are still in ${summary.destination_names}`);
  if (summary.dependent_count > 0) messages.push(`later studies to be read again: ${summary.dependent_count}`);
  showToast(messages.join("; "), { isError: false });
  await loadWorklist();
}

for (const button of findElement("#groups").children) {
  button.addEventListener("click", () => updateQuery({ group: button.value }));
}
findElement("#search").addEventListener("input", (event) => updateQuery({ search: event.target.value }));
findElement("#more").addEventListener("click", () => updateQuery({ limit: query.limit + ROW_LIMIT_INCREMENT }));
addEventListener("pagehide", () => sessionStorage.setItem(SCROLL_STORAGE_KEY, findElement("main").scrollTop));
findElement("#search").value = query.search;
startPolling(() => loadWorklist({ isPolling: true }), POLL_INTERVAL_MS);
await loadWorklist();
findElement("main").scrollTop = Number(sessionStorage.getItem(SCROLL_STORAGE_KEY));
