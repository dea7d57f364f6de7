"""Runs one Nexmark query in Flink's streaming mode, writes its rows as CSV, and prints the seconds that it took.

Usage: nexmark_flink.py QUERY OUTPUT PERSONS AUCTIONS BIDS. Run it with an interpreter that has `apache-flink`.
"""

import csv
import os
import sys
import time
from collections import Counter
from importlib import import_module

EVENT_TIME = "`dateTime` timestamp_ltz(3), watermark for `dateTime` as `dateTime` - interval '4' second"
TABLES = {
    "person": f"id bigint, name string, {EVENT_TIME}",
    "auction": f"id bigint, expires timestamp_ltz(3), seller bigint, category bigint, {EVENT_TIME}",
    "bid": f"auction bigint, bidder bigint, price bigint, extra string, {EVENT_TIME}",
}
SETTINGS = {
    "parallelism.default": str(os.cpu_count()),
    "pipeline.object-reuse": "true",
    "table.local-time-zone": "UTC",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
} | dict.fromkeys(["rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"], "127.0.0.1")


def build_tumbling_windows(table: str) -> str:
    return f"table(tumble(table {table}, descriptor(`dateTime`), interval '10' second))"


QUERIES = {
    "q4": """
        select category, avg(cast(price as double)) as avg_price from (
            select a.category, max(b.price) as price from auction a join bid b on a.id = b.auction
            where b.`dateTime` between a.`dateTime` and a.expires group by a.id, a.category
        ) group by category""",
    "q5": """
        with counts as (
            select auction, count(*) as num, window_start, window_end
            from table(hop(table bid, descriptor(`dateTime`), interval '2' second, interval '10' second))
            group by auction, window_start, window_end
        )
        select auction, num from counts c join (
            select max(num) as max_num, window_start, window_end from counts group by window_start, window_end
        ) m on c.window_start = m.window_start and c.window_end = m.window_end and num >= max_num""",
    "q7": f"""
        select auction, price, bidder, cast(`dateTime` as string) as `dateTime`, extra
        from (select * from {build_tumbling_windows("bid")}) b join (
            select max(price) as max_price, window_start, window_end from {build_tumbling_windows("bid")}
            group by window_start, window_end
        ) m on b.window_start = m.window_start and b.window_end = m.window_end and price = max_price""",
    "q8": f"""
        select id, name, cast(p.window_start as string) as starttime from (
            select id, name, window_start, window_end from {build_tumbling_windows("person")}
            group by id, name, window_start, window_end
        ) p join (
            select seller, window_start, window_end from {build_tumbling_windows("auction")}
            group by seller, window_start, window_end
        ) a on id = seller and p.window_start = a.window_start and p.window_end = a.window_end""",
}


def main() -> None:
    name, output_path, *input_paths = sys.argv[1:]
    flink = import_module("pyflink.table")
    configuration = import_module("pyflink.common").Configuration()
    for key, value in SETTINGS.items():
        configuration.set_string(key, value)
    settings = flink.EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(configuration)
    environment = flink.TableEnvironment.create(settings.build())
    for (table, columns), path in zip(TABLES.items(), input_paths, strict=True):
        environment.execute_sql(
            f"create table {table} ({columns}) with ('connector' = 'filesystem', 'path' = '{path}', "
            "'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601')"
        )
    query = environment.sql_query(QUERIES[name])

    # The first job yields the rows, and warms up the JVM.
    rows: Counter[tuple[object, ...]] = Counter()
    with query.execute().collect() as changelog:
        for row in changelog:
            rows[tuple(row)] += -1 if str(row.get_row_kind()).startswith("-") else 1
    with open(output_path, "w", newline="") as output:
        writer = csv.writer(output)
        writer.writerow(query.get_resolved_schema().get_column_names())
        writer.writerows(rows.elements())

    # The second job is timed from the end of its submission, and discards its rows.
    job = query.execute_insert(flink.TableDescriptor.for_connector("blackhole").build())
    start_time = time.perf_counter()
    job.wait()
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main()
