"""Steps for tests of /ship in an in-process follower."""

from tests.follower.git_steps import act
from topicbus_protocol.items import GitAction


async def ship(follower, message=""):
    return await act(follower, GitAction("ship", message))


def labels(card):
    return [button.label for button in card.buttons]


async def tap(follower, card, label):
    assert label in labels(card), card
    return await act(follower, card.buttons[labels(card).index(label)].action)
