"""The commands that run on a workstation; they join `mien` through entry points."""
