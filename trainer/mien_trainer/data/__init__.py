"""Data sets: reading them, finding their faces, and extracting the features of those once.

dataset = open_dataset("faces.csv")
frames = extract_dataset(dataset, model, model.classifier.pool, Workers()).frames
"""

from mien_trainer.data.dataset import Dataset, open_dataset
from mien_trainer.data.extraction import ExtractionResult, extract_dataset
from mien_trainer.data.frames import FrameTable

__all__ = ["Dataset", "ExtractionResult", "FrameTable", "extract_dataset", "open_dataset"]
