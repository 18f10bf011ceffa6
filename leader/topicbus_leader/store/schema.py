"""The tables of the leader's store.

A released script is never edited, so its comments name files as they were then. The module that owns a
table has the table's name, or says in its first line which table it owns.
"""

from topicbus_shared.db.sqlite import Addition, Schema

STORE_SCHEMA = Schema(
    application_id=0x54424C31,  # "TBL1"
    can_shrink=True,  # Files pass through it on their way to Telegram.
    by_rowid=("projects", "workspaces", "requests", "races", "moves", "strays", "pieces"),
    migrations=(
        """
        CREATE TABLE leader (epoch INTEGER NOT NULL, revision INTEGER NOT NULL, phase TEXT NOT NULL);
        INSERT INTO leader VALUES (0, 0, 'stable');

        -- telegram/bots.py
        CREATE TABLE bots (id INTEGER PRIMARY KEY, username TEXT NOT NULL, current INTEGER NOT NULL,
                           next_update_id INTEGER);
        CREATE TABLE chat (has_topics INTEGER NOT NULL, default_workspace TEXT);
        INSERT INTO chat VALUES (1, NULL);
        CREATE TABLE flood_waits (chat_id INTEGER PRIMARY KEY, since REAL NOT NULL, seconds REAL NOT NULL);

        -- telegram/outbox.py and chatlog.py
        CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT NOT NULL, body BLOB NOT NULL,
                             state TEXT NOT NULL DEFAULT 'pending');
        CREATE INDEX outbox_lane ON outbox (lane, id);
        CREATE TABLE blobs (id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB NOT NULL);
        CREATE TABLE messages (chat_id INTEGER NOT NULL, message_id INTEGER NOT NULL,
                               workspace_id TEXT, at REAL NOT NULL, ref TEXT, body BLOB, turn_id TEXT,
                               PRIMARY KEY (chat_id, message_id)) WITHOUT ROWID;
        CREATE INDEX messages_turn ON messages (turn_id) WHERE turn_id IS NOT NULL;
        CREATE INDEX messages_ref ON messages (ref) WHERE ref IS NOT NULL;

        -- orchestration/eventlog.py, engine.py and records.py
        CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, command_id TEXT,
                             turn_id TEXT, body TEXT NOT NULL);
        CREATE INDEX events_turn ON events (turn_id);
        CREATE TABLE receipts (command_id TEXT PRIMARY KEY, at REAL NOT NULL, refusal TEXT,
                               result TEXT NOT NULL) WITHOUT ROWID;
        CREATE TABLE projects (id TEXT PRIMARY KEY, body TEXT NOT NULL);
        CREATE TABLE workspaces (id TEXT PRIMARY KEY, body TEXT NOT NULL);
        CREATE TABLE turns (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, workspace_id TEXT NOT NULL,
                            rank REAL NOT NULL, ended_at REAL, body TEXT NOT NULL);
        CREATE INDEX turns_past ON turns (workspace_id) WHERE ended_at IS NOT NULL;
        CREATE INDEX turns_ended ON turns (ended_at) WHERE ended_at IS NOT NULL;
        CREATE INDEX turns_open ON turns (workspace_id, rank, number) WHERE ended_at IS NULL;

        -- bus/links.py
        CREATE TABLE links (
            workspace_id TEXT PRIMARY KEY,
            generation INTEGER NOT NULL DEFAULT 0,
            follower TEXT,
            offline_since REAL,
            recovered INTEGER NOT NULL DEFAULT 1,
            left_cleanly INTEGER NOT NULL DEFAULT 0,
            told_offline INTEGER NOT NULL DEFAULT 0,
            renewal TEXT,
            renewal_session TEXT NOT NULL DEFAULT '',
            paused INTEGER NOT NULL DEFAULT 0,
            model TEXT NOT NULL DEFAULT '',
            journal_id TEXT,
            delivery_head INTEGER NOT NULL DEFAULT 0,
            delivery_acked INTEGER NOT NULL DEFAULT 0,
            exposed INTEGER NOT NULL DEFAULT 0,
            report_cursor INTEGER NOT NULL DEFAULT 0,
            void_through INTEGER NOT NULL DEFAULT 0
        );
        CREATE TABLE deliveries (workspace_id TEXT NOT NULL, seq INTEGER NOT NULL, body BLOB NOT NULL,
                                 PRIMARY KEY (workspace_id, seq)) WITHOUT ROWID;

        -- workspaces/bindings.py
        CREATE TABLE bindings (
            workspace_id TEXT PRIMARY KEY,
            slot INTEGER NOT NULL UNIQUE,
            revision INTEGER NOT NULL,
            since REAL NOT NULL,
            title TEXT NOT NULL,
            chat_id INTEGER,
            thread_id INTEGER,
            topic_since REAL,
            made_by_user INTEGER NOT NULL DEFAULT 0,
            closed INTEGER NOT NULL DEFAULT 0,
            creating INTEGER NOT NULL DEFAULT 0,
            retried INTEGER NOT NULL DEFAULT 0,
            wish TEXT,
            on_exit TEXT,
            exit_due REAL,
            UNIQUE (chat_id, thread_id)
        );

        -- workspaces/strays.py
        CREATE TABLE strays (chat_id INTEGER NOT NULL, thread_id INTEGER NOT NULL, workspace_id TEXT NOT NULL,
                             title TEXT NOT NULL, since REAL NOT NULL, made_by_user INTEGER NOT NULL,
                             is_twin INTEGER NOT NULL, awaited_delivery INTEGER, to_close INTEGER NOT NULL,
                             PRIMARY KEY (chat_id, thread_id));

        -- workspaces/fences.py and cleanup.py
        CREATE TABLE fences (id INTEGER PRIMARY KEY AUTOINCREMENT, operation TEXT NOT NULL, workspace_id TEXT,
                             slot TEXT, title TEXT NOT NULL, chat_id INTEGER, thread_id INTEGER,
                             deletes INTEGER NOT NULL, parks INTEGER NOT NULL, phase TEXT NOT NULL,
                             at REAL NOT NULL, detail TEXT NOT NULL DEFAULT '', alive_at REAL);
        CREATE UNIQUE INDEX fences_active ON fences (workspace_id)
            WHERE phase IN ('fenced', 'deletion-issued', 'commit-ready');
        CREATE TABLE reviews (id TEXT PRIMARY KEY, at REAL NOT NULL, candidates TEXT NOT NULL,
                              report_to TEXT);

        -- workspaces/moves.py
        CREATE TABLE moves (id TEXT PRIMARY KEY, source_id TEXT NOT NULL, target_id TEXT NOT NULL,
                            moved INTEGER NOT NULL DEFAULT 0, kept INTEGER NOT NULL DEFAULT 0, result TEXT,
                            at REAL NOT NULL);

        -- chat/approvals.py
        CREATE TABLE requests (id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL, turn_id TEXT NOT NULL,
                               options TEXT NOT NULL, verdict TEXT, at REAL NOT NULL,
                               message BLOB NOT NULL, takes_text INTEGER NOT NULL);

        -- chat/questions.py and held.py
        CREATE TABLE questions (id TEXT PRIMARY KEY, at REAL NOT NULL, lane TEXT NOT NULL, body TEXT NOT NULL,
                                verdict TEXT);
        CREATE TABLE held (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, chat_id INTEGER NOT NULL,
                           thread_id INTEGER, body TEXT NOT NULL);

        -- chat/pieces.py and signs.py
        CREATE TABLE pieces (place TEXT NOT NULL, sender_id INTEGER NOT NULL, body TEXT NOT NULL,
                             PRIMARY KEY (place, sender_id));
        CREATE TABLE signs (turn_id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL, chat_id INTEGER NOT NULL,
                            message_id INTEGER);

        -- chat/dashboard.py
        CREATE TABLE dashboard (bot_id INTEGER NOT NULL, chat_id INTEGER NOT NULL,
                                message_id INTEGER NOT NULL, pinned INTEGER NOT NULL);

        -- chat/pairing.py
        CREATE TABLE pairing (owner INTEGER NOT NULL, chat_id INTEGER);
        CREATE TABLE spent_codes (code TEXT PRIMARY KEY);

        -- bus/machines.py
        CREATE TABLE machines (public_key BLOB PRIMARY KEY, name TEXT NOT NULL, since REAL NOT NULL,
                               is_invitation INTEGER NOT NULL);

        -- parked.py
        CREATE TABLE parked (id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, kind TEXT NOT NULL,
                             workspace_id TEXT, reason TEXT NOT NULL, text TEXT NOT NULL, body BLOB NOT NULL)
        """,
        Addition("""
        CREATE INDEX IF NOT EXISTS requests_open ON requests (workspace_id) WHERE verdict IS NULL;
        CREATE TABLE chat_facts (chat_id INTEGER NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
                                 PRIMARY KEY (chat_id, name));
        CREATE TABLE members (chat_id INTEGER NOT NULL, user_id INTEGER NOT NULL, username TEXT NOT NULL,
                              at REAL NOT NULL, PRIMARY KEY (chat_id, user_id));
        CREATE INDEX members_username ON members (chat_id, username);
        CREATE TABLE steps (id INTEGER PRIMARY KEY, turn_id TEXT NOT NULL, at REAL NOT NULL,
                            kind TEXT NOT NULL, detail TEXT NOT NULL);
        CREATE INDEX steps_turn ON steps (turn_id);
        ALTER TABLE outbox ADD COLUMN turn_id TEXT;
        """),
        Addition("""
        CREATE TABLE supervisors (machine TEXT PRIMARY KEY, build TEXT NOT NULL, pid INTEGER NOT NULL,
                                  up_command TEXT NOT NULL, offline_since REAL);
        CREATE TABLE assignments (workspace_id TEXT PRIMARY KEY, machine TEXT NOT NULL, path TEXT NOT NULL,
                                  name TEXT NOT NULL, agent TEXT NOT NULL, asleep INTEGER NOT NULL,
                                  has_registered INTEGER NOT NULL, failure TEXT NOT NULL);
        CREATE TABLE openings (id TEXT PRIMARY KEY, at REAL NOT NULL, body TEXT NOT NULL,
                               workspace_id TEXT, result TEXT, failed INTEGER NOT NULL DEFAULT 0);
        """),
        Addition("""
        -- store/terminal_feed.py
        CREATE TABLE terminals (workspace_id TEXT PRIMARY KEY, at REAL NOT NULL);
        CREATE TABLE feed (id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT NOT NULL, at REAL NOT NULL,
                           after_event INTEGER NOT NULL, blob_id INTEGER, owns_blob INTEGER NOT NULL,
                           body BLOB NOT NULL);
        """),
        Addition("""
        CREATE TABLE last_checks (workspace_id TEXT PRIMARY KEY, at REAL NOT NULL, passed INTEGER NOT NULL,
                                  summary TEXT NOT NULL, is_current INTEGER NOT NULL);
        """),
        Addition("""
        CREATE TABLE races (id TEXT PRIMARY KEY, body TEXT NOT NULL, prompt TEXT NOT NULL);
        """),
        Addition("""
        CREATE TABLE workspace_facts (workspace_id TEXT PRIMARY KEY, body TEXT NOT NULL);
        CREATE TABLE status_requests (id INTEGER PRIMARY KEY AUTOINCREMENT, workspace_id TEXT NOT NULL,
                                      delivery INTEGER NOT NULL, origin TEXT NOT NULL, facts TEXT);
        """),
        Addition("""
        -- store/schedules.py
        CREATE TABLE schedules (id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL, created_at REAL NOT NULL,
                                due_at INTEGER, body TEXT NOT NULL);
        CREATE INDEX schedules_due ON schedules (due_at);
        CREATE INDEX schedules_workspace ON schedules (workspace_id);
        CREATE TABLE schedule_proposals (id TEXT PRIMARY KEY, workspace_id TEXT NOT NULL, at REAL NOT NULL,
                                         body TEXT);
        """),
        Addition("""
        CREATE TABLE spending (number INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL,
                               workspace_id TEXT NOT NULL, agent TEXT NOT NULL, turn_id TEXT NOT NULL,
                               tokens INTEGER NOT NULL, micros INTEGER NOT NULL, currency TEXT NOT NULL,
                               UNIQUE (workspace_id, turn_id));
        CREATE INDEX spending_at ON spending (at);
        """),
        Addition("""
        CREATE TABLE digest_mark (seq INTEGER NOT NULL, spending_number INTEGER NOT NULL,
                                  since REAL NOT NULL, is_first INTEGER NOT NULL);
        CREATE TABLE digest_tallies (workspace_id TEXT PRIMARY KEY, body TEXT NOT NULL);
        CREATE TABLE digest_requests (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
        """),
        Addition("""
        -- store/lease.py and hosts.py. Neither is used on SQLite.
        CREATE TABLE lease (claimed_in INTEGER NOT NULL, holder BLOB, birth TEXT, lease_s REAL NOT NULL,
                            lease_ends REAL NOT NULL, lacks_telegram INTEGER NOT NULL);
        INSERT INTO lease VALUES (0, NULL, NULL, 0, 0, 0);
        ALTER TABLE leader ADD COLUMN curve_secret BLOB;
        CREATE TABLE hosts (public_key BLOB PRIMARY KEY, name TEXT NOT NULL UNIQUE,
                            scope TEXT NOT NULL UNIQUE, since REAL NOT NULL, addresses TEXT NOT NULL,
                            settings TEXT NOT NULL, pid INTEGER NOT NULL, build TEXT NOT NULL,
                            seen_at REAL NOT NULL, clock_ahead_s REAL NOT NULL,
                            reached_telegram_at REAL NOT NULL);
        """),
    ),
)
