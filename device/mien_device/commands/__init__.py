"""The commands that run on the device. Each module is named in `cli.DEVICE_COMMANDS`."""
