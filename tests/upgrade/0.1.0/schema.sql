CREATE TABLE items (
    partition TEXT, key TEXT, version TEXT, expires_at REAL, value BLOB,
    PRIMARY KEY (partition, key)
);
CREATE INDEX expiring ON items (expires_at) WHERE expires_at IS NOT NULL;
PRAGMA journal_mode = wal;
PRAGMA user_version = 1;
