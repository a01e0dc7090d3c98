"""Prepares an Amazon EKS node and hands it to the image's own joiner."""
