-- Format version 3 of the scorer's state. Times are nanoseconds since 1970, and `data` and `detail` are JSON.
-- In a fact, `cluster` is the name that the input had. In a derived row, it is the name after aliases are resolved.
-- Rows with `start_time` and `end_time` have one index for all rows and one for those longer than two days, so that
-- an overlap query never scans the whole history.

CREATE TABLE metadata (id INTEGER PRIMARY KEY CHECK (id = 0), data TEXT NOT NULL);

-- Facts.

CREATE TABLE incidents (
    id INTEGER PRIMARY KEY,
    incident_id TEXT NOT NULL,
    cluster TEXT NOT NULL,
    namespace TEXT,
    start_time INTEGER NOT NULL,
    end_time INTEGER NOT NULL, -- When the incident ends if no further delivery arrives.
    journaled INTEGER NOT NULL,
    assumed_complete INTEGER NOT NULL,
    data TEXT NOT NULL,
    UNIQUE (incident_id, cluster)
);
CREATE INDEX incidents_by_time ON incidents (start_time, end_time);
CREATE INDEX long_incidents ON incidents (end_time, start_time) WHERE end_time - start_time > 172800000000000;

-- One agent's run on one incident.
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    incident INTEGER NOT NULL,
    agent TEXT NOT NULL,
    data TEXT NOT NULL,
    UNIQUE (incident, agent)
);

-- The records whose verdict is included in `agent_shadow_result_total`.
CREATE TABLE counted_records (record INTEGER PRIMARY KEY);

-- What an audit log, an event or an exported ReplicaSet says about one object.
CREATE TABLE changes (
    cluster TEXT NOT NULL,
    day INTEGER NOT NULL, -- Days since 1970.
    key INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    time INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    operation TEXT NOT NULL,
    user TEXT,
    file TEXT NOT NULL,
    line INTEGER NOT NULL,
    detail TEXT NOT NULL,
    UNIQUE (cluster, day, key)
);

-- The writes of sources that report actions themselves: the watcher, Git, a gate's ledger, and migrated states.
CREATE TABLE reported_writes (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    source TEXT NOT NULL,
    write_id TEXT NOT NULL,
    namespace TEXT,
    start_time INTEGER NOT NULL,
    end_time INTEGER NOT NULL,
    data TEXT NOT NULL,
    UNIQUE (cluster, source, write_id)
);
CREATE INDEX reported_writes_by_time ON reported_writes (start_time, end_time);
CREATE INDEX long_reported_writes ON reported_writes (end_time, start_time) WHERE end_time - start_time > 172800000000000;

-- The intervals of one source and scope that start on one day, as pairs of times. Short gaps are not merged, so that
-- `audit_gap` can be changed later.
CREATE TABLE coverage (
    cluster TEXT NOT NULL,
    source TEXT NOT NULL,
    namespace TEXT NOT NULL, -- Empty for the whole cluster.
    inferred INTEGER NOT NULL,
    day INTEGER NOT NULL, -- Days since 1970.
    data TEXT NOT NULL,
    UNIQUE (cluster, source, namespace, inferred, day)
);

-- The rows of notes sheets, in the order in which they were last read.
CREATE TABLE notes (id INTEGER PRIMARY KEY, cluster TEXT NOT NULL, sheet TEXT NOT NULL, data TEXT NOT NULL);

CREATE TABLE approvals (key TEXT PRIMARY KEY, time INTEGER NOT NULL, data TEXT NOT NULL);

-- Derived rows, which any run can rebuild from the facts.

CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    namespace TEXT,
    start_time INTEGER NOT NULL,
    end_time INTEGER NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX actions_by_time ON actions (start_time, end_time);
CREATE INDEX long_actions ON actions (end_time, start_time) WHERE end_time - start_time > 172800000000000;

-- Each cluster's HPA targets, and the point from which the next run continues to derive its actions.
CREATE TABLE derivations (cluster TEXT PRIMARY KEY, links TEXT NOT NULL, checkpoint TEXT NOT NULL);

CREATE TABLE verdicts (
    record INTEGER PRIMARY KEY,
    start_time INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    incident_id TEXT NOT NULL,
    position INTEGER NOT NULL, -- The index of the row among those of its incident.
    agent TEXT NOT NULL,
    verdict TEXT NOT NULL,
    data TEXT NOT NULL -- The row's line in verdicts.jsonl.zst.
);
CREATE INDEX verdicts_in_order ON verdicts (start_time, cluster, incident_id, position);
