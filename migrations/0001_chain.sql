-- The whole ledger is this one table, so there is no column that the chain does not cover.
-- docs/ledger.md describes the format.
CREATE TABLE IF NOT EXISTS chain (
    seq  INTEGER PRIMARY KEY,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);

-- Every body starts {"time":"<27 characters>","kind":"<kind>", and its next keys are in a fixed order.
-- The indexes cut their keys from there, which is cheaper than parsing JSON at each commit.

-- "agent":"…","tool":"…","verdict":"…"
CREATE INDEX IF NOT EXISTS decisions ON chain (substr(body, 57, instr(body, ',"call":') - 57))
    WHERE substr(body, 47, 1) = 'd';

-- The call's id.
CREATE INDEX IF NOT EXISTS outcomes ON chain (substr(body, 64, 16))
    WHERE substr(body, 47, 1) = 'o';

-- The event's name.
CREATE INDEX IF NOT EXISTS events ON chain (substr(body, 63, instr(body, '","detail":') - 63))
    WHERE substr(body, 47, 1) = 'e';

-- Times within each block of 16,384 rows. Clocks jump, so time alone does not say where a row is.
CREATE INDEX IF NOT EXISTS times ON chain (seq >> 14, substr(body, 10, 27))
    WHERE substr(body, 47, 1) <> 'o';
