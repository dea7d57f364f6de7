-- Computes the invoices of specs/usage_billing.toml from the events, and lists the rows that Weir lacks or has in excess.
SET timezone = 'UTC';

-- In the order of arrival, with duplicates. `position` also orders the cancellations and the retry among the events.
CREATE TABLE events (
    position int, arrival timestamptz, id text, corrects text, time timestamptz, customer text, meter text, units bigint
);
CREATE TABLE prices (meter text, valid_from timestamptz, price numeric, volume_from bigint, volume_price numeric);
CREATE TABLE subscriptions (customer text, since timestamptz, timezone text, active bool);
CREATE TABLE commands (position int, arrival timestamptz, kind text, subject text);
CREATE TABLE actual_periods (
    window_start timestamptz, window_end timestamptz, customer text, meter text, units bigint, due numeric
);
CREATE TABLE actual_invoices (customer text, meter text, units bigint, due numeric, release int, final bool);
CREATE TABLE actual_history (per text, bucket_start timestamptz, customer text, meter text, units bigint);
\copy events FROM 'events.csv' CSV
\copy prices FROM 'data/prices.csv' CSV HEADER
\copy subscriptions FROM 'subscriptions.csv' CSV
\copy commands FROM 'commands.csv' CSV
\copy actual_periods FROM 'out/periods.csv' CSV HEADER
\copy actual_invoices FROM 'out/invoices.csv' CSV HEADER
\copy actual_history FROM 'history.csv' CSV HEADER
CREATE INDEX ON subscriptions (customer, since);

-- The last version of each event, with its price and subscription. An event without a price arrives with its retry.
CREATE TABLE billed AS
WITH unique_events AS (SELECT DISTINCT ON (id) * FROM events ORDER BY id, position),
latest AS (SELECT DISTINCT ON (coalesce(corrects, id)) * FROM unique_events ORDER BY coalesce(corrects, id), position DESC)
SELECT greatest(e.position, retry.position) AS position, greatest(e.arrival, retry.arrival) AS arrival,
       e.id, e.time, e.customer, e.meter, e.units, p.price, p.volume_from, p.volume_price, s.since,
       coalesce(s.active, false) AS active
FROM latest e
LEFT JOIN commands retry ON retry.kind = 'retry' AND retry.subject = e.meter
CROSS JOIN LATERAL (SELECT * FROM prices WHERE meter = e.meter AND valid_from <= e.time ORDER BY valid_from DESC LIMIT 1) p
LEFT JOIN LATERAL (SELECT * FROM subscriptions WHERE customer = e.customer AND since <= e.time ORDER BY since DESC LIMIT 1) s ON true
WHERE e.corrects IS NULL OR e.units <> 0;

CREATE TABLE periods AS
SELECT customer, since,
       (since AT TIME ZONE timezone + n * interval '1 month') AT TIME ZONE timezone AS window_start,
       (since AT TIME ZONE timezone + (n + 1) * interval '1 month') AT TIME ZONE timezone AS window_end
FROM subscriptions, generate_series(0, 24) n WHERE active;
CREATE INDEX ON periods (customer, since, window_start);
ANALYZE;

-- The periods of an event's subscription that end after its time, and whose grace time had not ended at its arrival.
CREATE VIEW candidates AS
SELECT b.*, p.window_start, p.window_end FROM billed b JOIN periods p USING (customer, since)
WHERE b.active AND p.window_end > greatest(b.time, b.arrival - interval '72 hours')
  AND p.window_start < greatest(b.time, b.arrival) + interval '100 days';

-- The invoice lines that a cancellation has emitted.
CREATE TABLE cancelled_lines AS
SELECT DISTINCT customer, meter, window_start, cancel_position FROM (
    SELECT DISTINCT ON (id) e.*, c.position AS cancel_position, c.arrival AS cancel_arrival
    FROM candidates e JOIN commands c ON c.kind = 'cancel' AND c.subject = e.customer AND e.position < c.position
    ORDER BY id, window_start
) assigned WHERE window_end > cancel_arrival - interval '72 hours';

CREATE TABLE period_events AS
SELECT DISTINCT ON (id) * FROM candidates e
WHERE NOT EXISTS (
    SELECT FROM cancelled_lines c
    WHERE (c.customer, c.meter, c.window_start) = (e.customer, e.meter, e.window_start) AND c.cancel_position < e.position
)
ORDER BY id, window_start;

CREATE TABLE expected_periods AS
SELECT window_start, window_end, customer, meter, sum(units) AS units,
       round(CASE WHEN sum(units) >= max(volume_from) THEN sum(units * volume_price) ELSE sum(units * price) END, 2) AS due
FROM period_events WHERE window_end <= (SELECT max(arrival) FROM events) - interval '72 hours'
GROUP BY 1, 2, 3, 4;

CREATE TABLE expected_invoices AS
SELECT customer, meter, sum(units) AS units, round(sum(units * price), 2) AS due,
       extract(month FROM arrival)::int AS release, true AS final
FROM billed WHERE NOT active GROUP BY 1, 2, 5;

CREATE TABLE expected_history AS
SELECT 'month' AS per, date_trunc('month', time) AS bucket_start, customer, meter, sum(units) AS units
FROM billed GROUP BY 2, 3, 4;

CREATE TABLE differences AS
SELECT 'missing' AS kind, d::text AS line FROM (TABLE expected_periods EXCEPT ALL TABLE actual_periods) d
UNION ALL SELECT 'excess', d::text FROM (TABLE actual_periods EXCEPT ALL TABLE expected_periods) d
UNION ALL SELECT 'missing', d::text FROM (TABLE expected_invoices EXCEPT ALL TABLE actual_invoices) d
UNION ALL SELECT 'excess', d::text FROM (TABLE actual_invoices EXCEPT ALL TABLE expected_invoices) d
UNION ALL SELECT 'missing', d::text FROM (TABLE expected_history EXCEPT ALL TABLE actual_history) d
UNION ALL SELECT 'excess', d::text FROM (TABLE actual_history EXCEPT ALL TABLE expected_history) d;
