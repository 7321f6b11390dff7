"""Record the notebook's viewer as a GIF, and time it without a browser.

Usage: python scripts/record_viewer.py RUN FILE.gif
"""

import sys
import time

from PIL import Image

from rbi.analysis.watching.scene import Scene
from rbi.runs.catalogue import Catalogue

WARM_UP, RECORDED = 300, 130


def main() -> None:
    run, file = sys.argv[1:]
    scene = Scene(Catalogue(None).find(run), seed=0)
    for _ in range(WARM_UP):
        scene.advance()
    started = time.monotonic()
    pictures = [scene.advance() for _ in range(RECORDED)]
    print(f"{RECORDED / (time.monotonic() - started):.0f} pictures a second")
    palette = pictures[-1].quantize(64, Image.Quantize.FASTOCTREE)
    first, *rest = (one.quantize(palette=palette, dither=Image.Dither.NONE) for one in pictures)
    first.save(file, save_all=True, append_images=rest, duration=60, loop=0, optimize=True)


if __name__ == "__main__":
    main()
