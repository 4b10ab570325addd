-- Times are microseconds since 1970.
CREATE TABLE callspec_sessions (
    id          TEXT PRIMARY KEY,
    owner       TEXT,
    metadata    TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    writes      INTEGER NOT NULL,
    updated_at  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX callspec_sessions_by_owner ON callspec_sessions (owner, id) WHERE owner IS NOT NULL;

CREATE TABLE callspec_leases (
    session    TEXT PRIMARY KEY,
    token      BLOB NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE callspec_entries (
    session  TEXT NOT NULL,
    log      TEXT NOT NULL,
    position INTEGER NOT NULL,
    key      TEXT NOT NULL,
    data     TEXT NOT NULL,
    UNIQUE (session, log, position),
    UNIQUE (session, log, key)
) STRICT;
