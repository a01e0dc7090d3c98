"""Follows a script's control flow. Where only the node can decide, it takes every way."""

from __future__ import annotations

from functools import partial
from itertools import groupby
from typing import Callable, Sequence

from nodeprep.userdata.shell import commands
from nodeprep.userdata.shell.conditions import Truth, any_of, decide, negate
from nodeprep.userdata.shell.state import EXIT, RETURN, Shell
from nodeprep.userdata.shell.syntax import Statement
from nodeprep.userdata.shell.trace import Script
from nodeprep.userdata.shell.values import UNKNOWN, Changes, blur
from nodeprep.userdata.shell.words import matches
from nodeprep.userdata.shell.world import World

# A longer loop is followed once, with its variable unknown.
_LONGEST_LOOP = 32

Arm = Callable[[], Truth]


class Interpreter(Shell):
    def child(self) -> Interpreter:
        return Interpreter(self.world, self.script)

    def run_script(self, script: Script) -> Truth:
        world = self.world
        if sum(running.text == script.text for running, _ in world.trail) > 1:
            return None  # It runs itself.
        outer = self.script, world.trail, world.budget.where
        self.script, world.budget.where = script, script.where
        script.assigned = self.assigned
        status: Truth = True
        with world.budget:
            for statement in world.program(script).statements:
                if self.flow:
                    break
                world.trail = (*outer[1], (script, statement))
                world.budget.where = script.at(statement.start)
                status = self.run(statement)
        self.script, world.trail, world.budget.where = outer
        return status

    def run(self, statement: Statement) -> Truth:
        self.world.budget.command()
        self.position = statement.start
        if statement.kind == "simple":
            return commands.run(self, statement)
        status: Truth
        with self.world.budget:
            run: Arm = partial(getattr(self, f"_run_{statement.kind}"), statement)
            status = commands.redirected(self, statement, run) if statement.redirects else run()
        return status

    def _run_block(self, statement: Statement) -> Truth:
        status: Truth = True
        for child in statement.children:
            if not self.flow:
                status = self.run(child)
        return status

    def _run_subshell(self, statement: Statement) -> Truth:
        return self.in_subshell(partial(self._run_block, statement))

    def _run_not(self, statement: Statement) -> Truth:
        return negate(self._run_block(statement))

    def _run_function(self, statement: Statement) -> Truth:
        self.functions["".join(statement.words)] = (self.script, statement.children[-1])
        return True

    def _run_test(self, statement: Statement) -> Truth:
        words = [self.expander.text(word) for word in statement.words[1:-1]]
        return self.test(decide(words, self.world.budget, patterns=True))

    def _run_pipeline(self, statement: Statement) -> Truth:
        outer = self.stdin, self.stdout
        status: Truth = None
        for child in statement.children:
            self.stdout = outer[1] if child is statement.children[-1] else []
            status = self.in_subshell(partial(self.run, child))
            if self.stdout is not outer[1]:
                self.stdin = self.collect(self.stdout or [])
        self.stdin, self.stdout = outer
        return status

    def _run_list(self, statement: Statement) -> Truth:
        probes = self.world.probes
        status = self.run(statement.children[0])
        if statement.words[:1] == ["&&"] and _finds_device(statement.children[0]):
            probes = self.world.probes
        pairs = zip(statement.words, statement.children[1:])
        for operator, group in groupby(pairs, key=lambda pair: pair[0]):
            wanted = operator == "&&"
            chain = partial(self._run_chain, [child for _, child in group], wanted, probes)
            if self.flow or status is (not wanted):
                continue
            if status is None:
                rest = self._fork([chain, _nothing], guards=self.world.probes > probes)
                status = rest if rest is (not wanted) else None
            else:
                status = chain()
        return status

    def _run_chain(self, children: list[Statement], wanted: bool, probes: int) -> Truth:
        """Commands joined by the same operator: each runs while the status is `wanted`."""
        world, guarded, unsure = self.world, self.world.guarded, self.unsure
        status: Truth = wanted
        for child in children:
            world.guarded = guarded or world.probes > probes
            last = self.run(child)
            if self.flow and status is None:
                self.flow = ""
            if self.flow or last is (not wanted):
                status = last
                break
            if last is None:
                status, self.unsure = None, True
        world.guarded, self.unsure = guarded, unsure
        return status

    def _run_if(self, statement: Statement) -> Truth:
        clauses = [statement, *statement.children[2:]]
        arms: list[Arm] = []
        for clause in clauses:
            if clause.kind not in ("if", "elif"):
                return self._choose(arms, partial(self.run, clause))
            truth = self.run(clause.children[0])
            if truth:
                return self._choose(arms, partial(self.run, clause.children[1]))
            if truth is None and _finds_device(clause.children[0]):
                arms.append(partial(self._run_as_guarded, self.world.guarded, clause.children[1]))
            elif truth is None:
                arms.append(partial(self.run, clause.children[1]))
        return self._choose(arms, _nothing)

    _run_elif = _run_if

    def _run_as_guarded(self, guarded: bool, statement: Statement) -> Truth:
        self.world.guarded = guarded
        return self.run(statement)

    def _run_case(self, statement: Statement) -> Truth:
        subject = self.expander.text("".join(statement.words))
        arms: list[Arm] = []
        for item in statement.children:
            patterns = [self.expander.text(word) for word in item.words]
            truth = any_of(matches(subject, pattern, self.world.budget) for pattern in patterns)
            if truth:
                return self._choose(arms, partial(self.run, item))
            if truth is None:
                arms.append(partial(self.run, item))
        return self._choose(arms, _nothing)

    def _choose(self, possible: list[Arm], otherwise: Arm) -> Truth:
        if not possible:
            return otherwise()
        self._fork([*possible, otherwise], guards=True)
        return None

    def _run_for(self, statement: Statement) -> Truth:
        name, *words = statement.words
        items = [field for word in words for field in self.expander.fields(word)]
        if len(items) > _LONGEST_LOOP or any(c in "".join(items) for c in UNKNOWN + "*?"):
            self.assign(name, UNKNOWN)
            return self._repeat(statement.children[-1])
        unsure = self.unsure
        for item in items:
            self.assign(name, item)
            self.run(statement.children[-1])
            flow = self._end_iteration()
            if flow and flow != "continue":
                break
        self.unsure = unsure
        return None

    def _run_while(self, statement: Statement) -> Truth:
        truth = self.run(statement.children[0])
        if truth is (statement.kind == "until") or self.flow:
            return True
        return self._repeat(statement.children[1])

    _run_until = _run_while

    def _repeat(self, body: Statement) -> Truth:
        """A body that runs any number of times: what it sets is unknown afterwards."""

        def once() -> Truth:
            self.run(body)
            self._end_iteration()
            return None

        unsure = self.unsure
        self._fork([once, _nothing], guards=False)
        self.unsure = unsure
        return None

    def _end_iteration(self) -> str:
        flow = self.flow
        if flow in ("break", "continue"):
            self.flow = ""
        return flow

    def _fork(self, arms: Sequence[Arm], *, guards: bool) -> Truth:
        """Takes each arm from the same state, and keeps what they agree on. Gives the first's."""
        world = self.world
        world.forks += 1
        fork, branch, guarded = world.forks, world.branch, world.guarded
        statuses, flows, results = [], [], []
        for number, arm in enumerate(arms):
            world.branch, world.guarded = (branch, fork, number), guarded or guards
            self.variables.begin()
            statuses.append(arm())
            flows.append(self.flow)
            self.flow = ""
            results.append(self.variables.undo())
        self._keep([changes for changes, flow in zip(results, flows) if not flow.startswith(EXIT)])
        going_on = [number for number, flow in enumerate(flows) if not flow]
        world.branch, world.guarded = branch, guarded
        if not going_on:
            self.flow = next((flow for flow in flows if not flow.startswith(EXIT)), flows[0])
        elif len(going_on) < len(arms):
            world.branch = (branch, fork, going_on[0]) if len(going_on) == 1 else branch
            # `[ -f done ] && exit 0` guards the rest of the script; `|| exit 1` only checks.
            world.guarded = guarded or (guards and bool({EXIT, RETURN, "continue"} & set(flows)))
            self.unsure = self.unsure or any(f and not f.startswith(EXIT) for f in flows)
        return statuses[0]

    def _keep(self, results: list[Changes]) -> None:
        current = self.variables.values
        for name in sorted({name for changes in results for name in changes}):
            values = [changes.get(name, current.get(name)) for changes in results]
            kept = values[0]
            for value in values[1:]:
                if value != kept:
                    self.charge(kept, value)
                    kept = kept or value if " " in name else blur(kept, value)
            self.variables.set(name, kept)


def _finds_device(condition: Statement) -> bool:
    """That a disk is there is as true on a second run as on the first, so it guards nothing."""
    words = condition.words
    if words[:1] not in (["["], ["[["], ["test"]) or not 3 <= len(words) <= 4:
        return False
    return words[1] == "-b" or (words[1] == "-e" and "/dev/" in words[2])


def _nothing() -> Truth:
    return True


def run_process(world: World, script: Script) -> None:
    """Follows one script that cloud-init starts."""
    shell = Interpreter(world, script)
    shell.in_subshell(partial(shell.run_script, script))
