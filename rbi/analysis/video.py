"""The output of `rbi play`: tiled frames, written to a GIF or MP4 file or shown in a window."""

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
_MAX_GIF_PIXELS = 10**9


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


def write_video(frames: Iterator[Array], path: Path, fps: float) -> None:
    """Write frames as a GIF or an MP4, by the path's suffix. A failure leaves no partial file."""
    partial = path.with_name(f".{path.stem}.part{path.suffix}")
    try:
        partial.touch()
        (_write_gif if path.suffix.lower() == ".gif" else _write_mp4)(frames, partial, fps)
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


def _write_gif(frames: Iterator[Array], path: Path, fps: float) -> None:
    def images() -> Iterator[Image.Image]:
        for number, frame in enumerate(frames):
            if number * frame.size / 3 > _MAX_GIF_PIXELS:  # Pillow holds all frames in memory.
                raise RbiError(
                    f"The video runs past {number:,} steps, too long for a GIF. Write an .mp4, or "
                    "set --max-frames."
                )
            yield Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)

    rest = images()
    # Browsers play a GIF much too slowly if its frames are shorter than 20 ms.
    milliseconds = max(round(1000 / fps, -1), 20)
    next(rest).save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)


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
