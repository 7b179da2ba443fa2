-- A running count as a log of changes: _diff -1 takes a row back, and 1 gives its successor.
-- Try: weirql run queries/changes.sql --once
CREATE STREAM clicks USING json OPTIONS (path 'data/clicks', maxFilesPerTrigger '1');

SELECT count(*) AS home_clicks FROM clicks WHERE page = '/home' EMIT CHANGES;
