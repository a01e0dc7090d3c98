"""The steps of the hand-off: those of the image's joiner, between two that both joiners share."""

from __future__ import annotations

from functools import partial
from typing import Iterable, Iterator

from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Skipped, Step
from nodeprep.handoff import gate, hold, image, slots

REQUEST_STEP = "request:cluster"


def steps(context: Context, refused: dict[str, str]) -> list[Step]:
    """`refused` are the inputs that keep the gate closed, with their errors."""
    host, request = context.host, context.request
    joiner = image.joiner(host.files)
    if not host.has_systemd or joiner is None:
        return [_NoHandOff()] if request and request.name else []
    kubelet = image.kubelet_unit(host.files)
    if joiner == image.NODEADM:
        from nodeprep.handoff import nodeadm

        return [_Request(refused), *nodeadm.steps(context), _Join(kubelet)]
    if not request or not request.name:
        return [_Request(refused), _Join(kubelet, starts_if_enabled=True)]
    from nodeprep.handoff.script.step import ScriptStep

    step = ScriptStep(request, kubelet)
    if context.slot != slots.EARLY:
        context.restarts.deferred.update(step.units)
    return [_Request(refused), step, _Join(kubelet)]


def _complete_request(context: Context) -> None:
    request = context.request
    if request:
        request.add_labels(context.needs.labels, "the NodePrep's labels")
        for line in request.conflicts():
            context.note(line)


def _note_unmet_needs(context: Context) -> None:
    needs = context.needs
    unmet = {"labels": needs.labels, "containerd's registry path": needs.registry_directory}
    if any(unmet.values()):
        context.note(
            f"{' and '.join(filter(unmet.get, unmet))} will be set by the hand-off, which needs "
            "a NodeConfig, `nodeprep bootstrap` or a call of the hooked bootstrap.sh"
        )


class _NoHandOff(Step):
    phase = Phase.HANDOFF

    def __init__(self) -> None:
        super().__init__("handoff:cluster")

    def observe(self, context: Context) -> Iterable[Change]:
        _complete_request(context)
        if not context.host.has_systemd:
            raise Skipped("needs a running system")
        raise StepError(
            f"the input describes a cluster, but this image has neither {image.NODEADM} nor "
            f"{image.SCRIPT}; use an EKS image, or take the cluster out of the input"
        )


class _Request(Step):
    """Completes the request with the steps' labels, and says which source won what."""

    phase = Phase.HANDOFF
    quiet = True

    def __init__(self, refused: dict[str, str]) -> None:
        super().__init__(REQUEST_STEP)
        self._refused = refused

    def observe(self, context: Context) -> Iterable[Change]:
        for name, error in self._refused.items():
            raise StepError(
                f"the input {name} was refused ({error}); give it again corrected, "
                f"or run `nodeprep forget {name}`"
            )
        _complete_request(context)
        return ()


class _Join(Step):
    """Opens the gate, and notes that the node has joined."""

    phase = Phase.HANDOFF
    quiet = True

    def __init__(self, kubelet: str, *, starts_if_enabled: bool = False) -> None:
        super().__init__("join:kubelet")
        self.units = (kubelet,)
        self._starts_if_enabled = starts_if_enabled

    def observe(self, context: Context) -> Iterator[Change]:
        systemd, name = context.host.systemd, self.units[0]
        if self._starts_if_enabled:
            hold.end(context)
            _note_unmet_needs(context)
        elif hold.is_held(context.host.files):
            return
        gate.open(context)
        if gate.notice_join(context) or not self._starts_if_enabled:
            return
        # A call that nodeprep never saw may have enabled kubelet, and met the closed gate.
        if systemd.unit(name).enabled and not systemd.unit(name).started:
            yield Change(f"start {name}", partial(systemd.control, "start", name))
            gate.notice_join(context)
