"""Programs: compiled once into an image, which any worker process of the machine can then run."""

from lowerdeck.programs.images import Image, Images
from lowerdeck.programs.loading import load
from lowerdeck.programs.running import run

__all__ = ["Image", "Images", "load", "run"]
