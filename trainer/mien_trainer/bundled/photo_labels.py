"""Expression targets and sample weights of photographs, from raters' votes or from a network."""

import numpy as np
from scipy.special import softmax

from mien_trainer.bundled.face_samples import LABELS, FaceSamples

PSEUDO_LABEL_EXPONENT = 1.2
# The network favours rare labels, which pseudo-labels must not pass on.
PSEUDO_LABEL_BIASES = np.array([0.7 * (label in ("neutral", "happiness")) for label in LABELS])
LABEL_BALANCE = 0.5  # a photo's weight is its labels' frequency to the power of minus this
MIN_OCCLUDED_FRACTION = 0.4  # of a region that counts as invisible


def compute_pseudo_labels(logits: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Give every variant of a photo the network's prediction for the original and its mirror image."""
    originals = sources.searchsorted(sources)
    mean_logits = (logits[originals] + logits[originals + 1]) / 2
    return softmax(PSEUDO_LABEL_EXPONENT * (mean_logits + PSEUDO_LABEL_BIASES), axis=1).astype(np.float32)


def compute_photo_weights(photos: FaceSamples) -> np.ndarray:
    """Return sample weights under which a photo counts by the rarity of its labels, not by its number of variants."""
    weights = 1 / np.bincount(photos.sources)[photos.sources]
    label_weights = (weights @ photos.votes + 1) ** -LABEL_BALANCE
    return weights * (photos.votes @ label_weights) * np.where(photos.variants < 2, 1.5, 1)


def sharpen_votes(votes: np.ndarray, exponent: float) -> np.ndarray:
    powers = votes**exponent
    return powers / np.maximum(powers.sum(axis=1, keepdims=True), 1e-9)


def compute_visible_votes(votes: np.ndarray, occluded_fractions: np.ndarray) -> np.ndarray:
    """Move to neutral what an occlusion hides. The mouth alone shows happiness and surprise, the eyes alone nothing."""
    are_eyes_hidden, is_mouth_hidden = (occluded_fractions > MIN_OCCLUDED_FRACTION).T[..., None]
    visible = votes * ~is_mouth_hidden * (~are_eyes_hidden | np.isin(LABELS, ("happiness", "surprise")))
    visible[:, 0] = (votes.sum(axis=1) - visible[:, 1:].sum(axis=1)).clip(0)
    return visible
