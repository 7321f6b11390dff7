"""A show as tiled pictures: in a file, or in a window."""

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
_SMALLEST_SIDE = 320
_MOST_GIF_PIXELS = 10**9


def tile(screens: Sequence[Array]) -> Array:
    """Pictures [H, W, 3] side by side in a near square, enlarged if that is small."""
    gap = _GAP if len(screens) > 1 else 0
    screens = [np.pad(screen, [(gap, gap), (gap, gap), (0, 0)]) for screen in screens]
    height, width, _ = screens[0].shape
    across = math.ceil(math.sqrt(len(screens)))
    sheet = np.zeros((math.ceil(len(screens) / across) * height, across * width, 3), np.uint8)
    for place, screen in enumerate(screens):
        row, column = divmod(place, across)
        sheet[row * height :, column * width :][:height, :width] = screen
    zoom = math.ceil(_SMALLEST_SIDE / max(sheet.shape))
    return sheet.repeat(zoom, axis=0).repeat(zoom, axis=1)


def pictures(show: Playback, episodes: float, scores: list[float]) -> Iterator[Array]:
    """Play until each environment has had so many episodes, whose scores are added to `scores`."""
    ended = np.zeros((), int)
    while ended.min() < episodes and not show.ran_too_long:
        yield tile(show.envs.screens())
        _, time_step, score = show.step()
        scores += score[time_step.done & (ended < episodes)].tolist()
        ended = ended + time_step.done


def write_video(frames: Iterator[Array], path: Path, per_second: float) -> None:
    aside = path.with_name(f".{path.stem}.part{path.suffix}")
    try:
        aside.touch()
        (_write_gif if path.suffix.lower() == ".gif" else _write_mp4)(frames, aside, per_second)
        aside.replace(path)
    except OSError as error:
        raise RbiError(f"{path} can't be written: {error}. Choose another --video.") from error
    finally:
        if aside.exists():
            aside.unlink()


def show_in_window(frames: Iterator[Array], title: str, per_second: float) -> None:
    """Until the frames end, or the window is closed."""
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
    due = time.monotonic()
    for frame in frames:
        picture = ImageTk.PhotoImage(Image.fromarray(frame))
        label.configure(image=picture)
        window.update()
        if closed.get():
            break
        due = max(due + 1 / per_second, time.monotonic())
        time.sleep(max(due - time.monotonic(), 0))
    window.destroy()


def _write_gif(frames: Iterator[Array], path: Path, per_second: float) -> None:
    def images() -> Iterator[Image.Image]:
        for number, frame in enumerate(frames):
            if number * frame.size / 3 > _MOST_GIF_PIXELS:  # Pillow holds all frames in memory.
                raise RbiError(
                    f"This game runs past {number:,} steps, too long for a GIF. Write an .mp4, or "
                    "set --max-frames."
                )
            yield Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)

    rest = images()
    # Browsers slow a GIF right down if its frames are shorter than 20 ms.
    milliseconds = max(round(1000 / per_second, -1), 20)
    next(rest).save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)


def _write_mp4(frames: Iterator[Array], path: Path, per_second: float) -> None:
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise RbiError("MP4 needs `pip install imageio-ffmpeg`. A .gif needs nothing.") from error
    first = next(frames)
    size = (first.shape[1], first.shape[0])
    options = {"fps": per_second, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    with closing(imageio_ffmpeg.write_frames(str(path.resolve()), size, **options)) as writer:
        writer.send(None)
        writer.send(first)
        for frame in frames:
            writer.send(frame)
