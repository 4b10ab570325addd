-- One warm turn, as callspec-store-postgres sends it: for pgbench.
\set session :client_id * 1000 + random(1, 50)
\set token random(1, 9000000000000000000)
BEGIN ISOLATION LEVEL READ COMMITTED\; SET LOCAL idle_in_transaction_session_timeout = '5s'\; SET LOCAL synchronous_commit = off;
SELECT id, owner, metadata, incarnation, writes, (extract(epoch FROM updated_at) * 1e6)::bigint
FROM callspec_acquire(int8send(:session), int8send(:token), 15);
COMMIT;
BEGIN ISOLATION LEVEL READ COMMITTED\; SET LOCAL idle_in_transaction_session_timeout = '5s';
SELECT * FROM callspec_write(
    int8send(:session), NULL, int8send(:token), true, 1, NULL, NULL,
    ARRAY['history'::bytea], ARRAY[int8send(:token)], ARRAY[repeat('A parcel is on its way. ', 26)::bytea], ARRAY[NULL::bigint]
);
COMMIT;
