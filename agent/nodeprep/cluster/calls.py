"""One call of bootstrap.sh, read as the script reads its flags and variables."""

from __future__ import annotations

from typing import Mapping, Sequence

from nodeprep.cluster import checks
from nodeprep.cluster.kubelet import KubeletArgs
from nodeprep.cluster.problems import Problem, quoted, refuse_fatal
from nodeprep.cluster.quoting import read_extra_args
from nodeprep.config.errors import Where, nearest

# An option is known by its variable, because every option has one.
FLAGS = {
    "--apiserver-endpoint": "APISERVER_ENDPOINT",
    "--b64-cluster-ca": "B64_CLUSTER_CA",
    "--ip-family": "IP_FAMILY",
    "--service-ipv4-cidr": "SERVICE_IPV4_CIDR",
    "--service-ipv6-cidr": "SERVICE_IPV6_CIDR",
    "--dns-cluster-ip": "DNS_CLUSTER_IP",
    "--use-max-pods": "USE_MAX_PODS",
    "--container-runtime": "CONTAINER_RUNTIME",
    "--containerd-config-file": "CONTAINERD_CONFIG_FILE",
    "--docker-config-json": "DOCKER_CONFIG_JSON",
    "--enable-docker-bridge": "ENABLE_DOCKER_BRIDGE",
    "--aws-api-retry-attempts": "API_RETRY_ATTEMPTS",
    "--pause-container-account": "PAUSE_CONTAINER_ACCOUNT",
    "--pause-container-version": "PAUSE_CONTAINER_VERSION",
    "--enable-local-outpost": "ENABLE_LOCAL_OUTPOST",
    "--cluster-id": "CLUSTER_ID",
    "--mount-bpf-fs": "MOUNT_BPF_FS",
    "--local-disks": "LOCAL_DISKS",
    "--kubelet-extra-args": "KUBELET_EXTRA_ARGS",
}
FLAG_OF = {variable: flag for flag, variable in FLAGS.items()}
VARIABLES = (*FLAGS.values(), "PAUSE_CONTAINER_IMAGE")

_CHOICES = {
    "IP_FAMILY": ("ipv4", "ipv6"),
    "CONTAINER_RUNTIME": ("containerd", "dockerd"),
    "ENABLE_DOCKER_BRIDGE": ("true", "false"),  # the script runs this value as a command
    "LOCAL_DISKS": ("raid0", "raid10", "mount", "none"),
}
_SWITCHES = ("USE_MAX_PODS", "ENABLE_LOCAL_OUTPOST", "MOUNT_BPF_FS")
# The script hands these to sed, unescaped.
_SED_WORDS = (
    "PAUSE_CONTAINER_ACCOUNT",
    "PAUSE_CONTAINER_VERSION",
    "PAUSE_CONTAINER_IMAGE",
    "CLUSTER_ID",
)
_GENERATED_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "karpenter.sh/capacity-type",
    "karpenter.k8s.aws/ec2nodeclass",
)


