-- For SQLite and Postgres alike. Times are microseconds since 1970. Free text is kept inside JSON, which escapes NUL.
CREATE TABLE callspec_mesh_planes (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE TABLE callspec_mesh_instances (
    node          TEXT NOT NULL,
    instance      TEXT NOT NULL,
    base_url      TEXT NOT NULL,
    status        TEXT NOT NULL,
    registered_at BIGINT NOT NULL,
    seen_at       BIGINT NOT NULL,
    expires_at    BIGINT NOT NULL,
    registration  TEXT NOT NULL,
    PRIMARY KEY (node, instance)
);

CREATE TABLE callspec_mesh_executions (
    id           TEXT PRIMARY KEY,
    run          TEXT NOT NULL,
    depth        BIGINT NOT NULL,
    started_at   BIGINT NOT NULL,
    deadline     BIGINT NOT NULL,
    completed_at BIGINT,
    -- The plane that sees it through; null for one that a node only reports.
    plane        TEXT,
    origin       TEXT NOT NULL,
    state        TEXT NOT NULL,
    input        TEXT NOT NULL,
    result       TEXT NOT NULL
);
CREATE INDEX callspec_mesh_executions_by_run ON callspec_mesh_executions (run);
CREATE INDEX callspec_mesh_executions_by_age ON callspec_mesh_executions (started_at);
CREATE INDEX callspec_mesh_executions_open ON callspec_mesh_executions (deadline) WHERE completed_at IS NULL;

CREATE TABLE callspec_mesh_notes (
    execution TEXT NOT NULL REFERENCES callspec_mesh_executions ON DELETE CASCADE,
    noted_at  BIGINT NOT NULL,
    digest    TEXT NOT NULL,
    note      TEXT NOT NULL,
    PRIMARY KEY (execution, digest)
);
