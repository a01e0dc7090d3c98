"""Takes in what one pass is given: checks it together with the node's inputs, then saves it."""

from __future__ import annotations

from functools import partial
from typing import Sequence

from nodeprep.engine.context import Context
from nodeprep.engine.step import Step
from nodeprep.handoff import gate, hook, image, joiners, local_disks
from nodeprep.handoff.slots import EARLY
from nodeprep.node import nesting
from nodeprep.node.inputs import Wanted, read_standing
from nodeprep.node.saved import CALLS, Input, SavedInputs
from nodeprep.node.slots import DISKS

_LAST_GOOD = "accepted"


class Intake:
    """Nothing is written before `commit`, so refused input leaves the saved inputs as they were."""

    def __init__(self, context: Context, given: Sequence[Input]) -> None:
        self.context = context
        host, records = context.host, context.records
        self.queue = nesting.queue(records)
        self.given = [*self.queue.all(), *given]
        self.saved = SavedInputs(records)
        self.joiner = image.joiner(host.files)
        self.can_join = host.has_systemd and self.joiner is not None
        # Whether this pass opens and closes the gate.
        self.gated = self.can_join and context.slot != DISKS
        closed = gate.read(records) if self.gated else None
        self._was_closed = closed is not None
        # The error of each refused input that keeps the gate closed, by the input's name.
        self.refused = closed.refused if closed else {}
        self.notices: list[str] = []
        self._standing: list[Input] = []

    def last_good(self) -> SavedInputs:
        """The baked files and the user-data as they were when last accepted."""
        return SavedInputs(self.context.records, _LAST_GOOD)

    def forget(self, name: str) -> None:
        known = [*self.saved.names, *self.refused]
        matches = {
            each for each in known if each == name or name == CALLS == each.partition(":")[0]
        }
        for each in matches or {name}:
            if not self.refused.pop(each, None) or each in self.saved.names:
                self.saved.forget(each)

    def accept(self) -> tuple[Wanted, list[Step]]:
        self.add_given()
        return self.assemble(read_standing(self.context.host, self.context.slot))

    def add_given(self) -> None:
        for given in self.given:
            if given.problem:
                raise given.problem
            self.refused.pop(given.name, None)
            if given.is_call:
                self._add_call(given)
            else:
                self.saved.put(given)

    def _add_call(self, given: Input) -> None:
        from nodeprep.node import calls

        self.notices += calls.save(self.context.host, self.saved, given)
        for name in list(filter(calls.is_call_name, self.refused)):
            if calls.corrects(given.name, name):
                del self.refused[name]

    def assemble(self, standing: list[Input]) -> tuple[Wanted, list[Step]]:
        """What these and the saved inputs ask for, and its steps, with the hand-off's."""
        context = self.context
        wanted = Wanted([*standing, *self.saved.all()])
        self._standing = [each for each in standing if each in wanted.speaking]
        context.request = wanted.request
        context.needs.environment.update(wanted.passed_on)
        if wanted.request:
            context.redact.add(wanted.request.secrets())
        hooked = partial(hook.is_hooked, context.host.files, local_disks.SCRIPT_PATHS)
        steps, notices = local_disks.settle(context, wanted.steps, hooked=hooked)
        self.notices += notices
        if context.slot == DISKS:
            return wanted, list(steps)
        return wanted, [*steps, *joiners.steps(context, self.refused)]

    def commit(self, wanted: Wanted) -> None:
        """The gate closes before the inputs are saved, so that a kill leaves it closed."""
        if self.gated:
            last_good = self.last_good()
            last_good.replace_all(self._standing)
            if gate.notice_join(self.context):
                self.refused.clear()
                gate.open(self.context)
            elif (
                self._was_closed
                or last_good.changed
                or self.saved.changed
                or (self.context.slot == EARLY and wanted.speaking)
            ):
                gate.close(self.context, gate.UNFINISHED, self.refused)
            last_good.commit()
        self.saved.commit()
        self.drop_queue()

    def has_new_queued(self) -> bool:
        """Whether a command has queued input that this pass lacks. Repeated input is dropped."""
        self.queue = nesting.queue(self.context.records)
        if self.context.planning or not self.queue.names:
            return False
        applied = [(each.name, each.files) for each in [*self.saved.all(), *self.given]]
        if any((each.name, each.files) not in applied for each in self.queue.all()):
            return True
        self.drop_queue()
        return False

    def drop_queue(self) -> None:
        if self.queue.names:
            self.queue.replace_all([])
            self.queue.commit()
