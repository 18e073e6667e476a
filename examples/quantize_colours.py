"""Reduce a picture to 16 colours, and write quantized.png. Name a picture, or this paints a sunset of its own."""

import sys

import numpy as np
from PIL import Image

import xkmeans

if len(sys.argv) > 1:
    picture = np.asarray(Image.open(sys.argv[1]).convert("RGB"))
else:
    down, across = np.mgrid[0:1:240j, 0:1.5:360j]
    glow = np.exp(-8 * np.hypot(down - 0.7, across - 0.9))
    picture = (255 * np.dstack([0.1 + 0.8 * down + glow, 0.15 + 0.25 * down + glow, 0.5 - 0.3 * down])).clip(0, 255)
    picture = picture.astype(np.uint8)

pixels = picture.reshape(-1, 3)
fit = xkmeans.kmeans(pixels, 16, random_state=0)
palette = fit.centers.round().astype(np.uint8)

Image.fromarray(palette[fit.labels].reshape(picture.shape)).save("quantized.png")
print(f"{len(pixels):,} pixels in {len(palette)} colours; RMS error {np.sqrt(fit.inertia / pixels.size):.1f} of 255")
