"""A QEMU guest with emulated NVMe disks: real md, LVM, reboots and power cuts."""
