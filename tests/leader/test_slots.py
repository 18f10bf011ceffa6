"""Slots' labels, and which slot a new workspace gets."""

from topicbus_leader.model.slots import lowest_free, slot_label


def test_slots_run_from_a_to_zz_and_the_lowest_free_is_taken():
    assert [slot_label(slot) for slot in (0, 25, 26, 27, 701)] == ["A", "Z", "AA", "AB", "ZZ"]
    assert (lowest_free({0, 2}, 26), lowest_free({0, 1}, 2)) == (1, None)
