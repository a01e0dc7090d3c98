"""What the test tiers share: temporary roots, containers, VMs and stand-ins."""
