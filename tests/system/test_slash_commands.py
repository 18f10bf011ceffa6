"""Which messages are the bot's slash commands, and its menu of them."""

from tests.support.cluster import wait_for


def test_commands_are_the_bot_s_and_other_slashes_are_prompts(cluster, api):
    assert "Each workspace has its own topic" in api.ask(f"/HELP@{cluster.sim.bot_username}").text
    api.say("/help@some_other_bot")
    assert api.ask("/usr/bin/env is missing").text == "echo: /usr/bin/env is missing"
    assert api.started == ["/usr/bin/env is missing"]


def test_editing_a_command_says_to_send_it_again(cluster, api):
    cluster.user.edit(api.say("/snooze 2x"), "/snooze 2h")

    api.hears("Send it again")
    assert api.status["state"] == "idle"


def test_the_menu_is_registered(cluster, leader):
    call = wait_for(lambda: [call for call in cluster.sim.calls("setMyCommands") if call.status])[0]
    assert call.status == 200 and {"stop", "queue", "new"} <= {
        each["command"] for each in call.params["commands"]
    }


def test_the_agent_s_own_commands_pass_through(cluster, agent):
    assert agent.ask(f"/compact@{cluster.sim.bot_username} now").text == "echo: /compact now"
