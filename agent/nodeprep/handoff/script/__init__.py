"""The hand-off to /etc/eks/bootstrap.sh, which is called as it is, and made safe to call again."""
