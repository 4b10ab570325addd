-- The sessions that may wait for a person.
CREATE INDEX callspec_sessions_waiting ON callspec_sessions (id)
    WHERE position('"$journal":true'::bytea IN metadata) > 0;

-- Their successors do a group of operations: each array has an element for each, and a row is returned for each, in
-- their order. They force generic plans, since Postgres may else plan a statement anew for each element.
DROP FUNCTION callspec_acquire, callspec_write;

-- Every group takes its locks in the same order, so two cannot wait for each other. Nor does a group wait long for one
-- session: it fails, and its operations are tried one by one.
CREATE FUNCTION callspec_lock_all(in_ids bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(in_ids) > 1 THEN
        SET LOCAL lock_timeout = '250ms';
    END IF;
    PERFORM pg_advisory_xact_lock(key)
    FROM (SELECT callspec_lock_key(id) AS key FROM unnest(in_ids) AS id ORDER BY key) AS keys;
END $$;

-- A session that is busy or does not exist is all nulls.
CREATE FUNCTION callspec_acquire_all(in_ids bytea[], in_tokens bytea[], in_ttls float8[])
RETURNS TABLE (is_granted boolean, leased callspec_sessions) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM callspec_lock_all(in_ids);
    FOR i IN 1..cardinality(in_ids) LOOP
        INSERT INTO callspec_leases AS held
        VALUES (in_ids[i], in_tokens[i], clock_timestamp() + make_interval(secs => in_ttls[i]))
        ON CONFLICT (session) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at
        WHERE held.token = excluded.token OR held.expires_at <= clock_timestamp();
        is_granted := FOUND;
        SELECT * INTO leased FROM callspec_sessions WHERE id = in_ids[i] AND is_granted;
        RETURN NEXT;
    END LOOP;
END $$;

-- The lock makes it wait for a grant that is still being committed.
CREATE FUNCTION callspec_release(in_id bytea, in_token bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(callspec_lock_key(in_id));
    DELETE FROM callspec_leases WHERE session = in_id AND token = in_token;
END $$;

-- in_writes is the count that a session must have (0: it must not exist), or null for any. A clean-up does not count as
-- use. The last four arrays hold all the changes, and a write's own end at its in_last_changes. A change has data for a
-- put, a position for a cut, and neither for a removal.
CREATE FUNCTION callspec_write_all(
    in_ids bytea[], in_owners bytea[], in_tokens bytea[], in_releases boolean[], in_incarnations bigint[],
    in_writes bigint[], in_metadata bytea[], in_are_cleanups boolean[], in_last_changes bigint[],
    in_logs bytea[], in_keys bytea[], in_data bytea[], in_cuts bigint[]
) RETURNS TABLE (refusal text, new_incarnation bigint, new_writes bigint) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM callspec_lock_all(in_ids);
    FOR i IN 1..cardinality(in_ids) LOOP
        IF in_tokens[i] IS NOT NULL THEN
            PERFORM FROM callspec_leases WHERE session = in_ids[i] AND token = in_tokens[i];
            IF NOT FOUND THEN refusal := 'lease'; RETURN NEXT; CONTINUE; END IF;
        END IF;

        UPDATE callspec_sessions
        SET metadata = coalesce(in_metadata[i], metadata), writes = writes + 1,
            updated_at = CASE WHEN in_are_cleanups[i] THEN updated_at ELSE clock_timestamp() END
        WHERE id = in_ids[i] AND (in_writes[i] IS NULL OR (writes = in_writes[i] AND incarnation = in_incarnations[i]))
        RETURNING incarnation, writes INTO new_incarnation, new_writes;
        IF NOT FOUND AND coalesce(in_writes[i], 0) = 0 THEN
            INSERT INTO callspec_sessions
            VALUES (in_ids[i], in_owners[i], coalesce(in_metadata[i], ''), in_incarnations[i], 1, clock_timestamp())
            ON CONFLICT DO NOTHING
            RETURNING incarnation, writes INTO new_incarnation, new_writes;
        END IF;
        IF NOT FOUND THEN refusal := 'version'; RETURN NEXT; CONTINUE; END IF;

        FOR c IN coalesce(in_last_changes[i - 1], 0) + 1..in_last_changes[i] LOOP
            IF in_data[c] IS NOT NULL THEN
                INSERT INTO callspec_entries VALUES (in_ids[i], in_logs[c], 1 + coalesce((
                    SELECT position FROM callspec_entries WHERE session = in_ids[i] AND log = in_logs[c]
                    ORDER BY position DESC LIMIT 1
                ), 0), in_keys[c], in_data[c])
                ON CONFLICT (session, log, key) DO UPDATE SET data = excluded.data;
            ELSIF in_cuts[c] IS NOT NULL THEN
                DELETE FROM callspec_entries WHERE session = in_ids[i] AND log = in_logs[c] AND position > in_cuts[c];
            ELSE
                DELETE FROM callspec_entries WHERE session = in_ids[i] AND log = in_logs[c] AND key = in_keys[c];
            END IF;
        END LOOP;
        IF in_releases[i] THEN
            DELETE FROM callspec_leases WHERE session = in_ids[i] AND token = in_tokens[i];
        END IF;
        refusal := NULL;
        RETURN NEXT;
    END LOOP;
END $$;
