"""The `mien` command, its sources and sinks, the live page and the benchmark."""
