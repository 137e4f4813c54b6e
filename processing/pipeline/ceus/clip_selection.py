"""Selection of the clips of an ultrasound study that follow one contrast injection."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import time

import numpy as np

from processing.core.errors import InputError
from processing.core.iterables import group_by
from processing.core.volume import Array
from processing.dicom.headers import NonVolumeInstance
from processing.dicom.screening import check_identity
from processing.dicom.study_loader import StudyFiles
from processing.dicom.transfer_syntaxes import VIDEO_SYNTAXES
from processing.dicom.ultrasound_frames import ClipDecodingError, read_frames
from processing.dicom.ultrasound_headers import Clip, compute_seconds_since, read_clip
from processing.lirads.ceus_phases import LATE_END_SECONDS
from processing.pipeline.ceus.annotations import MAX_CLIP_COUNT
from processing.pipeline.ceus.pane_detection import DisplayLayout, detect_display_layout
from processing.pipeline.ceus.phase_windows import CeusPhase, is_in_phase_window, list_missing_phases

CONTRAST_PATTERN = r"ceus|(?<!non.)(?<!without )contrast|sonovue|lumason|definity|luminity|optison|sonazoid"
SONAZOID_PATTERN = r"sonazoid|perflubutane|perfluorobutane"
MAX_LISTED_CAUSES = 3
ASSUMED_CLIP_GAP_SECONDS = 1
"""Separates clips whose start times are unknown."""

# The display layout is detected on a sample of frames.
SAMPLED_FRAME_COUNT = 24
MAX_SAMPLED_CLIPS = 8
MIN_SAMPLED_FRAMES_PER_CLIP = 3


@dataclass(frozen=True, eq=False)
class ClipSelection:
    clips: tuple[Clip, ...] = ()
    """In temporal order."""
    clip_start_seconds: tuple[float, ...] = ()
    """Relative to the first frame."""
    display: DisplayLayout | None = None
    b_mode_clip: Clip | None = None
    seconds_since_injection: float | None = None
    """At the first frame."""
    has_clip_times: bool = True
    exclusion_reasons: tuple[str, ...] = ()
    decline_reason: str | None = None

    @property
    def is_sonazoid(self) -> bool:
        texts = (f"{clip.contrast_agent} {clip.description}".lower() for clip in self.clips)
        return any(re.search(SONAZOID_PATTERN, text) for text in texts)

    @property
    def frame_seconds(self) -> list[Array]:
        """Per clip, the time of each frame relative to the first frame of the exam."""
        return [
            start_seconds + clip.frame_offsets_seconds
            for clip, start_seconds in zip(self.clips, self.clip_start_seconds, strict=True)
        ]

    @property
    def incomplete_reasons(self) -> list[str]:
        """The missing phases, or the decline reason. Empty for a complete exam."""
        if self.decline_reason:
            return [self.decline_reason]
        return list_missing_phases(np.concatenate(self.frame_seconds) + (self.seconds_since_injection or 0))

    def get_phase_coverage(self) -> dict[str, bool]:
        """Return whether each CeusPhase value has a frame. An unknown injection time counts as the first frame."""
        seconds = np.concatenate(self.frame_seconds) + (self.seconds_since_injection or 0)
        return {phase.value: bool(is_in_phase_window(seconds, phase).any()) for phase in CeusPhase}

    def with_injection_time(self, injection: time | float) -> ClipSelection:
        """Return a copy with `injection`: a time of day, or the seconds from the first frame to the injection."""
        if not isinstance(injection, time):
            return replace(self, seconds_since_injection=-injection)
        start_seconds = self.clips[0].start_seconds
        if start_seconds is None:
            raise InputError("the clips have no time of day; give the injection in seconds after the first frame")
        elapsed_seconds = compute_seconds_since(start_seconds, injection.hour, injection.minute, injection.second)
        if abs(elapsed_seconds) > LATE_END_SECONDS:
            raise InputError(f"the injection time is {abs(elapsed_seconds) / 60:.0f} minutes from the first frame")
        return replace(self, seconds_since_injection=elapsed_seconds)


@dataclass
class _ExclusionLog:
    reasons: list[str] = field(default_factory=list)
    has_decoding_error: bool = False

    def add_error(self, error: InputError, prefix: str = "") -> None:
        self.reasons.append(f"{prefix}{error}")
        self.has_decoding_error |= isinstance(error, ClipDecodingError)


def select_clips(study: StudyFiles) -> ClipSelection:
    """Select the longest recording of a contrast injection. A study without one gets a `decline_reason`."""
    if decline := check_identity(study):
        return ClipSelection(decline_reason=decline.reason)
    exclusions = _ExclusionLog()
    clips = _load_clips(study, exclusions)
    candidates = _build_candidates(clips, exclusions)
    if not candidates:
        return _build_declined_selection(exclusions)

    selection = max(candidates, key=_compute_sort_key)
    other_clips = [clip for clip in clips if clip not in selection.clips]
    start_seconds = selection.clips[0].start_seconds or 0
    b_mode_clip = next((clip for clip in reversed(other_clips) if (clip.start_seconds or 0) <= start_seconds), None)
    unused_reasons = [f"{clip.name}: another display or injection" for clip in other_clips if clip is not b_mode_clip]
    return replace(selection, b_mode_clip=b_mode_clip, exclusion_reasons=(*exclusions.reasons, *unused_reasons))


def _load_clips(study: StudyFiles, exclusions: _ExclusionLog) -> list[Clip]:
    """Return the readable clips of `study`, without duplicates and in temporal order."""
    instances = [
        instance for instance in study.objects if isinstance(instance, NonVolumeInstance) and instance.ultrasound_path
    ]
    if len(instances) > MAX_CLIP_COUNT:
        exclusions.reasons.append(f"only the first {MAX_CLIP_COUNT} of {len(instances)} clips and images were read")
    clip_by_uid = {}
    for instance in instances[:MAX_CLIP_COUNT]:
        try:
            clip = read_clip(instance)
            _validate_clip(clip)
        except InputError as error:
            exclusions.add_error(error)
        else:
            clip_by_uid[clip.uid] = clip
    return sorted(
        clip_by_uid.values(), key=lambda clip: (clip.start_seconds or 0, clip.series.number or 0, clip.instance_number)
    )


def _validate_clip(clip: Clip) -> None:
    frame_indices = {0}
    # Decoding the last frame detects a truncated file, but is too slow for a video stream.
    if clip.transfer_syntax not in VIDEO_SYNTAXES:
        frame_indices.add(len(clip.frame_offsets_seconds) - 1)
    list(read_frames(clip, sorted(frame_indices)))
    if np.isnan(clip.frame_offsets_seconds).any():
        raise InputError(f"{clip.name} has no frame rate")


def _build_candidates(clips: Sequence[Clip], exclusions: _ExclusionLog) -> list[ClipSelection]:
    """Return one selection for each combination of display layout and injection that shows contrast."""
    is_contrast_named = any(
        clip.contrast_agent or re.search(CONTRAST_PATTERN, clip.description.lower()) for clip in clips
    )
    candidates = []
    for layout_group in group_by(clips, lambda clip: (clip.shape, clip.regions)):
        for injection_clips in _group_by_injection(layout_group):
            try:
                candidates.append(_build_candidate(injection_clips, is_contrast_named=is_contrast_named))
            except InputError as error:
                exclusions.add_error(error, prefix=f"{injection_clips[0].name}: ")
    return candidates


def _build_declined_selection(exclusions: _ExclusionLog) -> ClipSelection:
    if exclusions.has_decoding_error:
        reason = "not a readable CEUS exam"
    else:
        reason = "not a dynamic liver exam: ultrasound without contrast"
    if exclusions.reasons:
        reason += f" ({'; '.join(exclusions.reasons[:MAX_LISTED_CAUSES])})"
    return ClipSelection(exclusion_reasons=tuple(exclusions.reasons), decline_reason=reason)


def _compute_sort_key(selection: ClipSelection) -> tuple[bool, float]:
    has_contrast = bool(selection.display and selection.display.has_contrast)
    duration_seconds = selection.frame_seconds[-1][-1]
    return has_contrast, duration_seconds


def _group_by_injection(clips: Sequence[Clip]) -> list[list[Clip]]:
    """Split `clips` at each injection. Omit clips that end before their injection."""
    groups: list[list[Clip]] = []
    for clip in clips:
        start_seconds = clip.seconds_since_injection
        if start_seconds is not None and start_seconds + clip.frame_offsets_seconds[-1] <= 0:
            continue
        if not groups or _is_new_injection(clip, previous_clip=groups[-1][-1]):
            groups.append([])
        groups[-1].append(clip)
    # A still image before the first cine is the B-mode image. After it, a still image shows a later phase.
    trimmed_groups = [list(itertools.dropwhile(lambda clip: clip.is_still, group)) for group in groups]
    return [group for group in trimmed_groups if group]


def _is_new_injection(clip: Clip, previous_clip: Clip) -> bool:
    timer_seconds = clip.seconds_since_injection
    previous_timer_seconds = previous_clip.seconds_since_injection
    if timer_seconds is not None and previous_timer_seconds is not None:
        return timer_seconds < previous_timer_seconds
    if timer_seconds is not None or previous_timer_seconds is not None:
        return True
    interval_seconds = (clip.start_seconds or 0) - (previous_clip.start_seconds or 0)
    return bool(interval_seconds - previous_clip.frame_offsets_seconds[-1] > LATE_END_SECONDS)


def _build_candidate(clips: list[Clip], *, is_contrast_named: bool) -> ClipSelection:
    """Raise InputError if neither the pixels nor the headers of `clips` indicate contrast."""
    cine_clips = [clip for clip in clips if not clip.is_still]
    layout = detect_display_layout(_sample_frames(cine_clips), clips[0].regions)
    is_contrast_plausible = is_contrast_named and (layout.is_tinted or len(cine_clips) > 1)
    if not layout.has_contrast and not is_contrast_plausible:
        raise InputError("no contrast arrives in it")
    start_seconds = _read_start_seconds(clips)
    has_clip_times = start_seconds is not None or len(clips) == 1
    if start_seconds is None:
        durations_seconds = (clip.frame_offsets_seconds[-1] + ASSUMED_CLIP_GAP_SECONDS for clip in clips[:-1])
        start_seconds = np.cumsum([0, *durations_seconds])
    return ClipSelection(
        clips=tuple(clips),
        clip_start_seconds=tuple(start_seconds.tolist()),
        display=layout,
        seconds_since_injection=clips[0].seconds_since_injection,
        has_clip_times=has_clip_times,
    )


def _read_start_seconds(clips: Sequence[Clip]) -> Array | None:
    """Return the start of each clip relative to the first, or None unless all clips have distinct times."""
    timestamps = [clip.seconds_since_injection for clip in clips]
    if None in timestamps:
        timestamps = [clip.start_seconds for clip in clips]
    if None in timestamps or len(set(timestamps)) < len(clips):
        return None
    seconds = np.array(timestamps, float)
    return seconds - seconds[0]


def _sample_frames(clips: Sequence[Clip]) -> list[Array]:
    clip_step = math.ceil(len(clips) / MAX_SAMPLED_CLIPS)
    frames_per_clip = max(SAMPLED_FRAME_COUNT // min(len(clips), MAX_SAMPLED_CLIPS), MIN_SAMPLED_FRAMES_PER_CLIP)
    frames: list[Array] = []
    for clip in clips[::clip_step]:
        indices = np.linspace(0, len(clip.frame_offsets_seconds) - 1, frames_per_clip).astype(int)
        frames += read_frames(clip, np.unique(indices).tolist())
    return frames
