"""Run the gallery's examples, and save the pictures that the Markdown pages show."""

import argparse
import re
import runpy
import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

DOCS = Path(__file__).parent
EXAMPLES = DOCS.parent / "examples"
NAMES = re.findall(r"images/(\w+)\.jpg", (DOCS / "gallery.md").read_text("utf-8"))


def main() -> None:
    """Write ``docs/images/NAME.jpg`` for each example, with its figures one below the other."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help="all by default")
    plt.switch_backend("agg")
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
    sys.path.insert(0, str(EXAMPLES))
    for name in parser.parse_args().names:
        print(f"## {name}", flush=True)
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
        canvases = [plt.figure(number).canvas for number in plt.get_fignums()]
        for canvas in canvases:
            canvas.draw()
        picture = Image.fromarray(np.vstack([canvas.buffer_rgba() for canvas in canvases])[..., :3])
        picture.save(DOCS / "images" / f"{name}.jpg", quality=88, optimize=True)
        plt.close("all")


if __name__ == "__main__":
    main()
