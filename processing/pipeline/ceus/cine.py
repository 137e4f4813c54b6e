"""The preprocessed frames of a CEUS exam: greyscale, downsampled in space and time, and masked to the sector."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np

from processing.core.errors import InputError
from processing.core.volume import Array
from processing.dicom.ultrasound_frames import read_frames
from processing.dicom.ultrasound_headers import Clip, Rectangle
from processing.pipeline.ceus.clip_selection import ClipSelection
from processing.pipeline.ceus.pane_detection import compute_bounding_rectangle, crop_image, extract_sector_mask

MAX_SIDE_PIXELS = 360
MAX_FRAME_COUNT = 700
MAX_FRAMES_PER_SECOND = 4
MAX_SCREEN_SIDE_PIXELS = 800
SCREEN_JPEG_QUALITY = 60
TYPICAL_DEPTH_MM = 150
MAX_BLACK_GREY_LEVEL = 8
B_MODE_POSITION_TOLERANCE = 0.1
"""As a fraction of the screen height."""

RoiBox = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""


@dataclass(frozen=True, eq=False)
class Cine:
    contrast: Array
    """The contrast pane, with the shape (frame, row, column)."""
    tissue: Array | None
    """The tissue pane of a dual display, with the same shape."""
    b_mode_image: Array | None
    """The unenhanced image, with the shape (row, column)."""
    sector_mask: Array
    seconds: Array
    """The time of each frame, since the first frame."""
    sources: Array
    """Shape (frame, 2): the index of the clip, and of the frame in that clip."""
    panes: tuple[Rectangle, ...]
    """In screen pixels, with the contrast pane first."""
    screen_mm: float | None
    """The size of a screen pixel, or None without calibration."""
    screen_images: tuple[bytes, ...] = ()
    """Each whole frame as a JPEG, for reading the timer. Burned-in text can identify the patient: never export them."""

    @property
    def clip_indices(self) -> Array:
        """The index of each frame's clip."""
        return self.sources[:, 0]

    @property
    def clip_frame_ranges(self) -> list[range]:
        """The frame indices of each clip."""
        starts = np.unique(self.clip_indices, return_index=True)[1].tolist()
        return list(itertools.starmap(range, itertools.pairwise([*starts, len(self.sources)])))

    @property
    def zoom(self) -> float:
        """Cine pixels per screen pixel."""
        left, _, right, _ = self.panes[0]
        return self.sector_mask.shape[1] / (right - left)

    @property
    def pixel_mm(self) -> float:
        """The size of a cine pixel. Without calibration, an estimate that suits margins but not measurements."""
        return self.screen_mm / self.zoom if self.screen_mm else TYPICAL_DEPTH_MM / len(self.sector_mask)

    def map_screen_to_cine(self, box: RoiBox) -> RoiBox:
        """Convert `box` from the pane that contains its centre. Raise InputError if no pane does."""
        left, top, width, height = box
        zoom = self.zoom
        for pane_left, pane_top, pane_right, pane_bottom in self.panes:
            if pane_left <= left + width / 2 < pane_right and pane_top <= top + height / 2 < pane_bottom:
                return (left - pane_left) * zoom, (top - pane_top) * zoom, width * zoom, height * zoom
        raise InputError(f"the box lies outside the image, which spans {' and '.join(map(str, self.panes))}")

    def map_cine_to_screen(self, box: RoiBox) -> RoiBox:
        """Convert `box` to screen pixels in the contrast pane."""
        left, top, width, height = (value / self.zoom for value in box)
        pane_left, pane_top, _, _ = self.panes[0]
        return left + pane_left, top + pane_top, width, height