class Call:
    """`options` maps variables to the non-empty values given; `dropped` is what the script skips.

    `problems` lists what is wrong with the call, and `parse_call` raises the fatal ones.
    """

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str], source: str) -> None:
        self.argv = list(argv)
        self.environ = {name: environ[name] for name in VARIABLES if environ.get(name)}
        self.source = source
        self.name = ""
        self.options = dict(self.environ)
        self.dropped: list[str] = []
        self.wants_help = False
        self.kubelet = KubeletArgs()
        self.problems: list[Problem] = []
        self._read_words()
        self._check_options()
        self.extra_args = self.options.pop("KUBELET_EXTRA_ARGS", "")
        self.problems += self.kubelet.read(read_extra_args(self.extra_args), Where(source))

    @property
    def generated(self) -> bool:
        """Whether the call carries the labels of a managed node group or of Karpenter."""
        return any(label in self.kubelet.labels for label in _GENERATED_LABELS)

    def _note(self, rule: str, message: str, *, fatal: bool = True) -> None:
        self.problems.append(Problem(rule, message, Where(self.source), fatal=fatal))

    def _read_words(self) -> None:
        given: dict[str, str] = {}
        positional = []
        words = iter(self.argv)
        for word in words:
            if word in ("-h", "--help"):
                self.wants_help = True
            elif word not in FLAGS:
                positional.append(word)
            else:
                value = next(words, None)
                if value is None:
                    self._note("missing-value", f"{word} is the last word; give it a value")
                    break
                if given.get(FLAGS[word], value) != value:
                    message = f"{word} is given more than once, and only the last counts"
                    self._note("repeated-flag", message, fatal=False)
                given[FLAGS[word]] = value
        # An empty value also clears the variable, and so selects the script's default.
        self.options = {name: text for name, text in {**self.options, **given}.items() if text}
        self._read_positional(positional)

    def _read_positional(self, words: list[str]) -> None:
        self.name, self.dropped = (words[0], words[1:]) if words else ("", [])
        if self.wants_help:
            self._note("help-flag", "with --help, bootstrap.sh prints its usage and joins nothing")
        elif not self.name:
            self._note("missing-name", "no cluster name is given; put it first, before the flags")
        elif self.name.startswith("-"):
            rule, reason = _not_a_flag(self.name)
            self._note(rule, f"{reason}; bootstrap.sh would take it as the cluster's name")
        elif checks.name_problem(self.name):
            self._note("bad-name", f"the cluster's name {checks.name_problem(self.name)}")
        for previous, word in zip(words, self.dropped):
            if word.startswith("-"):
                rule, reason = _not_a_flag(word)
                self._note(rule, f"{reason}; bootstrap.sh ignores it", fatal=False)
            elif word.strip() and (not previous.startswith("-") or "=" in previous):
                message = f"bootstrap.sh ignores the word {quoted(word)}; check the quoting"
                self._note("dropped-word", message, fatal=False)

    def _check_options(self) -> None:
        options = self.options
        if "IP_FAMILY" in options:
            options["IP_FAMILY"] = options["IP_FAMILY"].lower()
        if "B64_CLUSTER_CA" in options:
            options["B64_CLUSTER_CA"] = "".join(options["B64_CLUSTER_CA"].split())
        for variable, value in options.items():
            flag = FLAG_OF.get(variable, variable)
            rule, problem = option_problem(variable, value)
            if problem:
                self._note(rule, f"{flag} {problem}")
            elif variable in _SWITCHES and value not in ("true", "false"):
                message = f"{flag} is {quoted(value)}, and anything but 'true' means false"
                self._note("odd-switch", message, fatal=False)
        if options.get("IP_FAMILY") == "ipv4" and "SERVICE_IPV6_CIDR" in options:
            self._note("bad-value", "--service-ipv6-cidr contradicts --ip-family ipv4; drop one")


def option_problem(variable: str, value: str) -> tuple[str, str]:
    """A rule's name, and what is wrong with the option's value or ""."""
    if variable == "B64_CLUSTER_CA":
        return "bad-ca", checks.certificate_problem(value)
    if variable == "APISERVER_ENDPOINT":
        return "bad-endpoint", checks.endpoint_problem(value)
    if variable in ("SERVICE_IPV4_CIDR", "SERVICE_IPV6_CIDR"):
        return "bad-cidr", checks.cidr_problem(value, variable[8:12].lower())
    if variable == "DNS_CLUSTER_IP":
        return "bad-value", checks.addresses_problem(value)
    expected = ""
    if variable in _CHOICES and value not in _CHOICES[variable]:
        expected = "one of " + ", ".join(_CHOICES[variable])
    elif variable == "API_RETRY_ATTEMPTS" and not checks.is_number(value, 10**6):
        expected = "a whole number"
    elif variable in _SED_WORDS and not checks.made_of(value, checks.ALPHANUMERIC + "-_.:/@"):
        expected = "made of letters, digits and -_.:/@"
    elif variable == "DOCKER_CONFIG_JSON" and not _is_json_object(value):
        return "bad-value", "must be a JSON object as text, not a path"
    elif "\0" in value:
        return "bad-value", "must not hold a NUL character"
    return "bad-value", expected and f"must be {expected}, found {quoted(value)}"


def _is_json_object(text: str) -> bool:
    import json

    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _not_a_flag(word: str) -> tuple[str, str]:
    flag = word.partition("=")[0]
    if flag in FLAGS:
        return "flag-equals-value", f"{flag}=VALUE is not understood (write {flag} VALUE)"
    match = nearest(flag, FLAGS)
    hint = f" (did you mean {match}?)" if match else ""
    return "unknown-flag", f"{quoted(flag)} is not one of the script's flags{hint}"


def parse_call(argv: Sequence[str], environ: Mapping[str, str], source: str) -> Call:
    """The call with these arguments, which exclude the script's own name. Bad ones are refused."""
    call = Call(argv, environ, source)
    refuse_fatal(call.problems)
    return call
