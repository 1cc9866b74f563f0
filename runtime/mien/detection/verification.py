"""From the cascade's candidates to verified, aligned faces."""

from collections.abc import Iterable, Iterator

from mien.detection.scan import Candidate
from mien.detection.verifier import Verifier, collect_evidence, sigmoid
from mien.image import Image
from mien.observation import MIN_ALIGNMENT_LOGIT, FaceObservation, FaceObserver
from mien.results import Box

MIN_FACE_SCORE = 0.5
TRACKED_PRIOR_LOGIT = 3.0  # added to the logit of what was a face in the previous frame
DUPLICATE_OVERLAP = 0.6  # as a fraction of the smaller box
HEAD_MARGIN, MAX_EAR_HEIGHT = 0.3, 0.7  # as fractions of a face's height


class Verification:
    """Runs a verifier on the observations of `observer`. Each thread needs its own."""

    def __init__(self, verifier: Verifier, observer: FaceObserver) -> None:
        self._verifier, self._observer = verifier, observer
        self._evaluate_network = verifier.network.create_evaluator() if verifier.network else None
        self._feature_offset = observer.get_feature_offset(verifier.pool) if verifier.pool else 0

    def verify_candidates(
        self, image: Image, candidates: Iterable[Candidate], known_boxes: Iterable[Box] = ()
    ) -> Iterator[tuple[FaceObservation, float]]:
        """Yield, with its score, each candidate that is a face and duplicates neither a known nor an earlier one."""
        accepted_boxes, has_network = list(known_boxes), self._evaluate_network is not None
        for candidate in candidates:
            if is_duplicate_box(candidate.box, accepted_boxes):
                continue
            observation = self._observer.observe_candidate(image, candidate.box)
            if has_network and observation.alignment_logit < MIN_ALIGNMENT_LOGIT:
                continue
            score = self._verifier.predict(collect_evidence(candidate, self.compute_face_logit(observation)))
            if score < MIN_FACE_SCORE or is_duplicate_box(observation.box, accepted_boxes):
                continue
            if not has_network:
                score = sigmoid(observation.alignment_logit)
            elif any(_is_at_ear(observation.box, face_box) for face_box in accepted_boxes):
                continue
            accepted_boxes.append(observation.box)
            yield observation, score

    def score_face(self, observation: FaceObservation, prior_logit: float = 0.0) -> float:
        """Return the probability that the observation is a face, without evidence from the cascade."""
        return sigmoid(self.compute_face_logit(observation) + prior_logit)

    def compute_face_logit(self, observation: FaceObservation) -> float:
        logit = self._verifier.alignment_weight * observation.alignment_logit
        if self._evaluate_network:
            logit += self._evaluate_network(observation.c_features + self._feature_offset)[0]
        return logit


def is_duplicate_box(box: Box, accepted_boxes: Iterable[Box]) -> bool:
    return any(box.overlap(accepted) > DUPLICATE_OVERLAP for accepted in accepted_boxes)


def _is_at_ear(box: Box, face_box: Box) -> bool:
    """An ear resembles a small profile, but the head would occlude any face at that position."""
    margin = HEAD_MARGIN * face_box.h
    head_box = Box(face_box.x - margin, face_box.y, face_box.w + 2 * margin, face_box.h)
    return box.h < MAX_EAR_HEIGHT * face_box.h and box.overlap(head_box) > DUPLICATE_OVERLAP
