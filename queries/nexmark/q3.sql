-- Nexmark q3: who in Oregon, Idaho or California sells something of category 10. The join has no
-- bound in time, so it keeps both sides.
CREATE STREAM person (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'person', events '10000');
CREATE STREAM auction (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'auction', events '10000');

SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca')
EMIT APPEND;
