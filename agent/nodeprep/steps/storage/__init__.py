"""Disks: arrays, volume groups, filesystems, and the directories that move onto them."""
