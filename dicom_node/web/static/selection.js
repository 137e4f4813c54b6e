// The viewer of the CT and MRI case page, and which observation, feature and tool are selected in it.

import { LIVER_NUMBER, manifest, state } from "./case-state.js";
import { findElement } from "./dom.js";
import { Viewer } from "./viewer.js";

export const DEFAULT_TOOL = "window";
const MIN_OBSERVATION_FIELD_MM = 150;
const FIELD_TO_DIAMETER_RATIO = 2.5;
const TOOLS_WITH_TARGET = ["brush", "erase", "refine", "split", "merge"];

export const viewer = new Viewer(findElement("#panes"), manifest);
/** `number` is null if nothing is selected. A "change" event follows every change. */
export const selection = Object.assign(new EventTarget(), { number: null, featureName: null });

const displayOrder = [];

export function findObservation(number, { view } = state) {
  return view.observations.find((observation) => observation.number === number);
}

/** Return the observations in the order in which they first appeared, so that no row moves after an edit. */
export function listObservations() {
  for (const { number } of state.view.observations) if (!displayOrder.includes(number)) displayOrder.push(number);
  return displayOrder.map((number) => findObservation(number)).filter(Boolean);
}

function updateSelection(properties) {
  Object.assign(selection, properties);
  selection.dispatchEvent(new Event("change"));
}

export function selectTool(tool) {
  viewer.update({ tool, splitPositions: [] });
}

export function showPosition(position, sizeMm = 0) {
  const fieldMm = Math.max(FIELD_TO_DIAMETER_RATIO * sizeMm, MIN_OBSERVATION_FIELD_MM);
  viewer.update({ position, center: position, fieldMm });
}

export function showDiameter({ slice, ends: [start, end], measured_mm: sizeMm }) {
  showPosition([slice, ...start.map((coordinate, axis) => (coordinate + end[axis]) / 2)], sizeMm);
}

export function selectObservation(number, { recenter = true } = {}) {
  const observation = findObservation(number);
  if (observation && recenter) showDiameter(observation);
  viewer.update({ splitPositions: [] });
  updateSelection({ number, featureName: null });
}

export function selectAdjacentObservation(offset) {
  const numbers = listObservations().map((observation) => observation.number);
  const selectedIndex = numbers.indexOf(selection.number);
  const index = selectedIndex < 0 ? Math.min(offset, 0) : selectedIndex + offset;
  if (numbers.length > 0) selectObservation(numbers.at(index % numbers.length));
}

/** If the selected observation is gone, select nothing, so that no key or stroke reaches another one. */
export function dropMissingSelection() {
  if (selection.number === null || selection.number === LIVER_NUMBER || findObservation(selection.number)) return;
  Object.assign(selection, { number: null, featureName: null });
  if (TOOLS_WITH_TARGET.includes(viewer.tool)) selectTool(DEFAULT_TOOL);
}

export function toggleFeatureRegions(observation, featureName) {
  updateSelection({ featureName: selection.featureName === featureName ? null : featureName });
  const sliceIndex = observation.features[selection.featureName]?.regions?.slice ?? observation.slice;
  viewer.update({ position: viewer.position.with(0, sliceIndex), showsOverlays: true });
}
