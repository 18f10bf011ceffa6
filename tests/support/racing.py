"""What tests of a race with real processes look for."""

from tests.support.cluster import git, wait_for


def card_in(workspace):
    """The newest race's card in this topic, as it stands."""
    return next(reversed(workspace.saying("🏁 Race")), None)


def card_with(workspace, *words, button=None):
    def matching():
        card = card_in(workspace)
        is_match = card and all(each in card.text for each in words) and button in (None, *card.buttons)
        return card if is_match else None

    return wait_for(
        matching,
        expected=f"a card with {words} and the button {button}",
        found=lambda: f"The topic has {[(each.text, each.buttons) for each in workspace.messages]}.",
    )


def entrant_of(cluster, agent):
    """Waits for the workspace of the entrant with this agent, and for its topic."""

    def named():
        return [name for name in cluster.topic_names() if f"-{agent}-" in name]

    [name] = wait_for(named, found=lambda: f"The topics are {cluster.topic_names()}.")
    [path] = [each["path"] for each in cluster.status()["workspaces"] if each["name"] == name]
    return cluster.workspace(name, directory=path)


def has_only_its_own_checkout(repository):
    return (
        len(git(repository, "worktree", "list").splitlines()) == 1 and git(repository, "branch") == "* main\n"
    )
