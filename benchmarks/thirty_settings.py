"""The same 30 settings for nodeprep and for each peer, in that peer's own idiom."""

import shlex

import yaml

BASE = "/srv/bench"
SYSCTL = {"net.core.somaxconn": 4321, "net.ipv4.tcp_fin_timeout": 17}
RESET = f"""
rm -rf {BASE} /var/lib/nodeprep* /run/nodeprep* /etc/sysctl.d/*nodeprep*
mkdir {BASE}; : >/etc/sysctl.conf
sysctl -qw {" ".join(f"{name}=60" for name in SYSCTL)}
"""
# Prints what the settings are about, to show that every tool did the same work.
STATE = f"""
cd {BASE}; find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; grep -r '' . | sort
sysctl {" ".join(SYSCTL)}
"""


def settings(scale=1):
    """Directories, files, links and lines. With the two sysctl values they make 30 x scale."""
    directories = [f"{BASE}/directory-{n}" for n in range(5 * scale)]
    files = {f"{BASE}/file-{n}.conf": f"key={n}\n" for n in range(17 * scale - len(SYSCTL))}
    links = {f"{BASE}/link-{n}": f"{BASE}/file-{n}.conf" for n in range(4 * scale)}
    lines = {f"{BASE}/list-{n}": f"entry {n}" for n in range(4 * scale)}
    return directories, files, links, lines


def nodeprep_document(scale=1):
    directories, files, links, lines = settings(scale)
    spec = {
        "directories": [{"path": path, "mode": "0750"} for path in directories],
        "files": [{"path": path, "content": text, "mode": "0640"} for path, text in files.items()],
        "symlinks": [{"path": path, "target": target} for path, target in links.items()],
        "lines": [{"path": path, "line": line} for path, line in lines.items()],
        "sysctl": SYSCTL,
    }
    return yaml.safe_dump({"apiVersion": "nodeprep/v1", "kind": "NodePrep", "spec": spec})


def cloud_config():
    """It has a module only for files, so one guarded script does the rest."""
    directories, files, links, lines = settings()
    written = {**files, "/etc/sysctl.conf": "".join(f"{k}={v}\n" for k, v in SYSCTL.items())}
    commands = [f"install -d -m 0750 {' '.join(directories)}", "sysctl -qp"]
    commands += [f"ln -sfn {target} {path}" for path, target in links.items()]
    for path, line in lines.items():
        commands.append(f"grep -qsx {shlex.quote(line)} {path} || echo {line} >>{path}")
    return yaml.safe_dump(
        {
            "cloud_config_modules": [["write_files", "always"], ["bootcmd", "always"]],
            "write_files": [
                {"path": path, "content": text, "permissions": "0640"}
                for path, text in written.items()
            ],
            "bootcmd": commands,
        }
    )


def ansible_playbook():
    directories, files, links, lines = settings()
    tasks = [{"file": {"path": path, "state": "directory", "mode": "0750"}} for path in directories]
    tasks += [{"copy": {"dest": p, "content": text, "mode": "0640"}} for p, text in files.items()]
    tasks += [{"file": {"path": p, "src": target, "state": "link"}} for p, target in links.items()]
    tasks += [{"lineinfile": {"path": p, "line": t, "create": True}} for p, t in lines.items()]
    # The sysctl module is not part of ansible-core.
    for name, value in SYSCTL.items():
        tasks.append({"lineinfile": {"path": "/etc/sysctl.conf", "line": f"{name}={value}"}})
    tasks.append({"command": "sysctl -qp"})
    variables = {"ansible_python_interpreter": "/usr/bin/python3", "ansible_pipelining": True}
    play = {"hosts": "localhost", "connection": "local", "gather_facts": False}
    return yaml.safe_dump([{**play, "vars": variables, "tasks": tasks}])


def pyinfra_deploy():
    directories, files, links, lines = settings()
    code = ["from io import StringIO", "from pyinfra.operations import files, server"]
    code += [f"files.directory({path!r}, mode='750')" for path in directories]
    code += [f"files.put(StringIO({text!r}), {p!r}, mode='640')" for p, text in files.items()]
    code += [f"files.link({path!r}, {target!r})" for path, target in links.items()]
    code += [f"files.line({path!r}, {line!r})" for path, line in lines.items()]
    code += [f"server.sysctl({name!r}, {value}, persist=True)" for name, value in SYSCTL.items()]
    return "\n".join(code) + "\n"
