"""The stages of video decoding, shared by `mien.videofile` and the device's network sources."""