def load_cine(selection: ClipSelection) -> Cine:
    layout = selection.display
    assert layout
    first_clip = selection.clips[0]
    panes = (layout.contrast_pane, layout.tissue_pane) if layout.tissue_pane else (layout.contrast_pane,)
    pane_height, pane_width = layout.sector_mask.shape
    zoom = min(MAX_SIDE_PIXELS / max(pane_height, pane_width), 1)
    size = (round(pane_width * zoom), round(pane_height * zoom))
    sector_mask = cv2.resize(layout.sector_mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)

    indices_by_clip = _select_frame_indices(selection.clips)
    sources = np.array([(clip_index, index) for clip_index, indices in enumerate(indices_by_clip) for index in indices])
    seconds = np.concatenate(
        [times[indices] for times, indices in zip(selection.frame_seconds, indices_by_clip, strict=True)]
    )
    source_frames = (
        (clip, frame)
        for clip, indices in zip(selection.clips, indices_by_clip, strict=True)
        for frame in read_frames(clip, indices.tolist())
    )
    frames = np.empty((len(panes), len(sources), *sector_mask.shape), np.uint8)
    screen_images = []
    for frame_index, (clip, frame) in enumerate(source_frames):
        screen_images.append(_encode_screen_image(frame))
        for pane_index, pane in enumerate(panes):
            image = _extract_grey_pane(frame, pane, size)
            frames[pane_index, frame_index] = _rescale_to_reference(image, clip, first_clip) * sector_mask

    tissue = frames[1] if layout.tissue_pane else None
    b_mode_image = _load_b_mode_image(selection, layout.contrast_pane, sector_mask) if tissue is None else tissue[0]
    return Cine(
        frames[0],
        tissue,
        b_mode_image,
        sector_mask > 0,
        seconds,
        sources,
        panes,
        first_clip.pixel_mm,
        tuple(screen_images),
    )


def _select_frame_indices(clips: tuple[Clip, ...]) -> list[Array]:
    """Return, per clip, the index of the first frame in each sampling interval."""
    total_seconds = sum(clip.frame_offsets_seconds[-1] for clip in clips)
    interval_seconds = max(1 / MAX_FRAMES_PER_SECOND, total_seconds / MAX_FRAME_COUNT)
    intervals_by_clip = (np.floor(clip.frame_offsets_seconds / interval_seconds + 1e-6) for clip in clips)
    return [np.unique(intervals, return_index=True)[1] for intervals in intervals_by_clip]


def _encode_screen_image(frame: Array) -> bytes:
    image = cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2BGR)
    scale = min(MAX_SCREEN_SIDE_PIXELS / max(image.shape), 1)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, SCREEN_JPEG_QUALITY])[1].tobytes()


def _extract_grey_pane(frame: Array, pane: Rectangle, size: tuple[int, int]) -> Array:
    """Crop the RGB `frame` to `pane`, and return it in greyscale with `size` (width, height)."""
    grey = cv2.cvtColor(np.ascontiguousarray(crop_image(frame, pane)), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def _rescale_to_reference(image: Array, clip: Clip, reference_clip: Clip) -> Array:
    """Undo a change of the depth setting, which scales the image about the probe at the top centre."""
    if not reference_clip.pixel_mm or not clip.pixel_mm:
        return image
    scale = clip.pixel_mm / reference_clip.pixel_mm
    if scale == 1:
        return image
    height, width = image.shape
    return cv2.warpAffine(image, np.array([[scale, 0, (1 - scale) * width / 2], [0, scale, 0]]), (width, height))


def _load_b_mode_image(selection: ClipSelection, pane: Rectangle, sector_mask: Array) -> Array | None:
    """Return the unenhanced image if its geometry matches the contrast clips, so that one ROI applies to both."""
    clip = selection.b_mode_clip
    first_clip = selection.clips[0]
    if not clip or clip.shape != first_clip.shape or clip.pixel_mm != first_clip.pixel_mm:
        return None
    frame = next(read_frames(clip, [0]))
    sector_bounds = compute_bounding_rectangle(extract_sector_mask(frame.max(-1) > MAX_BLACK_GREY_LEVEL))
    if np.abs(np.subtract(sector_bounds, pane)).max() / len(frame) >= B_MODE_POSITION_TOLERANCE:
        return None
    height, width = sector_mask.shape
    return _extract_grey_pane(frame, pane, (width, height)) * sector_mask
