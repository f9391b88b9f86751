-- Views and triggers that name `events`, be they ours or a user's, must go on doing so.
PRAGMA legacy_alter_table = ON;
ALTER TABLE events RENAME TO stored_events;
PRAGMA legacy_alter_table = OFF;

CREATE TABLE stacks (
    id INTEGER PRIMARY KEY,
    json TEXT NOT NULL
);
ALTER TABLE stored_events ADD stack INTEGER;
CREATE INDEX events_by_stack ON stored_events (stack) WHERE stack IS NOT NULL;
CREATE TRIGGER drop_unused_stack AFTER DELETE ON stored_events WHEN old.stack IS NOT NULL BEGIN
    DELETE FROM stacks
    WHERE id = old.stack AND NOT EXISTS (SELECT * FROM stored_events WHERE stack = old.stack);
END;

CREATE VIEW events AS
SELECT id, time_ms, type, host, run, seq, pid, comm, process_key, unit,
    CASE WHEN stack IS NULL THEN json ELSE replace(
        json, '"stack":[]', '"stack":' || (SELECT json FROM stacks WHERE id = stored_events.stack)
    ) END AS json
FROM stored_events;

CREATE TRIGGER insert_event INSTEAD OF INSERT ON events BEGIN
    INSERT INTO stored_events (id, time_ms, type, host, run, seq, pid, comm, process_key, unit, json)
    VALUES (new.id, new.time_ms, new.type, new.host, new.run, new.seq, new.pid, new.comm,
        new.process_key, new.unit, new.json);
END;
CREATE TRIGGER update_event INSTEAD OF UPDATE ON events BEGIN
    DELETE FROM stored_events WHERE id = old.id;
    INSERT INTO events VALUES (new.id, new.time_ms, new.type, new.host, new.run, new.seq, new.pid,
        new.comm, new.process_key, new.unit, new.json);
END;
CREATE TRIGGER delete_event INSTEAD OF DELETE ON events BEGIN
    DELETE FROM stored_events WHERE id = old.id;
END;

-- The `seq` numbers of each run among which reports have been joined.
CREATE TABLE thinned_runs (
    run TEXT PRIMARY KEY,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL
);
-- Thinning goes on after this row. What an earlier version wrote stays as it is.
CREATE TABLE thinning (last_id INTEGER NOT NULL);
INSERT INTO thinning SELECT ifnull(max(id), 0) FROM stored_events;
