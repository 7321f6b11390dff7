"""The output of `rbi play`: tiled frames, written to a GIF or MP4 file or shown in a window."""

import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from rbi.errors import RbiError
from rbi.interfaces import Array
from rbi.tools.playback import Playback

SUFFIXES = (".gif", ".mp4")
_GAP = 2
_MIN_SIDE = 320
_GIF_LIMITS = (1000, 250 * 10**6, 20 * 10**6)
"""The most frames, pixels and bytes of a GIF. Pillow holds all the pixels in memory."""
_LONG_GIF_LIMITS = (10**9, 10**9, 10**9)
_log = logging.getLogger(__name__)


def tile(screens: Sequence[Array]) -> Array:
    """Arrange screens [H, W, 3] in a nearly square grid, and enlarge the result if it is small."""
    gap = _GAP if len(screens) > 1 else 0
    screens = [np.pad(screen, [(gap, gap), (gap, gap), (0, 0)]) for screen in screens]
    height, width, _ = screens[0].shape
    n_columns = math.ceil(math.sqrt(len(screens)))
    grid = np.zeros((math.ceil(len(screens) / n_columns) * height, n_columns * width, 3), np.uint8)
    for index, screen in enumerate(screens):
        row, column = divmod(index, n_columns)
        grid[row * height :, column * width :][:height, :width] = screen
    zoom = math.ceil(_MIN_SIDE / max(grid.shape))
    return grid.repeat(zoom, axis=0).repeat(zoom, axis=1)


def play_frames(playback: Playback, episodes: float, scores: list[float]) -> Iterator[Array]:
    """Yield a tiled frame for each step, until every environment has played `episodes` episodes.

    The scores of those episodes are appended to `scores`.
    """
    ended = np.zeros((), int)
    while ended.min() < episodes and not playback.ran_too_long:
        yield tile(playback.envs.screens())
        _, time_step, score = playback.step()
        scores += score[time_step.done & (ended < episodes)].tolist()
        ended = ended + time_step.done
        if ended.min() >= episodes and time_step.idle is not None:  # The last position still shows.
            yield tile(playback.envs.screens())


def write_video(frames: Iterator[Array], path: Path, fps: float, is_long: bool = False) -> None:
    """Write frames as a GIF or an MP4, by the path's suffix. A failure leaves no partial file.

    A GIF is kept short and small, unless the user has asked for one that `is_long`.
    """
    partial = path.with_name(f".{path.stem}.part{path.suffix}")
    try:
        partial.touch()
        if path.suffix.lower() == ".gif":
            _write_gif(frames, partial, fps, is_long)
        else:
            _write_mp4(frames, partial, fps)
        partial.replace(path)
    except OSError as error:
        raise RbiError(f"{path} can't be written: {error}. Choose another --video.") from error
    finally:
        if partial.exists():
            partial.unlink()


def show_in_window(frames: Iterator[Array], title: str, fps: float) -> None:
    """Show frames in a Tk window, until they end or the window is closed."""
    advice = "Use --video FILE, or notebooks/evaluate.ipynb."
    try:
        import tkinter

        from PIL import ImageTk
    except ImportError as error:
        raise RbiError(f"A window needs Python's tkinter (Debian: python3-tk). {advice}") from error
    try:
        window = tkinter.Tk()
    except tkinter.TclError as error:
        raise RbiError(f"There is no display to open a window on. {advice}") from error
    window.title(title)
    closed, label = tkinter.BooleanVar(), tkinter.Label(window)
    window.protocol("WM_DELETE_WINDOW", lambda: closed.set(True))
    label.pack()
    next_frame_at = time.monotonic()
    for frame in frames:
        image = ImageTk.PhotoImage(Image.fromarray(frame))
        label.configure(image=image)
        window.update()
        if closed.get():
            break
        next_frame_at = max(next_frame_at + 1 / fps, time.monotonic())
        time.sleep(max(next_frame_at - time.monotonic(), 0))
    window.destroy()


def _write_gif(frames: Iterator[Array], path: Path, fps: float, is_long: bool) -> None:
    """Write as many of the frames as the limits allow, and say so if that is not all."""
    first = next(frames)
    most_frames, most_pixels, most_bytes = _LONG_GIF_LIMITS if is_long else _GIF_LIMITS
    count = max(min(most_frames, most_pixels // (first.size // 3)), 1)
    images = [
        Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
        for frame in itertools.islice(itertools.chain([first], frames), count)
    ]
    is_cut = next(frames, None) is not None
    # Browsers play a GIF much too slowly if its frames are shorter than 20 ms.
    milliseconds = max(round(1000 / fps, -1), 20)
    while True:
        images[0].save(path, save_all=True, append_images=images[1:], duration=milliseconds, loop=0)
        if (excess := path.stat().st_size / most_bytes) <= 1 or len(images) == 1:
            break
        images, is_cut = images[: max(int(0.9 * len(images) / excess), 1)], True
    if is_cut:
        message = "The GIF stops after %s steps. For more, give --episodes, or write an .mp4."
        _log.warning(message, f"{len(images):,}")


def _write_mp4(frames: Iterator[Array], path: Path, fps: float) -> None:
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise RbiError("MP4 needs `pip install imageio-ffmpeg`. Or write a .gif.") from error
    first = next(frames)
    size = (first.shape[1], first.shape[0])
    options = {"fps": fps, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    with closing(imageio_ffmpeg.write_frames(str(path.resolve()), size, **options)) as writer:
        writer.send(None)
        writer.send(first)
        for frame in frames:
            writer.send(frame)
