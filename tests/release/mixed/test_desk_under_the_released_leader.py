"""A released leader knows of no desk, and the lock alone keeps prompts waiting."""

from tests.support.desk import DeskTerminal, install_scripted_claude


def test_prompts_wait_and_go_on(cluster, commands):
    install_scripted_claude(cluster)
    cluster.command = commands["released"]
    cluster.lead()
    cluster.command = commands["current"]
    api = cluster.follow("api", "--agent", "claude")
    api.ask("phone")

    with DeskTerminal(cluster, "api") as desk:
        desk.shows("The leader is of an older version")
        desk.shows("so far: [phone;]")
        api.say("remember")
        api.say("/model")
        api.hears("at the desk, so nothing was done")
        desk.enter("desk", then="did desk")
        desk.enter("quit")
        assert desk.status() == 0
    api.hears("earlier: phone;desk;")
