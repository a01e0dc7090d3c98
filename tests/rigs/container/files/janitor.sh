# Usage: janitor.sh FOLDER CGROUP...
# Waits for its input to close, then removes what one container left: processes, cgroups, mounts.
folder=$1
shift
read -r _
for cgroup; do
  tries=0
  while [ -d "$cgroup" ] && [ $((tries += 1)) -le 600 ]; do
    find "$cgroup" -depth -type d -delete 2>/dev/null && break
    find "$cgroup" -name cgroup.procs -exec cat {} + | xargs -r kill -KILL 2>/dev/null
    sleep 0.1
  done
done
umount --lazy "$folder"
rmdir "$folder"
