"""Frame sources: files, directories, URLs, cameras and the demo clip."""
