"""The join request: kubelet flags, merging, flags and NodeConfig. Pure."""
