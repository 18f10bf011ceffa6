"""The settings that a run has, and how much load and harm fit them."""

from dataclasses import dataclass, field

from topicbus_simulator import Simulator


@dataclass(frozen=True)
class Mode:
    prompts: int  # Plain ones. Each scene adds about two more.
    kills: int
    kill_every_s: float
    scenes_per_kill: float
    faults_per_kill: float
    settings: dict = field(default_factory=dict)  # All others have their defaults.
    has_flood_limits: bool = False
    long_pause_s: float = 7  # Past `frozen_after`.
    rest_s: float = 2  # The longest that a slow user waits between rounds.
    repeats_s: tuple[int, ...] = (1, 2)  # Schedules' intervals. Users cannot go below a minute.

    def configure(self, cluster):
        cluster.configure(send_rate="", activity="", dashboard="")
        cluster.configure(**self.settings)
        if min(self.repeats_s) < 60:
            cluster.env["TEST_SHORT_INTERVALS"] = "1"
        if self.has_flood_limits:
            cluster.sim.stop()
            cluster.sim = sim = Simulator(flood_limits=True).start()
            cluster.user, cluster.chat_id = sim.owner, sim.owner.id
            cluster.env["TELEGRAM_BOT_TOKEN"] = sim.token
            cluster.configure(api_url=sim.api_url, owner=sim.owner.id)


# The chat takes one call a second, and everything here must share that.
DEFAULT = Mode(
    15, 200, 1.2, scenes_per_kill=0.12, faults_per_kill=0.1, has_flood_limits=True, rest_s=60, repeats_s=(60,)
)
# With a rate, calls still go by priority as they do by default. With 0 they would not.
UNPACED = Mode(20_000, 1_000, 0.85, scenes_per_kill=1, faults_per_kill=1, settings={"send_rate": 500})
# For `make test`: it waits less for a hung call or a frozen leader.
QUICK = Mode(
    400,
    24,
    0.5,
    scenes_per_kill=1,
    faults_per_kill=1,
    settings={"send_rate": 500, "frozen_after": 2, "request_timeout": 1.5, "poll_timeout": 1},
    long_pause_s=3.5,
)
MODES = {"default": DEFAULT, "unpaced": UNPACED, "quick": QUICK}
