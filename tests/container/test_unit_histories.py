"""After any history of inputs, drift, kills and reboots, services run what the input says."""

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from rigs.soak import SOAK
from rigs.tree import document

UNIT = """[Service]
ExecStartPre=/bin/sh -c 'echo $VALUE $(cat /etc/app.conf) >/run/loaded'
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
"""
DRIFTS = [
    "systemctl stop app",
    "systemctl disable app",
    "echo drift >/etc/app.conf; systemctl restart app",
    "rm /etc/systemd/system/app.*.d/value.conf; systemctl daemon-reload; systemctl restart app",
]
INPUTS = st.tuples(st.sampled_from("ab"), st.sampled_from("12"), st.booleans(), st.booleans())


def text(choice):
    if choice is None:
        return document({})
    value, setting, enabled, started = choice
    drop_in = {"name": "value", "content": f"[Service]\nEnvironment=VALUE={value}\n"}
    unit = {"name": "app", "content": UNIT, "dropIns": [drop_in], "enabled": enabled}
    return document(
        {
            "files": [{"path": "/etc/app.conf", "content": setting, "restart": ["app"]}],
            "units": [{**unit, "state": "started" if started else "stopped"}],
        }
    )


class History(RuleBasedStateMachine):
    def __init__(self, node):
        super().__init__()
        self.node = node
        self.choice = None

    def run(self, command, **options):
        return self.node.run(f"nodeprep {command} -c -", input=text(self.choice), **options).stdout

    @rule(choice=INPUTS, moment=st.integers(1, 20))
    def kill(self, choice, moment):
        self.choice = choice
        with self.node.mutations(kill_at=moment, moment="after"):
            self.run("apply", check=False)

    @rule(choice=INPUTS, drift=st.sampled_from(DRIFTS))
    def drift_and_apply(self, choice, drift):
        self.apply(choice)
        self.node.run(drift, check=False)
        self.apply(choice)

    @rule()
    def reboot(self):
        self.node.power_off()
        self.node.boot()

    @rule(choice=st.one_of(INPUTS, st.none()))
    def apply(self, choice):
        self.choice = choice
        planned, applied = self.run("plan"), self.run("apply")
        assert changed(planned) == changed(applied)
        assert changed(self.run("apply")) == []
        found = self.node.out(
            "systemctl is-enabled -q app && echo enabled;"
            "systemctl is-active -q app && cat /run/loaded; ls /etc/app.conf",
            check=False,
        )
        value, setting, enabled, started = choice or [None] * 4
        wanted = [
            enabled and "enabled",
            started and f"{value} {setting}",
            choice and "/etc/app.conf",
        ]
        assert found.splitlines() == [each for each in wanted if each]

    def teardown(self):
        self.apply(self.choice)
        self.apply(None)


def changed(report):
    return [line.split()[1] for line in report.splitlines() if line.startswith("changed ")]


def test_any_history_ends_as_the_input_says(boot):
    node = boot("plain")
    size = {"max_examples": 100 if SOAK else 3, "stateful_step_count": 5}
    run_state_machine_as_test(
        lambda: History(node), settings=settings(**size, phases=[Phase.generate])
    )
