"""A software renderer for synthetic faces: animated ICT-FaceKit heads, and textured scans.

    kit = load_kit("ict_facekit.npz")        # or ICT-FaceKit's directory; load it once
    subject = draw_subject(kit, seed=7)      # samples head shape, texture and expression style
    script = [
        Cue("neutral", 1.0, speech=True),    # label and duration_s; the first cue has no onset
        Cue("happiness", 1.5, strength=0.6, pose=Pose(yaw_deg=20), onset_s=0.4),
        Cue("neutral", 2.0, lamp=Lamp(yaw_deg=70), gaze_deg=(15, 0), shapes={"eyeBlink_L": 1}),
    ]
    for frame in film(subject, script, seed=0, fps=30, size=(160, 160), face_px=90, colour=False):
        frame.image, frame.time_s, frame.landmarks, frame.yaw_deg, frame.label, frame.strength

Labels are "neutral" and the keys of EXPRESSIONS. A frame's `label` changes at the midpoint of an onset, while
`strength` is continuous. Equal seeds give identical frames, and a lower `fps` subsamples the same animation.
The `corpus` module builds the paper's multi-view data set.
"""

from mien.landmarks import Pose
from mien_trainer.render.animation import Cue
from mien_trainer.render.blendshapes import EXPRESSIONS, SHAPES
from mien_trainer.render.kit import load_kit
from mien_trainer.render.lighting import Lamp
from mien_trainer.render.rig import Rig
from mien_trainer.render.sequence import Frame, film
from mien_trainer.render.subject import Subject, draw_subject

__all__ = [
    "EXPRESSIONS",
    "SHAPES",
    "Cue",
    "Frame",
    "Lamp",
    "Pose",
    "Rig",
    "Subject",
    "draw_subject",
    "film",
    "load_kit",
]
