"""The nodeadm stand-in: what its config phase writes."""

import base64
import ipaddress
import json
import os
import random
import socket
import subprocess

import tomli
import tomli_w
from nodeadm_sources import Fatal, merge_maps, metadata

CA = "/etc/kubernetes/pki/ca.crt"
KUBELET_CONFIG = "/etc/kubernetes/kubelet/config.json"
KUBECONFIG = """\
apiVersion: v1
kind: Config
clusters:
  - name: kubernetes
    cluster:
      certificate-authority: {ca}
      server: {endpoint}
current-context: kubelet
contexts:
  - name: kubelet
    context:
      cluster: kubernetes
      user: kubelet
users:
  - name: kubelet
    user:
      exec:
        apiVersion: client.authentication.k8s.io/v1beta1
        command: aws
        args:
          - "eks"
          - "get-token"
          - "--cluster-name"
          - "{name}"
          - "--region"
          - "{region}"
"""


def write(path, content):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(content if isinstance(content, str) else json.dumps(content, indent=4) + "\n")


def write_environment(spec):
    environment = spec["instance"].get("environment", {})
    for name, variables in environment.items():
        default = name == "default"
        folder = "system.conf.d" if default else f"system/{name}.service.d"
        section, key = ("Manager", "DefaultEnvironment") if default else ("Service", "Environment")
        lines = "".join(f'{key}="{variable}={value}"\n' for variable, value in variables.items())
        write(f"/etc/systemd/{folder}/environment.conf", f"[{section}]\n{lines}")
        print(f"environment of {name}: {variables}")
    if environment:
        subprocess.run(["systemctl", "daemon-reload"], check=True)


def write_containerd(spec, current):
    text = spec["containerd"].get("config", "")
    if "io.containerd.cri.v1." in text:
        raise Fatal("containerd 1 can't use version 3 plugin names")
    runc = {
        "runtime_type": "io.containerd.runc.v2",
        "base_runtime_spec": "/etc/containerd/base-runtime-spec.json",
        "options": {"BinaryName": "/usr/sbin/runc", "SystemdCgroup": True},
    }
    cri = {
        "sandbox_image": "localhost/kubernetes/pause" + ":latest" * current,
        "containerd": {
            "default_runtime_name": "runc",
            "discard_unpacked_layers": True,
            "runtimes": {"runc": runc},
        },
        "registry": {"config_path": "/etc/containerd/certs.d:/etc/docker/certs.d"},
        "cni": {"bin_dir": "/opt/cni/bin", "conf_dir": "/etc/cni/net.d"},
    }
    config = {
        "version": 2,
        "root": "/var/lib/containerd",
        "state": "/run/containerd",
        "grpc": {"address": "/run/containerd/containerd.sock"},
        "plugins": {"io.containerd.grpc.v1.cri": cri},
    }
    write("/etc/containerd/config.toml", tomli_w.dumps(merge_maps(config, tomli.loads(text))))
    runtime = {"ociVersion": "1.0.2", "process": {"cwd": "/"}, "root": {"path": "rootfs"}}
    runtime = merge_maps(runtime, spec["containerd"].get("baseRuntimeSpec", {}))
    write(runc["base_runtime_spec"], runtime)


def write_kubelet(spec, node_name):
    cluster = spec["cluster"]
    identity = json.loads(metadata("dynamic/instance-identity/document"))
    flags = {
        "cloud-provider": "external",
        "config": KUBELET_CONFIG,
        "hostname-override": node_name,
        "kubeconfig": "/var/lib/kubelet/kubeconfig",
        "node-ip": identity["privateIp"],
    }
    if ipaddress.ip_network(cluster["cidr"], strict=False).version == 6:
        mac = metadata("meta-data/mac").decode()
        flags["node-ip"] = metadata(f"meta-data/network/interfaces/macs/{mac}/ipv6s").decode()
        dns = cluster["cidr"].partition("/")[0] + "a"
    else:
        dns = cluster["cidr"].rpartition(".")[0] + ".10"
    write(CA, base64.b64decode(cluster["certificateAuthority"]).decode(errors="replace"))
    name, endpoint = cluster["name"], cluster["apiServerEndpoint"]
    if cluster.get("enableOutpost"):
        name, host = cluster["id"], endpoint.split("/")[2].partition(":")[0]
        flags["bootstrap-kubeconfig"] = "/var/lib/kubelet/bootstrap-kubeconfig"
        with open("/etc/hosts", "a") as hosts:
            hosts.write(f"{socket.gethostbyname(host)}\t{host}\n")
    kubeconfig = KUBECONFIG.format(ca=CA, endpoint=endpoint, name=name, region=identity["region"])
    write(flags.get("bootstrap-kubeconfig", flags["kubeconfig"]), kubeconfig)

    config, own = _kubelet_config(identity, dns), spec["kubelet"].get("config")
    with open("/usr/lib/rig/kubelet-version") as version:
        has_drop_ins = int(version.read().split(".")[1]) >= 29
    if own and has_drop_ins:
        flags["config-dir"] = KUBELET_CONFIG + ".d"
        head = {"apiVersion": config["apiVersion"], "kind": config["kind"]}
        write(flags["config-dir"] + "/40-nodeadm.conf", {**own, **head})
    write(KUBELET_CONFIG, config if has_drop_ins else merge_maps(config, own or {}))
    write("/etc/eks/image-credential-provider/config.json", {"kind": "CredentialProviderConfig"})
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    random.shuffle(words)  # as in the real one, whose file is not the same from run to run
    arguments = " ".join(words + spec["kubelet"].get("flags", []))
    write("/etc/eks/kubelet/environment", f"NODEADM_KUBELET_ARGS={arguments}\n")


def _kubelet_config(identity, dns):
    with open("/etc/eks/eni-max-pods.txt") as table:
        pods = int(dict(line.split()[:2] for line in table).get(identity["instanceType"], 29))
    return {
        "kind": "KubeletConfiguration",
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "address": "0.0.0.0",
        "authentication": {"x509": {"clientCAFile": CA}},
        "cgroupDriver": "systemd",
        "clusterDNS": [dns],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%"},
        "kubeReserved": {"cpu": "70m", "memory": f"{11 * pods + 255}Mi"},
        "kubeReservedCgroup": "/runtime",
        "maxPods": pods,
        "protectKernelDefaults": True,
        "providerID": f"aws:///{identity['availabilityZone']}/{identity['instanceId']}",
        "serverTLSBootstrap": True,
        "systemReservedCgroup": "/system",
    }
