"""Where results go: records, an annotated video, a plot, the terminal and MQTT."""
