"""What /ship proposes, recognises and hides."""

import pytest

from topicbus_follower.command_cards import FIX_THE_CHECK
from topicbus_follower.git.command import UserRun
from topicbus_follower.shipping import cards, failures, forge, proposals, risks
from topicbus_follower.shipping.steps import Head
from topicbus_shared.base.errors import Rejected
from topicbus_shared.journal.checkpoints import Checkpoint


def test_a_message_comes_from_the_prompts_since_the_last_commit():
    prompts = [
        ("committed long ago", "0000000 on main"),
        ("Can you please fix the rounding in prices.py? It is off by a cent.", "1234567 on main"),
        ("ok, go ahead", "1234567 on main"),
        (f"use the key sk-{'a1' * 20} there", "1234567 on main"),
        (f"{failures.TASK_PREFIX}the hook failed.", "1234567 on main"),
        (FIX_THE_CHECK, "1234567 on main"),
        ("now add a test", "1234567 on main"),
    ]
    turns = [Checkpoint(n, text, "a", "b", head_after=head) for n, (text, head) in enumerate(prompts)]
    turns.append(Checkpoint(9, "do and commit", "a", "b", head_before="0000000", head_after="1234567"))
    message = proposals.commit_message(turns[::-1], Head("main", "1234567abc"), [])
    assert message == "Fix the rounding in prices.py\n\n- Add a test"


@pytest.mark.parametrize(
    "typed", ["Fix it", " Fix it \n", '-m "Fix it"', "“Fix it”", "—m ‘Fix it’", "«Fix it»", "Fix\0 it"]
)
def test_a_message_is_taken_as_people_type_it(typed):
    assert proposals.clean_message(typed) == "Fix it"


def test_a_message_has_a_limit():
    with pytest.raises(Rejected, match="at most 10,000"):
        proposals.clean_message("x" * 10_001)


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("fix(ui): a..b.lock\nmore", "fix-ui-a-b-lock"),
        ("Fix", "fix-3"),
        ("🎉", "changes"),
        ("HEAD", "head-2"),
    ],
)
def test_a_new_branch_has_a_free_and_valid_name(message, name):
    assert proposals.branch_name(message, {"fix/login", "fix-2"}) == name


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (f"GH = 'ghp_{'a1' * 18}'", "access token"),
        ('"db_password": "hunter2hunter2",', "password or key"),
        ("API_KEY=0123456789abcdef0123", "password or key"),
        ("postgres://app:hunter2@db/app", "password in a URL"),
        ("postgres://app:${PASSWORD}@db/app", ""),
        ("token = read_token(sha256_of_file)", ""),
        ('password = os.environ["DB_PASSWORD_2"]', ""),
        ("class='task-list-item-with-a-long-name-2'", ""),
    ],
)
def test_likely_secrets(line, kind):
    assert risks.kind_of_secret(line) == kind


def test_an_example_file_is_no_secret():
    paths = [".env", "app/.env.local", "tls/site.key", ".env.example", "id_rsa.pub", "environment.py"]
    assert list(filter(risks.is_secret_file, paths)) == paths[:3]


def test_output_loses_a_remote_s_login_wherever_it_stands():
    addresses = ["https://ada:p%40ss-word@host/r.git", "https://host/r.git?key=abcdefgh"]
    shown = cards.scrub("bad p@ss-word for https://x:y@host/r.git?key=abcdefgh", addresses)
    assert shown == "bad <password> for https://host/r.git?key=<password>"


@pytest.mark.parametrize(
    "address", ["git@Host:o/r.git", "ssh://git@host:22/o/r.git", "https://u:p@host/o/r/", "host:o/r"]
)
def test_each_form_of_an_address(address):
    assert forge.parse_address(address) == ("host", "o/r")


@pytest.mark.parametrize(
    ("output", "step"),
    [
        ("Host key verification failed.", "connect once"),
        ("git@host: Permission denied (publickey).", "ssh-add"),
        ("fatal: unable to access 'https://host/': Could not resolve host: host", "cannot be reached"),
    ],
)
def test_a_failed_push_names_the_next_step(output, step):
    assert step in str(failures.known_push_failure(UserRun(128, b"", output), has_hook=True))


def test_a_push_that_lost_its_connection_is_not_called_undone():
    run = UserRun(1, b"", "fatal: the remote end hung up unexpectedly")
    assert failures.known_push_failure(run, has_hook=True) is None


def test_advice_on_a_login_fits_the_follower_s_environment():
    denied = UserRun(128, b"", "git@host: Permission denied (publickey).")
    advice = str(failures.known_push_failure(denied, has_hook=False, has_ssh_agent=False))
    assert "SSH_AUTH_SOCK" in advice and "ssh-add" not in advice
    advice = str(failures.forge_failure("gh", UserRun(1, b"", "HTTP 401"), "No", "GH_TOKEN"))
    assert "GH_TOKEN" in advice and "auth login" not in advice
