"""What the storage tests do in a guest: run nodeprep, plant data, and describe the result."""

import io
import json
import tarfile
from hashlib import sha256

from rigs.cache import REPOSITORY
from rigs.tree import document

PAUSE = "localhost/kubernetes/pause:latest"
IMAGES = "ctr --timeout 600s --connect-timeout 600s -n k8s.io images"
MOVED = ["/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]
APPLY = "nodeprep apply --json --name test -c -"

# Every kind of thing that a copy can lose.
_PLANT = """
plant() {
    mkdir -p "$1/sample/deep/er"; cd "$1/sample"
    for n in {1..%(files)d}; do echo "$1 $n" > deep/file$n; done
    echo secret > private; chown 12:34 private; chmod 4750 private; ln private hard
    ln -s ../nowhere link; mkfifo pipe; mknod whiteout c 0 0; truncate -s 64M sparse
    setfattr -n trusted.overlay.opaque -v y deep; setfattr -n user.note -v kept private ..
    setfattr -n security.selinux -v system_u:object_r:container_var_lib_t:s0 private ..
    chown 0:56 ..; [ $1 = /var/lib/containerd ] && chmod 700 .. || chmod 711 ..
}
for directory in %(directories)s; do plant $directory; done
"""
_MANIFEST = """
for directory in %s; do
    cd $directory; stat -c "$directory %%a %%u %%g" .; ls -A | grep '^.nodeprep' || true
    find sample -type d -printf '%%p %%m %%U %%G\\n' \\
        -o -printf '%%p %%y %%m %%U %%G %%n %%s %%l %%T@\\n' | sort
    getfattr -hd -m - . sample/private sample/deep; cat sample/private sample/deep/file*
done
"""
_STATE = r"""
findmnt -rn -t xfs,ext4 -o TARGET,FSROOT,FSTYPE,VFS-OPTIONS | sort
lsblk -rno TYPE,SIZE | sort
cd /etc/systemd/system
find . -path '*nodeprep*' -o -name '*.mount' -type f | sort
systemctl is-active containerd kubelet || true
"""
# Runs nodeprep, and kills it after the nth change whose description starts with a word.
_KILLER = """#!/usr/bin/python3
import itertools, os, sys
from nodeprep.cli.main import main
from nodeprep.host import mutations
start, number, *words = sys.argv[1:]
count = itertools.count(1)
def observe(moment, description):
    if moment == "after" and description.startswith(start):
        os.write(2, f"after: {description}\\n".encode())
        if next(count) == int(number):
            os.kill(os.getpid(), 9)
mutations.observers.append(observe)
sys.exit(main(words))
"""
_RESET = r"""
systemctl stop kubelet containerd
findmnt -rn -t xfs,ext4 -o TARGET | { grep -vx / || true; } | sort -r | xargs -r umount
rm -rf /etc/systemd/system/{*.d/nodeprep-storage.conf,nodeprep-volume*} /var/lib/nodeprep* /mnt/*
find /etc/systemd/system -name '*.mount' -type f -delete
[ ! -e /run/nodeprep-volume-group ] || systemctl stop nodeprep-volume-group
[ ! -e /sys/block/dm-0 ] || dmsetup remove_all
[ ! -e /proc/mdstat ] || mdadm --stop --scan
for disk in %s; do dd if=/dev/zero of=$disk bs=64K count=1 oflag=direct status=none; done
systemctl daemon-reload
"""


def spec(store=None, *volumes):
    storage = {"instanceStore": store} if store else {}
    return document({"storage": {**storage, "volumes": list(volumes)}})


def step(result):
    """The storage step of a JSON report."""
    (found,) = (each for each in result.json["steps"] if each["id"] == "storage:disks")
    return found


def apply(vm, text):
    return step(vm.run(APPLY, stdin=text))


def plan(vm, text):
    return step(vm.run(APPLY.replace("apply", "plan"), stdin=text))


def refusal(vm, text):
    result = vm.run(APPLY, stdin=text, check=False)
    assert result.status == 1, result
    return step(result)["detail"]


def apply_killed(vm, text, start, number):
    """With `number` 0 it runs to the end. Returns the changes made whose text has this start."""
    if not getattr(vm, "has_killer", False):
        vm.write("/usr/local/bin/nodeprep-killed", _KILLER, "755")
        vm.run("sync")
        vm.has_killer = True
    command = APPLY.replace("nodeprep", f"nodeprep-killed '{start}' {number}")
    result = vm.run(command, stdin=text, check=not number)
    assert result.status in ((-9, 137) if number else (0,)), result
    return [line[7:] for line in result.stderr.splitlines() if line.startswith("after: ")]


def plant(vm, directories=MOVED, files=20):
    vm.run(_PLANT % {"directories": " ".join(directories), "files": files})
    return manifest(vm, directories)


def manifest(vm, directories=MOVED):
    return vm.run(_MANIFEST % " ".join(directories)).stdout


def state(vm):
    return vm.run(_STATE).stdout


def reset(vm):
    """Takes the guest back to before its first run, in less time than a boot takes."""
    vm.run(_RESET % " ".join(disk.path for disk in vm.disks if disk.mapping_name != "xvda"))


def enable_boot_run(vm):
    unit = "nodeprep-late.service"
    vm.write(f"/lib/systemd/system/{unit}", (REPOSITORY / "systemd" / unit).read_text())
    vm.run(f"systemctl --root=/ enable {unit} containerd kubelet")


def use_sleeping_containerd(vm):
    """For tests that start it again and again, and never ask it anything."""
    vm.run(
        "cd /etc/systemd/system\n"
        "sed 's/kubelet/containerd/; /After/d' kubelet.service > containerd.service\n"
        "systemctl start containerd kubelet"
    )


def wait_until_active(vm, *units):
    vm.run(
        f"for unit in {' '.join(units)}; do\n"
        "  until systemctl -q is-active $unit; do [ $SECONDS -lt 600 ]; sleep 0.5; done\n"
        "done"
    )


def image_archive(name):
    """An OCI archive of an image with one small layer."""
    layer = _tar({"pause": name.encode()})
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}

    layers = [blob("layer.v1.tar", layer)]
    rootfs = {"type": "layers", "diff_ids": [layers[0]["digest"]]}
    config = blob("config.v1+json", {"architecture": "amd64", "os": "linux", "rootfs": rootfs})
    top = blob("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": layers})
    top["annotations"] = {"io.containerd.image.name": name}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [top]}).encode()
    return _tar(files)


def _tar(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def images(vm):
    return vm.run(f"{IMAGES} list -q").stdout.split()


def load_pause_image(vm):
    """As an EKS image has it. It leaves containerd running."""
    vm.write("/etc/eks/pause.tar", image_archive(PAUSE))
    vm.run(f"systemctl start containerd kubelet; {IMAGES} import /etc/eks/pause.tar")
