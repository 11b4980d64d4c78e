"""Images, video, cameras and sinks."""
