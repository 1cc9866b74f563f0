"""`--mqtt`: events and state for an MQTT broker and Home Assistant."""
