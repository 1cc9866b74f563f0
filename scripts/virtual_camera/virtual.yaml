%YAML 1.1
---
"Virtual0":
  model: "virtual"
  supported_formats:
    - { width: 640, height: 480, frame_rates: [30] }
  frames:
    path: "/opt/frames"
