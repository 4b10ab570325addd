-- Text is kept as bytea, since Postgres's text cannot hold NUL. Read it with convert_from(data, 'UTF8').
CREATE TABLE callspec_sessions (
    id          bytea PRIMARY KEY,
    owner       bytea,
    metadata    bytea NOT NULL,
    incarnation bigint NOT NULL,
    writes      bigint NOT NULL,
    updated_at  timestamptz NOT NULL
);

CREATE INDEX callspec_sessions_by_owner ON callspec_sessions (owner, id) WHERE owner IS NOT NULL;

CREATE TABLE callspec_leases (
    session    bytea PRIMARY KEY,
    token      bytea NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE callspec_entries (
    session  bytea NOT NULL,
    log      bytea NOT NULL,
    position bigint NOT NULL,
    key      bytea NOT NULL,
    data     bytea NOT NULL,
    PRIMARY KEY (session, log, position),
    UNIQUE (session, log, key)
);

-- Whoever changes a session takes this advisory lock first. Unlike a row lock it works before the row exists.
CREATE FUNCTION callspec_lock_key(id bytea) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashtextextended(encode(id, 'hex'), 7161124099771426147);

-- No row: the session is busy. A row of nulls: it does not exist.
CREATE FUNCTION callspec_acquire(in_id bytea, in_token bytea, in_ttl float8)
RETURNS SETOF callspec_sessions LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(callspec_lock_key(in_id));
    INSERT INTO callspec_leases AS held VALUES (in_id, in_token, clock_timestamp() + make_interval(secs => in_ttl))
    ON CONFLICT (session) DO UPDATE SET token = in_token, expires_at = excluded.expires_at
    WHERE held.token = in_token OR held.expires_at <= clock_timestamp();
    IF FOUND THEN
        RETURN QUERY SELECT s.* FROM (SELECT 1) AS one LEFT JOIN callspec_sessions s ON s.id = in_id;
    END IF;
END $$;

-- in_writes is the count that the session must have (0: it must not exist), or null for any. The arrays hold the
-- changes: data for a put, a position for a cut, neither for a removal.
CREATE FUNCTION callspec_write(
    in_id bytea, in_owner bytea, in_token bytea, in_release boolean, in_incarnation bigint, in_writes bigint,
    in_metadata bytea, in_logs bytea[], in_keys bytea[], in_data bytea[], in_cuts bigint[],
    OUT refusal text, OUT new_incarnation bigint, OUT new_writes bigint
) LANGUAGE plpgsql AS $$
DECLARE
    change record;
BEGIN
    PERFORM pg_advisory_xact_lock(callspec_lock_key(in_id));
    IF in_token IS NOT NULL THEN
        -- The row lock makes a release wait, so that after one nothing fenced by the token can still land.
        PERFORM FROM callspec_leases WHERE session = in_id AND token = in_token FOR UPDATE;
        IF NOT FOUND THEN refusal := 'lease'; RETURN; END IF;
    END IF;
    SELECT incarnation, writes INTO new_incarnation, new_writes FROM callspec_sessions WHERE id = in_id;
    IF in_writes <> coalesce(new_writes, 0) OR (in_writes > 0 AND in_incarnation <> new_incarnation) THEN
        refusal := 'version'; RETURN;
    END IF;

    INSERT INTO callspec_sessions AS s VALUES (in_id, in_owner, coalesce(in_metadata, ''), in_incarnation, 1, clock_timestamp())
    ON CONFLICT (id) DO UPDATE
    SET metadata = coalesce(in_metadata, s.metadata), writes = s.writes + 1, updated_at = excluded.updated_at
    RETURNING incarnation, writes INTO new_incarnation, new_writes;

    FOR change IN SELECT * FROM unnest(in_logs, in_keys, in_data, in_cuts) AS c (log, key, data, cut) LOOP
        IF change.data IS NOT NULL THEN
            INSERT INTO callspec_entries VALUES (in_id, change.log, 1 + coalesce((
                SELECT position FROM callspec_entries WHERE session = in_id AND log = change.log
                ORDER BY position DESC LIMIT 1
            ), 0), change.key, change.data)
            ON CONFLICT (session, log, key) DO UPDATE SET data = excluded.data;
        ELSIF change.cut IS NOT NULL THEN
            DELETE FROM callspec_entries WHERE session = in_id AND log = change.log AND position > change.cut;
        ELSE
            DELETE FROM callspec_entries WHERE session = in_id AND log = change.log AND key = change.key;
        END IF;
    END LOOP;
    IF in_release THEN
        DELETE FROM callspec_leases WHERE session = in_id AND token = in_token;
    END IF;
END $$;

CREATE FUNCTION callspec_delete(in_id bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(callspec_lock_key(in_id));
    DELETE FROM callspec_leases WHERE session = in_id;
    DELETE FROM callspec_entries WHERE session = in_id;
    DELETE FROM callspec_sessions WHERE id = in_id;
    RETURN FOUND;
END $$;

-- Looks at the next batch of idle sessions, and says of each whether it was deleted.
CREATE FUNCTION callspec_prune(in_idle float8, in_from bytea)
RETURNS TABLE (candidate bytea, deleted boolean) LANGUAGE plpgsql AS $$
DECLARE
    written_by timestamptz := clock_timestamp() - make_interval(secs => in_idle);
BEGIN
    -- Leases that a crash left on ids with no session.
    DELETE FROM callspec_leases WHERE session IN (
        SELECT session FROM callspec_leases
        WHERE expires_at <= written_by AND NOT EXISTS (SELECT FROM callspec_sessions WHERE id = session)
        FOR UPDATE SKIP LOCKED
    );
    FOR candidate IN SELECT id FROM callspec_sessions WHERE id >= in_from AND updated_at <= written_by ORDER BY id LIMIT 200 LOOP
        deleted := false;
        -- A session that is being changed is not idle.
        IF pg_try_advisory_xact_lock(callspec_lock_key(candidate)) THEN
            PERFORM FROM callspec_sessions WHERE id = candidate AND updated_at <= written_by
            AND NOT EXISTS (SELECT FROM callspec_leases WHERE session = candidate AND expires_at > clock_timestamp());
            IF FOUND THEN deleted := callspec_delete(candidate); END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
